"""A study trains every method on every task, each as an ordinary run, and writes a report."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from covey.analysis.loading import STUDY_FILE, read_study_file
from covey.analysis.report import Progress, report
from covey.core.errors import InputError, reporting_disk_errors
from covey.core.outputs import write
from covey.core.settings import JsonDict
from covey.experiments.queue import Failure, Job, JobBatch, RunQueue, objective_scores
from covey.experiments.study_plan import StudyRun, assign_subfolders, list_runs, stored_subfolders
from covey.planning.plan import make_plan
from covey.runs.ancestry import why_outdated
from covey.runs.migrations.experiments import for_old_study
from covey.runs.run import Run
from covey.training.loggers import check_installed
from covey.training.monitor import Monitor
from covey.training.side_by_side import can_train_side_by_side, common_settings


def study(
    methods: Any,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path,
    tasks: Any = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    side_by_side: int = 8,
    monitor: Monitor | None = None,
    progress: Progress = lambda text: None,
    **settings: Any,
) -> JsonDict:
    """Train every method on every task, into OUT/TASK/METHOD. Then write the report and table.tex.

    Repeating the call resumes the study. If several processes make the same call, they share the
    runs, and the last to finish writes the report. A run that fails does not stop the others.

    Args:
        methods: A list of what `train` takes; or a dictionary from names to those, or to settings
            that have a "preset"; or a YAML file that has `methods`, and any `tasks` and `grid`.
        overrides: Settings for all runs, as on the command line. `settings` are for all runs too.
        tasks: A list of `env.id`s or of settings, or a dictionary from names to those. By default,
            each method is trained on its preset's task.
        grid: Settings to vary, as in `{"algo.lr": [1e-3, 3e-3]}`. Varying a setting under `env`
            makes more tasks, and varying any other setting makes more methods.
        side_by_side: The most runs that train at once, of those that differ only in numbers such
            as `algo.lr`.
        monitor: Callbacks that follow each run. See `Monitor.for_parallel_run`.
        progress: A function that is called with a line of text as each run or stage begins.

    Returns:
        A dictionary. "runs" lists each run's "method", "task", "path", "status" and "error", its
        seeds' "scores" by the name of the objective, and their mean, "score". "metric" is the name
        of the objective, or None if there are several. "report" and "table" are the paths of those
        files, or None if they were not written.
    """
    if not isinstance(side_by_side, int) or side_by_side < 1:
        raise InputError(f"--side-by-side: should be 1 or more, not {side_by_side}.")
    monitor = monitor or Monitor()
    runs = list_runs(methods, overrides, tasks, grid or {}, settings)
    for run in runs:
        check_installed(run.experiment)
    folder = Path(out).expanduser()
    with reporting_disk_errors(folder):
        queue = RunQueue(folder, "study")
        if queue.began_with_old_defaults():
            runs = [run._replace(experiment=for_old_study(run.experiment)) for run in runs]
        runs = assign_subfolders(queue, runs)
        _check_runs(queue, runs)
        queue.open()
        with queue.lock:
            _write_study_file(queue, runs, new_errors={})

        def record(job: Job, failure: Failure | None) -> None:
            _write_study_file(queue, runs, {job.subfolder: failure.message if failure else None})

        jobs = _jobs(queue, runs, side_by_side, monitor, progress)
        queue.work(jobs, record, monitor.should_stop)
        with queue.lock:
            return _conclude(queue, runs, progress, stopped=monitor.should_stop())


def _check_runs(queue: RunQueue, runs: list[StudyRun]) -> None:
    """Raise an error for changed settings or a mistyped task, before anything is written."""
    for run in runs:
        queue.check(run.job)
    new_tasks = {run.task: run.experiment.env for run in runs if not queue.has_begun(run.subfolder)}
    for env_config in new_tasks.values():
        try:
            queue.comparer.task(env_config)
        except InputError:
            raise
        except Exception:  # If an environment's code crashes, only the runs on that task fail.
            continue


def _jobs(
    queue: RunQueue, runs: list[StudyRun], side_by_side: int, monitor: Monitor, progress: Progress
) -> Iterator[JobBatch]:
    """Yield each run once. A run that another worker holds is yielded later, if it becomes free."""
    untried = dict(enumerate(runs, 1))
    common = {number: common_settings(run.experiment) for number, run in untried.items()}

    def needing_work(numbers: list[int]) -> Iterator[int]:
        for number in numbers:
            if not queue.is_free(untried[number].subfolder):
                continue
            if queue.ended(untried[number].job):  # A run that has diverged would only do so again.
                del untried[number]
            else:
                yield number

    while first := next(needing_work(list(untried)), None):
        similar = [other for other in untried if other != first and common[other] == common[first]]
        numbers = [first, *islice(needing_work(similar), side_by_side - 1)]
        monitors = {first: monitor}
        if len(numbers) > 1 and _can_share(queue, untried[first]):
            monitors = _monitor_for_each(monitor, numbers) or monitors
        batch = []
        for number, its_monitor in monitors.items():
            run = untried.pop(number)
            progress(f"Run {number} of {len(runs)}: {run.method} on {run.task}")
            batch.append((run.job, its_monitor))
        yield batch


def _can_share(queue: RunQueue, run: StudyRun) -> bool:
    try:
        task = queue.comparer.task(run.experiment.env)
        return can_train_side_by_side(make_plan(run.experiment, task), task)
    except Exception:  # Training the run alone reports the fault.
        return False


def _monitor_for_each(monitor: Monitor, numbers: list[int]) -> dict[int, Monitor] | None:
    """Return a monitor for each run, or None if this monitor follows only one run at a time."""
    monitors = {}
    for number in numbers:
        its_monitor = monitor.for_parallel_run()
        if its_monitor is None:
            return None
        monitors[number] = its_monitor
    return monitors


def _write_study_file(
    queue: RunQueue, runs: list[StudyRun], new_errors: dict[str, str | None]
) -> None:
    """Write the runs' names and latest errors. A stored run that has left the study keeps both."""
    earlier = read_study_file(queue.folder)
    errors = {subfolder: listing.get("error") for subfolder, listing in earlier.items()}
    errors |= new_errors
    listings = {}
    for run in runs:
        listings[run.subfolder] = {
            "method": run.method,
            "task": run.task,
            "task_name": run.task_name,
            "error": errors.get(run.subfolder),
        }
    for subfolder, listing in earlier.items():
        if subfolder not in listings and queue.has_begun(subfolder):
            listings[subfolder] = listing
    write(queue.folder / STUDY_FILE, json.dumps({"runs": listings}, indent=1) + "\n")


