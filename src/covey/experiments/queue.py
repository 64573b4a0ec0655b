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

from covey.analysis.loading import STUDY_FILE
from covey.config.experiment import Experiment
from covey.config.loading import as_saved
from covey.core.errors import (
    DivergedError,
    EnvError,
    InputError,
    StorageError,
    reporting_file_errors,
)
from covey.core.system import rename
from covey.envs.protocol import Env
from covey.experiments.reuse import SettingsComparer, in_format_of, why_outdated
from covey.runs.folder import CONFIG, RunFolder
from covey.runs.migrations.experiments import had_old_defaults
from covey.runs.run import Run
from covey.runs.trust import remember_trained
from covey.training.launch import resume, train
from covey.training.monitor import Monitor

LOCKS = ".locks"
"""The subfolder that holds the lock files."""
_OUTDATED = ".outdated"
"""The subfolder to which a run is moved when it has to be trained again."""
_MARKERS = {"study": STUDY_FILE, "sweep": "trial-0"}
"""The file or subfolder whose presence shows that a folder holds each kind of queue."""


class Job(NamedTuple):
    """A run to train. `subfolder` is its path within the queue's folder."""

    subfolder: str
    experiment: Experiment


class Failure(NamedTuple):
    """Why a job did not finish. The status is "refused" if its settings were not valid."""

    status: Literal["diverged", "failed", "refused"]
    message: str


class RunQueue:
    """A folder of runs that several worker processes can train at the same time.

    A worker holds a file lock for the run that it is training. If the worker dies, the operating
    system releases the lock, and another worker can resume the run. Nothing is written until `open`
    is called.

    Args:
        env: The runs' environment, if it was passed as an object.

    Attributes:
        comparer: Compares a stored run's settings with those that are requested.
        lock: The lock under which runs are claimed and shared files are written.
    """

    def __init__(
        self, folder: Path, kind: Literal["study", "sweep"], env: Env | None = None
    ) -> None:
        _check_folder(folder, kind)
        self.folder = folder
        self.comparer = SettingsComparer(env)
        self._kind = kind
        self._env = env

    def open(self) -> None:
        with reporting_file_errors(self.folder):
            (self.folder / LOCKS).mkdir(parents=True, exist_ok=True)
        self.lock = filelock.FileLock(self.folder / LOCKS / self._kind)

    def work(
        self,
        jobs: Iterator[tuple[Job, Monitor]],
        record: Callable[[Job, Failure | None], None],
        should_stop: Callable[[], bool],
    ) -> None:
        """Train or resume each job, and pass its outcome to `record`. A failure stops no other job.

        `jobs` and `record` both run under `lock`. `jobs` must yield only subfolders that are free.
        """
        while not should_stop():
            with self.lock:
                proposed = next(jobs, None)
                if proposed is None:
                    return
                job, monitor = proposed
                claim = self.run_lock(job.subfolder).acquire()
            with claim:
                failure = self._train(job, monitor)
                if failure:
                    self.warn_of_failure(job.subfolder, failure)
                with self.lock:
                    record(job, failure)
            jax.clear_caches()  # Otherwise a long queue would keep every run's programs.

    def warn_of_failure(self, subfolder: str, failure: Failure) -> None:
        warnings.warn(
            f"{self.folder / subfolder} failed, and the {self._kind} goes on. {failure.message}",
            stacklevel=1,
        )

    def run_lock(self, subfolder: str) -> filelock.BaseFileLock:
        """Return a run's lock. Its file is named by a hash, which every file system accepts."""
        name = hashlib.sha256(ascii(subfolder).encode()).hexdigest()[:16]
        return filelock.FileLock(self.folder / LOCKS / name)

    def is_free(self, subfolder: str) -> bool:
        """Return whether no process is training this run. Call it under `lock`."""
        try:
            with self.run_lock(subfolder).acquire(blocking=False):
                return True
        except filelock.Timeout:
            return False

    def has_begun(self, subfolder: str) -> bool:
        return (self.folder / subfolder / CONFIG).exists()

    def began_with_old_defaults(self) -> bool:
        """Return whether a study's folder holds a run from before the defaults changed."""
        for config in self.folder.glob(f"[!.]*/*/{CONFIG}"):
            run = self.stored(str(config.parent.relative_to(self.folder)))
            if run and had_old_defaults(run.experiment, RunFolder(run.path).read_record()):
                return True
        return False

    def stored(self, subfolder: str) -> Run | None:
        """Return the stored run, or None if it is absent or damaged. Resuming reports damage."""
        try:
            return Run(self.folder / subfolder)
        except InputError:
            return None

    def check(self, job: Job) -> None:
        """Raise an error if the stored run has other settings, unless it is only shorter."""
        run = self.stored(job.subfolder)
        if run is None or why_outdated(run):
            return
        # The run may come from another machine, but the user has just named this code.
        remember_trained(as_saved(in_format_of(run, job.experiment)).model_dump())
        fixes = "Give the same settings to go on"
        if self._kind == "study":
            fixes += ", move that run away"
        for name, (old, new) in self.comparer.differences(run, job.experiment).items():
            is_extended = name == "total_steps" and old < new
            if not is_extended:
                raise InputError(
                    f"{name}: {run.path} began with {old}, not {new}. "
                    f"{fixes}, or choose another folder with --out."
                )

    def ended(self, job: Job) -> Run | None:
        """Return the stored run if it is what the job asks for, and has finished or diverged."""
        run = self.stored(job.subfolder)
        if run is None or run.status not in ("finished", "diverged"):
            return None
        if why_outdated(run) or self.comparer.differences(run, job.experiment):
            return None
        return run

    def _train(self, job: Job, monitor: Monitor) -> Failure | None:
        path = self.folder / job.subfolder
        try:
            self._set_aside_if_outdated(job.subfolder)
            if self.has_begun(job.subfolder):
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
        except Exception:  # The user's algorithm or environment can raise anything.
            return Failure("failed", traceback.format_exc(limit=-3))
        return None

    def _set_aside_if_outdated(self, subfolder: str) -> None:
        """Move a run away if its code or its source policies have changed since it began."""
        run = self.stored(subfolder)
        if run is None:
            return
        reason = why_outdated(run)
        if reason is None:
            return
        numbered = (f"{subfolder}-{number}" for number in itertools.count(1))
        candidates = (self.folder / _OUTDATED / name for name in numbered)
        target = next(path for path in candidates if not path.exists())
        with reporting_file_errors(run.path):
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
    return {name: [score for score in scores[name] if score is not None] for name in names}


def _check_folder(folder: Path, kind: str) -> None:
    """Raise an error if the folder holds something other than a queue of this kind."""
    with reporting_file_errors(folder):
        if not folder.exists():
            return
        if folder.is_dir():
            names = {path.name for path in folder.iterdir()}
            stored_kind = next((name for name in _MARKERS if _MARKERS[name] in names), None)
            is_just_opened = stored_kind is None and LOCKS in names
            if not names or stored_kind == kind or is_just_opened:
                return
    raise InputError(f"{folder} is neither empty nor a {kind}. Choose another with --out.")
