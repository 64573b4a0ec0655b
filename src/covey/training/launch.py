"""Starting and resuming runs."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import (
    EnvArgument,
    Recipe,
    as_saved,
    check_changes,
    load_experiment,
    split_env,
)
from covey.core.errors import DivergedError, InputError, SeedsFailedError, reporting_disk_errors
from covey.devices import cluster
from covey.envs.protocol import Env
from covey.runs.ancestry import warn_of_changed_opponents
from covey.runs.folder import RunFolder
from covey.runs.run import Run
from covey.runs.sources import resolve_sources
from covey.training.chunks import Training, train_alone
from covey.training.growth import add_seeds, check_seeds
from covey.training.loggers import Loggers, check_installed
from covey.training.loop import Loop
from covey.training.monitor import Monitor
from covey.training.programs import MakePrograms
from covey.training.record import Recorder, trained_total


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
        overrides: Changes to its settings, as on the command line: `["algo.lr=1e-3"]`.
        out: The run folder, new or empty. By default, a new one under `runs/`.
        env: An environment object to train on (covey's, PettingZoo's or Gymnasium's) or a function
            that makes one; an `env.id`; or changes to the `env` settings.
        monitor: Callbacks that follow the run's progress, and can stop it.
        trust: Run whatever code is named by the runs that this one takes partners from.
        settings: More changes: `seeds=4, algo={"gamma": 0.9}`.
    """
    changes, env_object = split_env(env)
    experiment = load_experiment(experiment, overrides, **settings | changes)
    return train_alone(new_run(experiment, out, env_object, monitor or Monitor(), trust))


def new_run(
    experiment: Experiment,
    out: str | Path | None,
    env: Env | None,
    monitor: Monitor,
    trust: bool = False,
    make_programs: MakePrograms | None = None,
) -> Training[Run]:
    """Return a new run in progress. Nothing happens until it is advanced."""
    experiment = as_saved(resolve_sources(experiment, env, trust))
    check_installed(experiment)
    folder = RunFolder(_new_folder_name(experiment) if out is None else out)
    folder.check_unused()
    loop = Loop(experiment, env, folder, monitor, make_programs)
    loop.read_sources(trust)
    loop.prepare()
    with folder.writing(), reporting_disk_errors(folder.path):
        # Another process may have taken the folder before the lock was held.
        if cluster.is_main_process():
            folder.check_unused()
        yield from _run(loop, Recorder(loop, env, None))
    return _open_result(folder.path)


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
    """Continue from a run's newest checkpoint. Only `total_steps` and `seeds` may be changed.

    With more `seeds`, only the new ones are trained, until they are as far as the others.

    An environment that was passed to `train` as an object must be passed again. With `trust`,
    whatever code the run names may be run. If the resume fails or is stopped before it has
    trained, the run stays as it was.
    """
    run = Run(path, trust=trust)
    changes, env_object = split_env(env)
    experiment = run.runnable(overrides, **settings | changes)
    return train_alone(resumed_run(run, experiment, env_object, monitor or Monitor(), trust))


def resumed_run(
    run: Run,
    experiment: Experiment,
    env: Env | None,
    monitor: Monitor,
    trust: bool = False,
    make_programs: MakePrograms | None = None,
) -> Training[Run]:
    """Return a stored run in progress. Nothing happens until it is advanced."""
    check_changes(run.experiment, experiment, "a resumed run", "total_steps", "seeds")
    check_seeds(run, experiment.seeds)
    folder = RunFolder(run.path)
    with folder.writing(), reporting_disk_errors(folder.path):
        folder.complete_growth()
        if Run(run).experiment.seeds != run.experiment.seeds:
            raise InputError(
                f"seeds: another process has just added some to {run.path}. Try again."
            )
        targets = folder.seed_targets(run.experiment.seeds, experiment.seeds)
        for seeds in targets:
            experiment = experiment.model_copy(update={"seeds": seeds})
            yield from add_seeds(run, experiment, env, monitor, trust, make_programs)
            run = Run(run)
            if run.experiment.seeds < seeds:  # The monitor has stopped the new seeds.
                return run
        is_done = targets and run.result and trained_total(run) == experiment.total_steps
        if not is_done:
            loop = Loop(experiment, env, folder, monitor, make_programs)
            loop.restore(trust)
            warn_of_changed_opponents(run)
            loop.prepare()
            yield from _run(loop, Recorder(loop, env, run))
    return _open_result(folder.path)


def _open_result(path: Path) -> Run:
    """Open the run that has just been trained. Raise an error if some of its seeds failed."""
    run = Run(path, trust=True)
    if run.result and run.failed_seeds:
        raise SeedsFailedError(
            f"Seeds {run.failed_seeds} of {path} became NaN or infinite, and are left out of its "
            "scores. The others finished. Check that rewards are finite, or try a lower algo.lr.",
            path,
        )
    return run


def _run(loop: Loop, recorder: Recorder) -> Training[None]:
    """Run the loop, and record in run.json how it ended."""
    cluster.check_same(f"{loop.folder.path.absolute()} {loop.rollouts} {loop.experiment}")
    if not loop.has_checkpoint:  # There is nothing to lose.
        recorder.begin()
    loggers = Loggers(loop.monitor)
    loop.monitor = loggers
    loop.monitor.started(loop.folder.path, loop.experiment, recorder.record)
    status = "failed"
    result = None
    try:
        result = yield from loop.run(before_writing=recorder.begin)
        status = "finished" if result else "interrupted"
    except (KeyboardInterrupt, GeneratorExit):
        status = "interrupted"
        raise
    except DivergedError:
        status = "diverged"
        raise
    finally:
        loggers.close()
        try:
            recorder.end(status, result)
        except OSError:
            if status != "failed":  # Otherwise this would hide the error that ended the run.
                raise
    cluster.barrier()


def _new_folder_name(experiment: Experiment) -> Path:
    """Return an unused path under runs/, named after the algorithm, environment and time."""
    label = re.sub(r"\W+", "-", f"{experiment.algo.name}-{experiment.env.id}")
    now = time.localtime(cluster.clock())
    stem = f"runs/{label}-{time.strftime('%Y%m%d-%H%M%S', now)}"
    path = Path(stem)
    number = 1
    while path.exists():
        number += 1
        path = Path(f"{stem}-{number}")
    return path
