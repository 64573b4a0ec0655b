"""Finding runs in folders, and what a study calls them."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
    """A run, with any names that were given to its method and to its task."""

    run: Run
    method: str
    task: str


def find_runs(sources: Sources, trust: bool = False) -> list[Found]:
    given: Any = sources.items() if isinstance(sources, Mapping) else sources
    given = [given] if isinstance(given, Source) else given
    named = [source if isinstance(source, tuple) else (None, source) for source in given]
    if not named:
        raise InputError("Name at least one run folder.")
    plans: dict[Path, JsonDict] = {}
    found = []
    for name, source in named:
        for path in _runs_in(source):
            planned = _planned(run := Run(path, trust=trust), plans)
            method = planned.get("method", "") if name in (None, "") else str(name)
            found.append(Found(run, method, planned.get("task_name", "")))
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
    if isinstance(source, Run) or not os.path.isdir(folder):
        return [source]
    for place, planned in read_plan(folder).items():
        if not (folder / place / CONFIG).exists():
            why = planned.get("error") or "It has not begun."
            warnings.warn(
                f"No run of {planned['method']} on {planned['task']}. {why}", stacklevel=1
            )
    return [*_walk(folder, {folder.resolve()})] or [source]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, once. A run that has not yet written its settings is passed over."""
    if (folder / RECORD).is_file():
        yield from [folder] * (folder / CONFIG).is_file()
        return
    with about_file(folder):
        inner = sorted(x for x in folder.iterdir() if x.is_dir() and not x.name.startswith("."))
    order = {Path(place): number for number, place in enumerate(read_plan(folder))}
    found: list[Path] = []
    for path in inner:
        if path.resolve() not in seen:
            seen.add(path.resolve())
            found += _walk(path, seen)
    yield from sorted(found, key=lambda path: order.get(path.relative_to(folder), len(order)))


def _planned(run: Run, plans: dict[Path, JsonDict]) -> JsonDict:
    """A study's run is in TASK/METHOD."""
    path = run.path.resolve()
    if (folder := path.parent.parent) not in plans:
        plans[folder] = read_plan(folder)
    return plans[folder].get(f"{path.parent.name}/{path.name}", {})
