"""The queue through which any number of processes train the runs of a study or a sweep."""

import hashlib
import itertools
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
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
from covey.core.settings import JsonDict
from covey.core.system import rename
from covey.envs.protocol import Env
from covey.experiments.reuse import SettingsComparer, has_grown_pool, in_format_of
from covey.runs.ancestry import why_outdated
from covey.runs.folder import CONFIG, RunFolder
from covey.runs.migrations.experiments import had_old_defaults
from covey.runs.run import Run
from covey.runs.trust import remember_trained
from covey.training.chunks import Training
from covey.training.growth import check_seeds
from covey.training.launch import new_run, resume, resumed_run, train
from covey.training.monitor import Monitor
from covey.training.programs import MakePrograms
from covey.training.side_by_side import SideBySide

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


JobBatch = list[tuple[Job, Monitor]]
"""Jobs that train side by side, or a single job."""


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
        jobs: Iterator[JobBatch],
        record: Callable[[Job, Failure | None], None],
        should_stop: Callable[[], bool],
    ) -> None:
        """Train or resume each job, and pass its outcome to `record`. A failure stops no other job.

        `jobs` and `record` both run under `lock`. `jobs` must yield only subfolders that are free.
        """
        while not should_stop():
            with ExitStack() as claims:
                with self.lock:
                    batch = next(jobs, None)
                    if batch is None:
                        return
                    for job, _ in batch:
                        claims.enter_context(self.run_lock(job.subfolder))
                for job, failure in claims.enter_context(closing(self._train_batch(batch))):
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
        """Raise an error if the stored run has other settings, unless a resume can raise them."""
        if run := self.stored(job.subfolder):
            self._check_run(run, job)

    def _check_run(self, run: Run, job: Job) -> str | None:
        """Do as `check` does, but if the run has to be trained again, return the reason."""
        if reason := why_outdated(run):
            return reason
        # The run may come from another machine, but the user has just named this code.
        remember_trained(as_saved(in_format_of(run, job.experiment)).model_dump())
        differences = self.comparer.differences(run, job.experiment)
        if job.experiment.algo.sources() and has_grown_pool(differences):
            return "the runs in its pool have gained seeds"
        fixes = "Give the same settings to go on"
        if self._kind == "study":
            fixes += ", move that run away"
        for name, (old, new) in differences.items():
            if name == "seeds" and old < new and self._kind == "study":
                check_seeds(run, new)
            elif not (name == "total_steps" and old < new):
                raise InputError(
                    f"{name}: {run.path} began with {old}, not {new}. "
                    f"{fixes}, or choose another folder with --out."
                )
        return None

    def ended(self, job: Job) -> Run | None:
        """Return the stored run if it is what the job asks for, and has finished or diverged."""
        run = self.stored(job.subfolder)
        if run is None or run.status not in ("finished", "diverged"):
            return None
        if why_outdated(run) or self.comparer.differences(run, job.experiment):
            return None
        return run

    def _train_batch(self, batch: JobBatch) -> Generator[tuple[Job, Failure | None], None, None]:
        """Yield each job as it ends, with its failure if it has one."""
        if len(batch) == 1:
            job, monitor = batch[0]
            yield job, self._train(job, monitor)
            return
        together = SideBySide(len(batch))
        runs = [self._training(job, monitor, together.programs_for) for job, monitor in batch]
        for index, failure in together.train(runs):
            yield batch[index][0], failure

    def _train(self, job: Job, monitor: Monitor) -> Failure | None:
        path = self.folder / job.subfolder
        try:
            if changes := self._prepare_resume(job):
                resume(path, env=self._env, monitor=monitor, **changes)
            else:
                train(job.experiment, out=path, env=self._env, monitor=monitor)
        except Exception as error:
            return _failure(error)
        return None

    def _training(
        self, job: Job, monitor: Monitor, make_programs: MakePrograms
    ) -> Training[Failure | None]:
        """Do as `_train` does, but as a run in progress that can train beside others."""
        path = self.folder / job.subfolder
        try:
            if changes := self._prepare_resume(job):
                run = Run(path)
                experiment = run.runnable(**changes)
                yield from resumed_run(run, experiment, self._env, monitor, False, make_programs)
            else:
                yield from new_run(job.experiment, path, self._env, monitor, False, make_programs)
        except Exception as error:
            return _failure(error)
        return None

    def _prepare_resume(self, job: Job) -> JsonDict | None:
        """Return the settings with which to resume the job's run, or None if it must begin."""
        if not self.has_begun(job.subfolder):
            return None
        run = self.stored(job.subfolder)
        if run and (reason := self._check_run(run, job)):
            self._set_aside(run, job.subfolder, reason)
            return None
        changes = {"total_steps": job.experiment.total_steps}
        if run and run.experiment.seeds < job.experiment.seeds:
            changes["seeds"] = job.experiment.seeds
        return changes

    def _set_aside(self, run: Run, subfolder: str, reason: str) -> None:
        """Move a run away, so that it can be trained again."""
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


def _failure(error: Exception) -> Failure:
    """Describe the error that ended a job. A full disk is raised again, as it ends all jobs."""
    if isinstance(error, StorageError):
        raise error
    if isinstance(error, DivergedError):
        return Failure("diverged", str(error))
    if isinstance(error, InputError):
        return Failure("refused", str(error))
    if isinstance(error, EnvError):
        return Failure("failed", str(error))
    # The user's algorithm or environment can raise anything.
    return Failure("failed", "".join(traceback.format_exception(error, limit=-3)))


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
