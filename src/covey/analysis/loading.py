"""Finding runs in folders, and what a study calls them."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from covey.analysis.naming import printable
from covey.core.errors import InputError, about_file
from covey.core.settings import JsonDict
from covey.runs.folder import CONFIG, RECORD
from covey.runs.run import Run

Source = Run | str | Path
Sources = Source | Mapping[str, Source] | Iterable[Source | tuple[str, Source]]
"""A run, a folder of runs, or several. One given as `(name, run)`, or under a key, has its method
called that."""

PLAN = "study.json"


class Found(NamedTuple):
    """A run, with any `name` that it was given, and any that its study has for its parts."""

    run: Run
    name: str
    method: str
    task: str


class Absent(NamedTuple):
    """A run that a study planned, and that has no folder to open."""

    task: str
    method: str
    status: str


def named_sources(sources: Sources) -> list[tuple[Any, Source]]:
    """Pair each source with the name that it was given, or with None."""
    given: Any = sources.items() if isinstance(sources, Mapping) else sources
    given = [given] if isinstance(given, Source) else given
    named = [source if isinstance(source, tuple) else (None, source) for source in given]
    if not named:
        raise InputError("Name at least one run folder.")
    return named


def absent_runs(sources: Sources, opened: Iterable[Run]) -> list[Absent]:
    """Return what the studies among `sources` planned, other than the runs that were `opened`."""
    paths = {run.path.resolve() for run in opened}
    absent = []
    for name, source in named_sources(sources):
        for path, planned in _planned_in(source).items():
            if path.resolve() in paths:
                continue
            if (path / CONFIG).exists():
                status = "unreadable"
            else:
                status = "failed" if planned.get("error") else "not begun"
            task = printable(planned.get("task_name") or planned.get("task", ""))
            absent.append(Absent(task, printable(str(name or planned["method"])), status))
    return absent


def find_runs(sources: Sources, trust: bool = False) -> list[Found]:
    plans: dict[Path, JsonDict] = {}
    found = []
    for name, source in named_sources(sources):
        for path in _runs_in(source):
            try:
                run = Run(path, trust=trust)
                planned = _planned(run.path, plans)
            except InputError as error:
                if path is source:
                    raise
                warnings.warn(f"{path} is left out. {error}", stacklevel=1)
                continue
            names = (printable(planned.get(key, "")) for key in ("method", "task_name"))
            found.append(Found(run, "" if name is None else printable(str(name)), *names))
    if not found:
        raise InputError("None of these runs can be opened.")
    return found


def read_plan(folder: Path) -> dict[str, JsonDict]:
    """A study's runs, by their paths within its folder. Any other folder has none."""
    with about_file(path := folder / PLAN):
        content = path.read_bytes() if path.is_file() else b"{}"
    try:
        return dict(json.loads(content).get("runs", {}))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or move it away.") from error


def _runs_in(source: Source) -> list[Source]:
    """Itself, if it holds no other: opening it then says what is wrong."""
    folder = Path(source).expanduser()
    if isinstance(source, Run):
        return [source]
    for path, planned in _planned_in(source).items():
        if not (path / CONFIG).exists():
            why = planned.get("error") or "It has not begun."
            warnings.warn(
                f"No run of {planned['method']} on {planned['task']}. {why}", stacklevel=1
            )
            if path == folder:
                return []
    if not os.path.isdir(folder) or os.path.isfile(folder / RECORD):
        return [source]
    return [*_walk(folder, {folder.resolve()})] or [source]


def _planned_in(source: Source) -> dict[Path, JsonDict]:
    """Return a study's plans for its runs, by their folders. `source` is the study or one run."""
    folder = Path(source).expanduser()
    if planned := _planned(folder, {}):
        return {folder: planned}
    return {folder / place: planned for place, planned in read_plan(folder).items()}


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, once. A run that has not yet written its settings is passed over."""
    if (folder / RECORD).is_file():
        yield from [folder] * (folder / CONFIG).is_file()
        return
    with about_file(folder):
        inner = [x for x in folder.iterdir() if x.is_dir() and not x.name.startswith(".")]
    inner.sort(key=lambda path: re.sub(r"(?<![.\d])\d+", lambda x: x[0].zfill(20), path.name))
    order = {Path(place): number for number, place in enumerate(read_plan(folder))}
    found: list[Path] = []
    for path in inner:
        if path.resolve() not in seen:
            seen.add(path.resolve())
            found += _walk(path, seen)
    yield from sorted(found, key=lambda path: order.get(path.relative_to(folder), len(order)))


def _planned(path: Path, plans: dict[Path, JsonDict]) -> JsonDict:
    """A study's run is in TASK/METHOD."""
    path = path.resolve()
    if (folder := path.parent.parent) not in plans:
        plans[folder] = read_plan(folder)
    return plans[folder].get(f"{path.parent.name}/{path.name}", {})
