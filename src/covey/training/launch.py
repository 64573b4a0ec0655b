"""Starting and resuming runs."""

import itertools
import platform
import re
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from covey import kernels
from covey.config.experiment import Experiment
from covey.config.loading import (
    EnvArgument,
    Recipe,
    as_saved,
    check_changes,
    load_experiment,
    split_env,
)
from covey.core.errors import DivergedError, SeedsFailedError, storing
from covey.core.settings import JsonDict
from covey.devices import cluster
from covey.envs.description import describe_task
from covey.envs.protocol import Env
from covey.runs.folder import RunFolder
from covey.runs.run import Run
from covey.runs.sources import settle_sources
from covey.runs.trust import remember
from covey.training.loggers import Loggers, check_installed
from covey.training.loop import Loop
from covey.training.monitor import Monitor

_PACKAGES = (
    "covey",
    "jax",
    "jaxlib",
    "equinox",
    "optax",
    "gymnax",
    "jaxmarl",
    "jumanji",
    "pgx",
    "xminigrid",
)


def train(
    experiment: Recipe,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path | None = None,
    env: EnvArgument = None,
    monitor: Monitor | None = None,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Train, and return the run.

    Args:
        experiment: A preset's name, a YAML file, an `Experiment`, or your own algorithm: its
            class, or py:MODULE:NAME.
        overrides: Changes to it, by position, as on the command line: `["algo.lr=1e-3"]`.
        out: The run folder, new or empty. By default, a new one under `runs/`.
        env: An environment object to train on (covey's, PettingZoo's or Gymnasium's) or a function
            that makes one; an `env.id`; or changes to the `env` settings.
        monitor: Is told of progress, and can stop the run.
        trust: Run whatever code is named by the runs that this one takes partners from.
        settings: More changes: `seeds=4, algo={"gamma": 0.9}`.
    """
    changes, given = split_env(env)
    experiment = load_experiment(experiment, overrides, **settings | changes)
    experiment = as_saved(settle_sources(experiment, given, trust))
    check_installed(experiment)
    folder = RunFolder(_fresh_name(experiment) if out is None else out)
    folder.check_unused()
    loop = Loop(experiment, given, folder, monitor or Monitor())
    loop.inherit(trust)
    with folder.writing(), storing(folder.path):
        if cluster.leads():
            folder.check_unused()
        _run(loop)
    return _finished(folder.path)


def resume(
    path: str | Path,
    overrides: Sequence[str] = (),
    /,
    *,
    env: Env | None = None,
    monitor: Monitor | None = None,
    trust: bool = False,
    **settings: Any,
) -> Run:
    """Go on from a run's newest checkpoint. Only `total_steps` may be changed.

    An environment that was passed to `train` as an object must be passed again. With `trust`,
    whatever code the run names may be run.
    """
    run = Run(path, trust=trust)
    changes, given = split_env(env)
    experiment = run.runnable(overrides, **settings | changes)
    check_changes(run.experiment, experiment, "a resumed run", "total_steps")
    folder = RunFolder(path)
    with folder.writing(), storing(folder.path):
        loop = Loop(experiment, given, folder, monitor or Monitor())
        loop.restore(trust)
        _run(loop)
    return _finished(folder.path)


def _finished(path: Path) -> Run:
    run = Run(path, trust=True)
    if run.result and run.failed_seeds:
        raise SeedsFailedError(
            f"Seeds {run.failed_seeds} of {path} met a NaN, and are left out of its scores. "
            "The others finished. Check that rewards are finite, or try a lower algo.lr.",
            path,
        )
    return run


def _run(loop: Loop) -> None:
    """Run the loop, and keep run.json true to how it goes."""
    cluster.check_same(f"{loop.folder.path.absolute()} {loop.rollouts} {loop.experiment}")
    record = _describe(loop)
    loop.folder.write_record(record)
    loop.folder.write_experiment(loop.experiment)
    remember(loop.folder.read_settings() if cluster.leads() else {})
    loop.monitor = loggers = Loggers(loop.monitor)
    loop.monitor.started(loop.folder.path, loop.experiment, record)
    ending: JsonDict = {"status": "failed"}
    try:
        result = loop.run()
        ending = {"status": "finished", "result": result} if result else {"status": "interrupted"}
    except KeyboardInterrupt:
        ending = {"status": "interrupted"}
        raise
    except DivergedError:
        ending = {"status": "diverged"}
        raise
    finally:
        loggers.close()
        with suppress(OSError) if ending["status"] == "failed" else nullcontext():
            loop.folder.write_record(record | ending | {"failed_seeds": loop.failed_seeds})
    cluster.meet()


def _describe(loop: Loop) -> JsonDict:
    work, rollout = loop.trainer.learner.workload(), loop.experiment.algo.rollout_size
    members = itertools.chain(*loop.experiment.algo.sources().values())
    devices = list(loop.mesh.grid.devices.flat)
    used = [name for name in _PACKAGES if name in sys.modules] + [*loop.trainer.task.packages]
    versions = {name: metadata.version(name) for name in used}
    return {
        "status": "running",
        "versions": {"python": platform.python_version()} | versions,
        "devices": [device.device_kind for device in devices],
        "kernels": kernels.implementation(),
        "memory_bytes": sum(loop.memory.values()),
        "steps_per_update": rollout / work.updates,
        "uses_per_step": work.updates * work.batch_steps / rollout,
        "pool": [{"name": member.name, "lineage": member.lineage} for member in members],
        "failed_seeds": loop.failed_seeds,
        "reading": describe_task(loop.trainer.task),
        "spec": loop.trainer.task.spec,
    }


def _fresh_name(experiment: Experiment) -> Path:
    what = re.sub(r"\W+", "-", f"{experiment.algo.name}-{experiment.env.id}")
    now = time.localtime(cluster.clock())
    stem = f"runs/{what}-{time.strftime('%Y%m%d-%H%M%S', now)}"
    names = (Path(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(name for name in names if not name.exists())
