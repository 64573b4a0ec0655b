"""Run folders made without training: with chosen scores, or with a policy of random weights."""

from pathlib import Path

import jax
import numpy as np
import toys
from paths import FIXTURES

import covey
from covey.config.registry import make_learner
from covey.evaluation.baselines import Baselines
from covey.evaluation.summary import summarise
from covey.maths.arrays import by_name
from covey.maths.averages import UNSHARDED
from covey.planning.task import make_task
from covey.runs.folder import METRICS, TIMES, RunFolder
from covey.runs.trust import remember_trained

STORED = FIXTURES / "format-1"


def _folder(path, experiment, spec, **record):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.write_experiment(experiment)
    folder.write_record({"status": "finished", "spec": spec} | record)
    return folder


def scored(path, settings, finals, status="finished", pace=1.0, random=None):
    """Write a run whose returns rise evenly from 0 to `finals`, at steps 100, 200 and 300."""
    preset, *overrides = settings.split()
    experiment = covey.load_experiment(preset, overrides, seeds=len(finals))
    result = {"returns": finals, "absolute": {"returns": [final + 1 for final in finals]}}
    result |= {"metrics_by_seed": {}, "episodes": 100, "steps": 300}
    record = {"status": status} | ({"result": result} if status == "finished" else {})
    folder = _folder(path, experiment, toys.spec(), **record)
    if random is not None:
        untrained = {"return": [random - 1] * len(finals)}
        folder.write_baselines(Baselines(100, {"return": random}, {"return": 1.0}, untrained))
    for point in range(3):
        step = 100 * (point + 1)
        folder.append_log(TIMES, [{"step": step, "seconds": pace * (point + 1)}])
        for seed, final in enumerate(finals):
            row = {"step": step, "seed": seed, "eval/return": final * point / 2, "loss": 1.0}
            folder.append_log(METRICS, [row | {"eval/win_rate": final * point / 200}])
    return folder.path


def measured(path, settings, finals, *, random=None, first=None, spec=None, **record):
    """Write a run with several scores. `finals` has each score by seed, or None if a seed failed.

    Its evaluations, at steps 100 and 200, score `first` (by default, the same) and then `finals`.
    """
    preset, *overrides = settings.split()
    seeds = len(finals["return"])
    experiment = covey.load_experiment(preset, overrides, seeds=seeds)
    failed = [seed for seed, final in enumerate(finals["return"]) if final is None]
    stats = {"episode_length": [10] * seeds} | finals
    stats = {
        name: np.array(values, float)[:, None].repeat(100, 1) for name, values in stats.items()
    }
    record = {"status": "finished", "failed_seeds": failed} | record
    if record["status"] == "finished":
        summary = summarise(stats | {"agent_returns": stats["return"][..., None]}, failed)
        record["result"] = summary | {"absolute": summary, "steps": 200}
    folder = _folder(Path(path), experiment, spec or toys.spec(), **record)
    if random is not None:
        folder.write_baselines(Baselines(100, random, dict.fromkeys(random, 1.0), {}))
    for step, scores in {100: finals | (first or {}), 200: finals}.items():
        folder.append_log(TIMES, [{"step": step, "seconds": step / 100}])
        for seed in range(seeds):
            row = {f"eval/{k}": x[seed] for k, x in scores.items() if x[seed] is not None}
            folder.append_log(METRICS, [{"step": step, "seed": seed} | row])
    return folder.path


def untrained(path, settings):
    """Write a run whose weights and input statistics are all random, so that each matters."""
    preset, *overrides = settings.split()
    small = ["algo.network.layers=[8]", "algo.network.memory_width=8"]
    experiment = covey.load_experiment(preset, [*small, *overrides])
    spec = make_task(experiment.env).spec
    learner = make_learner(experiment.algo, spec, UNSHARDED)
    shapes = jax.eval_shape(lambda: learner.policy(learner.init(jax.random.key(0))).network)
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.uniform(0.5 if "scalers" in name else -1, 1, template.shape).astype(
            template.dtype
        )
        for name, template in by_name(shapes).items()
    }
    folder = _folder(path, experiment, spec)
    folder.write_policy(0, "final", arrays)
    remember_trained(folder.read_settings())
    return covey.load_run(path, trust=True)