def _conclude(
    queue: RunQueue, runs: list[StudyRun], progress: Progress, *, stopped: bool
) -> JsonDict:
    """Return the study's result, and write the report unless some runs still need training."""
    listings = read_study_file(queue.folder)
    outcomes = [_outcome(queue, run, listings.get(run.subfolder, {}).get("error")) for run in runs]
    metrics = {name for outcome in outcomes for name in outcome["scores"]}
    if not metrics:
        metrics = {run.experiment.eval.metric for run in runs}
    result = {
        "runs": outcomes,
        "metric": metrics.pop() if len(metrics) == 1 else None,
        "report": None,
        "table": None,
    }
    if stopped or any(outcome["status"] == "running" for outcome in outcomes):
        return result
    if _warn_if_outdated(queue, runs) or all(outcome["score"] is None for outcome in outcomes):
        return result

    paths = report(_runs_to_report(queue, runs), queue.folder / "report.html", progress=progress)
    latex_path = next(path for path in paths if path.suffix == ".tex")
    table_path = latex_path.replace(queue.folder / "table.tex")
    return result | {"report": str(paths[0]), "table": str(table_path)}


def _outcome(queue: RunQueue, run: StudyRun, error: str | None) -> JsonDict:
    """Return a run's part of the study's result. `error` is what the study's file says of it."""
    ended = queue.ended(run.job)
    scores = {}
    if ended:
        scores = objective_scores(ended)
        error = _error_of(ended, error)
    if not queue.is_free(run.subfolder):
        status = "running"
    elif error:
        status = "failed"
    elif ended:
        status = "finished"
    else:
        status = "unfinished"
    means = [fmean(by_seed) for by_seed in scores.values()]
    return {
        "method": run.method,
        "task": run.task,
        "path": str(queue.folder / run.subfolder),
        "status": status,
        "score": fmean(means) if means else None,
        "scores": scores,
        "error": error,
    }


def _error_of(run: Run, recorded: str | None) -> str | None:
    """Return the error of a run that has ended, if it has one.

    The run's folder decides this, since the user may have resumed or replaced a run that failed.
    """
    if run.status == "diverged":
        return recorded or "It diverged."
    if run.failed_seeds:
        return recorded or f"Seeds {run.failed_seeds} diverged."
    return None


def _warn_if_outdated(queue: RunQueue, runs: list[StudyRun]) -> bool:
    """Warn and return True if any run's code or source policies changed during the study."""
    for run in runs:
        stored = queue.stored(run.subfolder)
        if stored is None:
            continue
        if reason := why_outdated(stored):
            warnings.warn(
                f"The report is not written, because {reason} since {stored.path} began. "
                "Give the same command to train it again.",
                stacklevel=1,
            )
            return True
    return False


def _runs_to_report(queue: RunQueue, runs: list[StudyRun]) -> Path | list[Path]:
    """Return the study's folder, or only the requested runs if the folder also holds others."""
    requested = [run.subfolder for run in runs]
    others = sorted(set(stored_subfolders(queue)).difference(requested))
    if not others:
        return queue.folder
    warnings.warn(
        f"These runs in {queue.folder} are no longer part of the study, and are left out of its "
        f"report: {', '.join(others)}.",
        stacklevel=1,
    )
    return [queue.folder / subfolder for subfolder in requested]
