"""Methods × tasks × seeds, from one call to a report. Each cell is an ordinary run."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from covey.analysis.loading import PLAN, read_plan
from covey.analysis.report import Progress, report
from covey.core.errors import InputError, storing
from covey.core.outputs import write
from covey.core.settings import JsonDict
from covey.experiments.queue import Failure, Job, RunQueue, objective_scores
from covey.experiments.reuse import why_outdated
from covey.experiments.study_plan import Planned, place_runs, plan, stored_places
from covey.planning.task import make_task
from covey.runs.run import Run
from covey.training.loggers import check_installed
from covey.training.monitor import Monitor


def study(
    methods: Any,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path,
    tasks: Any = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    monitor: Monitor | None = None,
    progress: Progress = lambda text: None,
    **settings: Any,
) -> JsonDict:
    """Train every method on every task, into OUT/TASK/METHOD; then write the report and table.tex.

    The same call goes on where it was stopped. Made in several processes, it shares the runs among
    them, and the last to finish writes the report. A run that fails does not stop the others.

    Args:
        methods: A list of what `train` takes; or a dictionary from names to those, or to settings
            that have a "preset"; or a YAML file that has `methods`, and any `tasks` and `grid`.
        overrides: Settings for all runs, as on the command line. So are `settings`.
        tasks: A list of `env.id`s or of settings, or a dictionary from names to those. By default,
            each preset's own.
        grid: Settings to vary: `{"algo.lr": [1e-3, 3e-3]}`. Those of `env` make more tasks.
        progress: Is told, in a line of text, what the study is doing.

    Returns:
        "runs", each with its "method", "task", "path", "status" and "error", the "scores" of each
        seed by the name of the run's objective, and their mean "score"; the "metric" that is
        scored, or None if there are several; and the paths of the "report" and the "table", or
        None if they were not written.
    """
    monitor = monitor or Monitor()
    runs = plan(methods, overrides, tasks, grid or {}, settings)
    for run in runs:
        check_installed(run.experiment)
    folder = Path(out).expanduser()
    with storing(folder):
        queue = RunQueue(folder, "study")
        runs = place_runs(queue, runs)
        _check_runs(queue, runs)
        queue.open()
        with queue.lock:
            _write_plan(queue, runs)

        def record(job: Job, failure: Failure | None) -> None:
            _write_plan(queue, runs, {job.place: failure.message if failure else None})

        queue.work(_jobs(queue, runs, monitor, progress), record, monitor.should_stop)
        with queue.lock:
            return _conclude(queue, runs, progress, stopped=monitor.should_stop())


def _job(run: Planned) -> Job:
    return Job(run.place, run.experiment)


def _check_runs(queue: RunQueue, runs: list[Planned]) -> None:
    """Refuse changed settings and mistyped tasks before anything is written."""
    for run in runs:
        queue.check(_job(run))
    new_tasks = {run.task: run.experiment.env for run in runs if not queue.has_begun(run.place)}
    for env in new_tasks.values():
        try:
            make_task(env)
        except InputError:
            raise
        except Exception:  # A task whose own code fails costs only its own runs.
            continue


def _jobs(
    queue: RunQueue, runs: list[Planned], monitor: Monitor, progress: Progress
) -> Iterator[tuple[Job, Monitor]]:
    """Propose each run once. One that another worker holds is proposed later, if it comes free."""
    untried = dict(enumerate(runs, 1))
    while number := next((n for n, run in untried.items() if queue.is_free(run.place)), None):
        run = untried.pop(number)
        if not queue.ended(_job(run)):  # A run that has diverged would only do so again.
            progress(f"Run {number} of {len(runs)}: {run.method} on {run.task}")
            yield _job(run), monitor


def _write_plan(
    queue: RunQueue, runs: list[Planned], errors: Mapping[str, str | None] | None = None
) -> None:
    """Write the runs' names and latest errors. Runs that are no longer asked for keep theirs."""
    known = read_plan(queue.folder)
    errors = {place: entry.get("error") for place, entry in known.items()} | dict(errors or {})
    entries = {}
    for run in runs:
        names = {"method": run.method, "task": run.task, "task_name": run.task_name}
        entries[run.place] = names | {"error": errors.get(run.place)}
    for place, entry in known.items():
        if place not in entries and queue.has_begun(place):
            entries[place] = entry
    write(queue.folder / PLAN, json.dumps({"runs": entries}, indent=1) + "\n")


def _conclude(
    queue: RunQueue, runs: list[Planned], progress: Progress, *, stopped: bool
) -> JsonDict:
    """Describe the runs, and write the report unless some are still to be trained."""
    entries = read_plan(queue.folder)
    described = [_describe(queue, run, entries.get(run.place, {}).get("error")) for run in runs]
    metrics = {name for run in described for name in run["scores"]}
    if not metrics:
        metrics = {run.experiment.eval.metric for run in runs}
    result = {
        "runs": described,
        "metric": min(metrics) if len(metrics) == 1 else None,
        "report": None,
        "table": None,
    }
    if stopped or any(run["status"] == "running" for run in described):
        return result
    if _warn_of_outdated(queue, runs) or all(run["score"] is None for run in described):
        return result
    paths = report(_reported(queue, runs), queue.folder / "report.html", progress=progress)
    latex = next(path for path in paths if path.suffix == ".tex")
    table = latex.replace(queue.folder / "table.tex")
    return result | {"report": str(paths[0]), "table": str(table)}


def _describe(queue: RunQueue, planned: Planned, error: str | None) -> JsonDict:
    run = queue.ended(_job(planned))
    scores = objective_scores(run) if run else {}
    if run:
        error = _error_of(run, error)
    if not queue.is_free(planned.place):
        status = "running"
    elif error:
        status = "failed"
    else:
        status = "finished" if run else "unfinished"
    return {
        "method": planned.method,
        "task": planned.task,
        "path": str(queue.folder / planned.place),
        "status": status,
        "score": fmean(map(fmean, scores.values())) if scores else None,
        "scores": scores,
        "error": error,
    }


def _error_of(run: Run, recorded: str | None) -> str | None:
    """The folder decides whether a run failed: it may have been resumed by hand, or replaced."""
    if run.status == "diverged":
        return recorded or "It diverged."
    if run.failed_seeds:
        return recorded or f"Seeds {run.failed_seeds} diverged."
    return None


def _warn_of_outdated(queue: RunQueue, runs: list[Planned]) -> bool:
    """Return whether any run's code or sources changed while the study was at work."""
    for planned in runs:
        run = queue.stored(planned.place)
        if run and (reason := why_outdated(run)):
            warnings.warn(
                f"The report is not written, because {reason} since {run.path} began. "
                "Give the same command to train it again.",
                stacklevel=1,
            )
            return True
    return False


def _reported(queue: RunQueue, runs: list[Planned]) -> Path | list[Path]:
    """The report holds only the runs that are asked for now."""
    asked = [run.place for run in runs]
    others = sorted(set(stored_places(queue)).difference(asked))
    if not others:
        return queue.folder
    warnings.warn(
        f"These runs in {queue.folder} are no longer part of the study, and are left out of its "
        f"report: {', '.join(others)}.",
        stacklevel=1,
    )
    return [queue.folder / place for place in asked]
