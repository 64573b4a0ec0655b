"""A stand-in for `train` and `resume` that writes real run folders, and compiles nothing."""

from functools import cache

import numpy as np
from paths import FIXTURES

import covey
from covey.config.loading import as_saved
from covey.envs.config import EnvConfig
from covey.envs.identity import task_id
from covey.experiments import queue as run_queue
from covey.planning.plan import make_plan, read_plan
from covey.planning.task import make_task
from covey.runs.ancestry import describe_sources
from covey.runs.code import user_sources
from covey.runs.folder import RunFolder
from covey.runs.sources import resolve_sources

STEPS = 6
OLD_QUEUES = FIXTURES / "format-2-queues"
"""A study and a sweep that commit f0af94f made with these settings, less their weights and logs."""
OLD_SETTINGS = ["total_steps=256", "seeds=2", "shards=1", "eval.points=1", "eval.episodes=4"]
OLD_SETTINGS += ["algo.rollout_steps=4", "algo.network.memory=none", "algo.network.layers=[4]"]


@cache
def _task(settings):
    return make_task(EnvConfig.model_validate_json(settings))


class Pretender:
    """A fake trainer, whose runs each take six steps.

    The seeds' returns lie around −|γ − 0.6|, and a run with γ = 1 diverges.
    A run's episodes are 7 steps long, and its other objectives are 100 + 10 × the group's number.
    """

    def __init__(self, monkeypatch):
        self.steps = []
        self.before_step = lambda experiment: None
        monkeypatch.setattr(run_queue, "train", self.train)
        monkeypatch.setattr(run_queue, "resume", self.resume)
        monkeypatch.setattr(run_queue.jax, "clear_caches", lambda: None)

    def train(self, experiment, out, env=None, monitor=None):
        experiment = as_saved(resolve_sources(experiment, env, False))
        task = make_task(experiment.env, env) if env else _task(experiment.env.model_dump_json())
        experiment = make_plan(experiment, task).with_shards(1).experiment
        folder = RunFolder(out)
        folder.write_code(0, user_sources(experiment))
        record = {"spec": task.spec, "sources": describe_sources(read_plan(experiment))}
        record["task_id"] = task_id(env) if env else None
        return self._run_steps(folder, experiment, record, monitor or covey.Monitor(), 0)

    def resume(self, path, env, monitor, total_steps):
        folder = RunFolder(path)
        record = folder.read_record()
        experiment = covey.load_run(path).runnable(total_steps=total_steps)
        return self._run_steps(folder, experiment, record, monitor, record.get("step", STEPS))

    def _run_steps(self, folder, experiment, record, monitor, start):
        def save(status, step, **more):
            kept = {key: record.get(key) for key in ("spec", "sources", "task_id")}
            folder.write_record(kept | {"status": status, "step": step} | more)

        save("running", start)
        folder.write_experiment(experiment)
        monitor.started(folder.path, experiment, {})
        if experiment.algo.gamma == 1:
            save("diverged", start)
            raise covey.DivergedError("NaN")
        spread = np.arange(experiment.seeds) - (experiment.seeds - 1) / 2
        returns = (spread - abs(experiment.algo.gamma - 0.6)).tolist()
        for step in range(start + 1, STEPS + 1):
            if monitor.should_stop():
                return
            self.before_step(experiment)
            self.steps.append((folder.path.name, step))
            save("running", step)
            monitor.progressed(step, [{"eval/return": score} for score in returns])
        others = [x for x in read_plan(experiment).objectives.values() if "/" in x]
        by_seed = {name: (100 + 10 * i + spread).tolist() for i, name in enumerate(others)}
        lengths = [7.0] * experiment.seeds
        result = {"returns": returns, "episode_lengths": lengths, "metrics_by_seed": by_seed}
        save("finished", STEPS, result=result)
