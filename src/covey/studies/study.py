"""Methods × tasks × seeds, from one call to a report. Each cell is an ordinary run."""

import json
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from covey.config.tasks import make_task
from covey.core.errors import DivergedError, EnvError, InputError, StorageError, storing
from covey.core.settings import JsonDict
from covey.runs.folder import CONFIG
from covey.runs.run import Run
from covey.studies.finding import PLAN, read_plan
from covey.studies.naming import as_text, differing
from covey.studies.outputs import write
from covey.studies.plan import Planned, plan
from covey.studies.report import report
from covey.studies.workplace import Workplace
from covey.training.launch import resume, train
from covey.training.loggers import check_installed
from covey.training.monitor import Monitor

_FREE = ("env.options.", "groups.")
"""Settings that exist only where they are given. Any other that is new came with an upgrade."""


def study(
    methods: Any,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path,
    tasks: Any = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    monitor: Monitor | None = None,
    progress: Callable[[str], None] = lambda text: None,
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
        "runs", each with its "method", "task", "path", "status", "score" and "error"; the
        "metric" that is scored; and the paths of the "report" and the "table", or None if they
        were not written.
    """
    runs, monitor = plan(methods, overrides, tasks, grid or {}, settings), monitor or Monitor()
    for run in runs:
        check_installed(run.experiment)
    for run in {run.task: run for run in runs}.values():
        _check_task(run)
    with storing(folder := Path(out).expanduser()):
        worker = _Worker(folder, runs)
        while not monitor.should_stop() and (claimed := worker.claim()):
            run, lock = claimed
            progress(f"Run {worker.runs.index(run) + 1} of {len(runs)}: {run.method} on {run.task}")
            try:
                worker.train(run, monitor)
            finally:
                lock.release()
        return worker.conclude(None if monitor.should_stop() else progress)


class _Worker:
    """One process's part in a study. It holds a lock for the run that it trains, and tries each
    run once."""

    def __init__(self, folder: Path, runs: list[Planned]) -> None:
        self.folder, self.place = folder, Workplace(folder, "study")
        with self.place.open():
            known = read_plan(folder)
            self.runs = [self._continued(run, known, {x.place for x in runs}) for run in runs]
            begun = {place: x for place, x in known.items() if (folder / place / CONFIG).exists()}
            errors = {place: {"error": x.get("error")} for place, x in known.items()}
            entries = {x.place: _entry(x) | errors.get(x.place, {}) for x in self.runs}
            self._write_plan(entries | {k: x for k, x in begun.items() if k not in entries})
        self._untried = list(self.runs)

    def claim(self) -> tuple[Planned, Any] | None:
        """The next run that is neither done nor another worker's, with its lock."""
        with self.place.common:
            for run in list(self._untried):
                if lock := self.place.claim(run.place):
                    self._untried.remove(run)
                    if not self._done(run):
                        return run, lock
                    lock.release()
        return None

    def train(self, run: Planned, monitor: Monitor) -> None:
        path, error = self.folder / run.place, None
        try:
            if (path / CONFIG).exists():
                resume(path, monitor=monitor, total_steps=run.experiment.total_steps)
            else:
                train(run.experiment, out=path, monitor=monitor)
        except StorageError:
            raise
        except (DivergedError, EnvError, InputError) as failure:
            error = str(failure)
        except Exception:  # The user's own algorithm or environment can raise anything.
            error = traceback.format_exc(-3)
        if error:
            warnings.warn(f"{path} failed, and the study goes on. {error}", stacklevel=1)
        with self.place.common:
            entries = read_plan(self.folder)
            self._write_plan(entries | {run.place: _entry(run) | {"error": error}})
        jax.clear_caches()  # Or a long study would keep every run's programs.

    def conclude(self, progress: Callable[[str], None] | None) -> JsonDict:
        """With no `progress`, or while others are at work, it writes no report."""
        with self.place.common:
            entries, page, table = read_plan(self.folder), None, None
            metrics = {run.experiment.eval.metric for run in self.runs}
            metric = min(metrics) if len(metrics) == 1 else "return"
            runs = [self._describe(run, entries.get(run.place, {}), metric) for run in self.runs]
            states = {run["status"] for run in runs}
            if progress and "running" not in states and any(x["score"] is not None for x in runs):
                paths = report(
                    self.folder, self.folder / "report.html", metric=metric, progress=progress
                )
                latex = next(path for path in paths if path.suffix == ".tex")
                page, table = str(paths[0]), str(latex.replace(self.folder / "table.tex"))
        return {"runs": runs, "metric": metric, "report": page, "table": table}

    def _continued(self, run: Planned, known: dict[str, JsonDict], taken: set[str]) -> Planned:
        """A run that has begun keeps its folder, though more methods or tasks may rename it."""
        settings = _entry(run)["settings"]
        if not (self.folder / run.place / CONFIG).exists():
            same = (k for k, x in known.items() if k not in taken and x["settings"] == settings)
            return run._replace(place=next(same, run.place))
        first = known[run.place]["settings"] if run.place in known else settings
        for name in differing([first, settings]):
            longer = name == "total_steps" and int(first[name]) < run.experiment.total_steps
            if not longer and (name in first.keys() & settings.keys() or name.startswith(_FREE)):
                raise InputError(
                    f"{name}: {self.folder / run.place} began with {first.get(name, 'none')}, not "
                    f"{settings.get(name, 'none')}. Give the same settings to go on, move that run "
                    "away, or choose another folder with --out."
                )
        return run

    def _stored(self, run: Planned) -> Run | None:
        path = self.folder / run.place
        try:
            return Run(path) if (path / CONFIG).exists() else None
        except InputError:  # Resuming it will say why.
            return None

    def _done(self, run: Planned) -> bool:
        """A run that has diverged would only do so again."""
        stored = self._stored(run)
        same = stored and stored.experiment.total_steps == run.experiment.total_steps
        return bool(stored and same and stored.status in ("finished", "diverged"))

    def _describe(self, run: Planned, entry: JsonDict, metric: str) -> JsonDict:
        stored, error = self._stored(run), entry.get("error")
        result = stored.result if stored and self._done(run) else None
        error = None if result and not result["failed_seeds"] else error  # It was mended by hand.
        status = "failed" if error else "finished" if result else "unfinished"
        return {
            "method": run.method,
            "task": run.task,
            "path": str(self.folder / run.place),
            "status": status if self.place.is_free(run.place) else "running",
            "score": result and result["metrics"].get(metric, result["return"]),
            "error": error,
        }

    def _write_plan(self, entries: dict[str, JsonDict]) -> None:
        write(self.folder / PLAN, json.dumps({"runs": entries}, indent=1) + "\n")


def _entry(run: Planned) -> JsonDict:
    settings = as_text(run.experiment, ("log.", "shards", "env.host.workers", "env.host.timeout"))
    names = {"method": run.method, "task": run.task, "task_name": run.task_name}
    return names | {"settings": settings}


def _check_task(run: Planned) -> None:
    """Refuse a mistyped task now. One whose own code fails costs only its own runs."""
    try:
        make_task(run.experiment.env)
    except InputError:
        raise
    except Exception:
        return
