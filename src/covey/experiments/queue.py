"""The queue through which any number of processes train the runs of a study or a sweep."""

import hashlib
import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import filelock
import jax

from covey.analysis.loading import PLAN
from covey.config.experiment import Experiment
from covey.config.loading import as_saved
from covey.core.errors import DivergedError, EnvError, InputError, StorageError, about_file
from covey.core.system import rename
from covey.envs.protocol import Env
from covey.experiments.reuse import SettingsComparer, why_outdated, with_old_defaults
from covey.runs.folder import CONFIG
from covey.runs.run import Run
from covey.runs.trust import remember_trained
from covey.training.launch import resume, train
from covey.training.monitor import Monitor

LOCKS = ".locks"
OUTDATED = ".outdated"
_MARKERS = {"study": PLAN, "sweep": "trial-0"}
"""The file or folder that shows what a folder is used for."""


class Job(NamedTuple):
    """A run that is asked for. `place` is its path within the queue's folder."""

    place: str
    experiment: Experiment


class Failure(NamedTuple):
    status: Literal["diverged", "failed", "refused"]
    message: str


class RunQueue:
    """A process holds a lock for the run that it trains. The system frees it if the process dies.

    Nothing is written until `open` is called.

    Attributes:
        lock: The lock under which runs are claimed and shared files are written.
    """

    def __init__(
        self, folder: Path, kind: Literal["study", "sweep"], env: Env | None = None
    ) -> None:
        """`env` is the runs' environment, if it was passed as an object."""
        _check_folder(folder, kind)
        self.folder = folder
        self.comparer = SettingsComparer(env)
        self._kind = kind
        self._env = env

    def open(self) -> None:
        with about_file(self.folder):
            (self.folder / LOCKS).mkdir(parents=True, exist_ok=True)
        self.lock = filelock.FileLock(self.folder / LOCKS / self._kind)

    def work(
        self,
        jobs: Iterator[tuple[Job, Monitor]],
        record: Callable[[Job, Failure | None], None],
        should_stop: Callable[[], bool],
    ) -> None:
        """Train or resume each job, and tell `record` how it ended. A failure stops no other job.

        `jobs` and `record` both run under `lock`. `jobs` must yield only places that are free.
        """
        while not should_stop():
            with self.lock:
                proposed = next(jobs, None)
                if proposed is None:
                    return
                job, monitor = proposed
                claim = self.run_lock(job.place).acquire()
            with claim:
                failure = self._train(job, monitor)
                if failure:
                    self.warn_of(job.place, failure)
                with self.lock:
                    record(job, failure)
            jax.clear_caches()  # Otherwise a long queue would keep every run's programs.

    def warn_of(self, place: str, failure: Failure) -> None:
        warnings.warn(
            f"{self.folder / place} failed, and the {self._kind} goes on. {failure.message}",
            stacklevel=1,
        )

    def run_lock(self, place: str) -> filelock.BaseFileLock:
        """The lock is named by a hash, which any file system accepts whatever the place is."""
        name = hashlib.sha256(ascii(place).encode()).hexdigest()[:16]
        return filelock.FileLock(self.folder / LOCKS / name)

    def is_free(self, place: str) -> bool:
        """Return whether no process is training this run. Call it under `lock`."""
        try:
            with self.run_lock(place).acquire(blocking=False):
                return True
        except filelock.Timeout:
            return False

    def has_begun(self, place: str) -> bool:
        return (self.folder / place / CONFIG).exists()

    def stored(self, place: str) -> Run | None:
        """Return the run that is there. A damaged one counts as none; resuming it will say why."""
        try:
            return Run(self.folder / place)
        except InputError:
            return None

    def check(self, job: Job) -> None:
        """Refuse a job whose place holds a run with other settings, unless that is only shorter."""
        run = self.stored(job.place)
        if run is None or why_outdated(run):
            return
        # The run may come from another machine, but the user has just named this code.
        remember_trained(as_saved(with_old_defaults(job.experiment, run)).model_dump())
        for name, (old, new) in self.comparer.differences(run, job.experiment).items():
            if name == "total_steps" and old < new:
                continue
            move = " move that run away," if self._kind == "study" else ""
            raise InputError(
                f"{name}: {run.path} began with {old}, not {new}. Give the same settings to go "
                f"on,{move} or choose another folder with --out."
            )

    def ended(self, job: Job) -> Run | None:
        """Return the stored run if it is what the job asks for, and has finished or diverged."""
        run = self.stored(job.place)
        if run is None or run.status not in ("finished", "diverged"):
            return None
        if why_outdated(run) or self.comparer.differences(run, job.experiment):
            return None
        return run

    def _train(self, job: Job, monitor: Monitor) -> Failure | None:
        path = self.folder / job.place
        try:
            self._set_aside_if_outdated(job.place)
            if self.has_begun(job.place):
                self.check(job)
                total_steps = job.experiment.total_steps
                resume(path, env=self._env, monitor=monitor, total_steps=total_steps)
            else:
                train(job.experiment, out=path, env=self._env, monitor=monitor)
        except StorageError:
            raise
        except DivergedError as error:
            return Failure("diverged", str(error))
        except InputError as error:
            return Failure("refused", str(error))
        except EnvError as error:
            return Failure("failed", str(error))
        except Exception:  # The user's own algorithm or environment can raise anything.
            return Failure("failed", traceback.format_exc(-3))
        return None

    def _set_aside_if_outdated(self, place: str) -> None:
        run = self.stored(place)
        if run is None or not (reason := why_outdated(run)):
            return
        names = (self.folder / OUTDATED / f"{place}-{number}" for number in itertools.count(1))
        target = next(name for name in names if not name.exists())
        with about_file(run.path):
            target.parent.mkdir(parents=True, exist_ok=True)
            rename(run.path, target)
            run.path.mkdir()
        warnings.warn(
            f"{run.path} is trained again, because {reason}. The earlier run is now in {target}.",
            stacklevel=1,
        )


def objective_scores(run: Run) -> dict[str, list[float]]:
    """Return the final scores of the seeds that did not fail, for each of the run's objectives."""
    scores = run.scores()
    names = [name for name in run.plan.objectives.values() if name in scores]
    return {name: [x for x in scores[name] if x is not None] for name in names}


def _check_folder(folder: Path, kind: str) -> None:
    """Refuse a folder that holds something other than a queue of this kind."""
    with about_file(folder):
        if not folder.exists():
            return
        if folder.is_dir():
            names = {entry.name for entry in folder.iterdir()}
            found = next((x for x, marker in _MARKERS.items() if marker in names), None)
            if not names or found == kind or (found is None and LOCKS in names):
                return
    raise InputError(f"{folder} is neither empty nor a {kind}. Choose another with --out.")
