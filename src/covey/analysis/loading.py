"""Finding runs in folders, with the names that their studies gave them."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from covey.analysis.naming import printable
from covey.core.errors import InputError, reporting_file_errors
from covey.core.settings import JsonDict
from covey.runs.folder import CONFIG, RECORD
from covey.runs.run import Run

Source = Run | str | Path
Sources = Source | Mapping[str, Source] | Iterable[Source | tuple[str, Source]]
"""A run, a folder of runs, or several of either. A source that is given as `(name, run)`, or under
a key, has that name as the name of its method."""

STUDY_FILE = "study.json"
"""The file in which a study lists its runs, with their names and their latest errors."""


class OpenedRun(NamedTuple):
    """A run and the names that were chosen for it. A name is empty if nobody chose it.

    Attributes:
        given_name: The name that the caller gave to the run's method.
        study_method: The name of the method in the run's study.
        study_task: The name of the task in the run's study.
    """

    run: Run
    given_name: str
    study_method: str
    study_task: str


class MissingRun(NamedTuple):
    """A run that a study lists, but that cannot be opened."""

    task: str
    method: str
    status: str


def named_sources(sources: Sources) -> list[tuple[Any, Source]]:
    """Pair each source with the name that it was given, or with None."""
    items: Any = sources
    if isinstance(sources, Mapping):
        items = sources.items()
    elif isinstance(sources, Source):
        items = [sources]
    named = [item if isinstance(item, tuple) else (None, item) for item in items]
    if not named:
        raise InputError("Name at least one run folder.")
    return named


def find_runs(sources: Sources, trust: bool = False) -> list[OpenedRun]:
    """Open every run in the sources.

    A run that cannot be opened is an error if the caller named it. If it was only found inside a
    folder, it is left out with a warning.
    """
    studies: dict[Path, JsonDict] = {}
    opened = []
    for name, source in named_sources(sources):
        given_name = "" if name is None else printable(str(name))
        for path in _runs_in(source):
            try:
                run = Run(path, trust=trust)
                listing = _study_listing(run.path, studies)
            except InputError as error:
                if path is source:
                    raise
                warnings.warn(f"{path} is left out. {error}", stacklevel=1)
                continue
            method = printable(listing.get("method", ""))
            task = printable(listing.get("task_name", ""))
            opened.append(OpenedRun(run, given_name, method, task))
    if not opened:
        raise InputError("None of these runs can be opened.")
    return opened


def missing_runs(sources: Sources, opened: Iterable[Run]) -> list[MissingRun]:
    """Return the runs that the studies among `sources` list, other than the `opened` ones."""
    opened_paths = {run.path.resolve() for run in opened}
    missing = []
    for name, source in named_sources(sources):
        for path, listing in _listed_runs(source).items():
            if path.resolve() in opened_paths:
                continue
            if (path / CONFIG).exists():
                status = "unreadable"
            elif listing.get("error"):
                status = "failed"
            else:
                status = "not begun"
            task = printable(listing.get("task_name") or listing.get("task", ""))
            method = printable(str(name or listing["method"]))
            missing.append(MissingRun(task, method, status))
    return missing


def read_study_file(folder: Path) -> dict[str, JsonDict]:
    """Return a study's listing of each run, by subfolder. Any other folder lists no runs."""
    path = folder / STUDY_FILE
    with reporting_file_errors(path):
        if not path.is_file():
            return {}
        content = path.read_bytes()
    try:
        return dict(json.loads(content).get("runs", {}))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or move it away.") from error


def _runs_in(source: Source) -> list[Source]:
    """Return the run folders in a source, and warn of a study's runs that have no folder.

    A source that holds no run is returned as it is, so that opening it says what is wrong.
    """
    if isinstance(source, Run):
        return [source]
    folder = Path(source).expanduser()
    for path, listing in _listed_runs(source).items():
        if not (path / CONFIG).exists():
            reason = listing.get("error") or "It has not begun."
            warnings.warn(
                f"No run of {listing['method']} on {listing['task']}. {reason}", stacklevel=1
            )
            if path == folder:
                return []
    if not os.path.isdir(folder) or os.path.isfile(folder / RECORD):
        return [source]
    runs: list[Source] = list(_search_folder(folder, visited={folder.resolve()}))
    return runs or [source]


def _search_folder(folder: Path, visited: set[Path]) -> list[Path]:
    """Return the run folders at any depth, in their study's order or else by name.

    Each link is followed only once. A run that has not yet written its settings is skipped.
    """
    if (folder / RECORD).is_file():
        return [folder] if (folder / CONFIG).is_file() else []
    with reporting_file_errors(folder):
        children = [path for path in folder.iterdir() if path.is_dir()]
    study_order = {Path(subfolder): i for i, subfolder in enumerate(read_study_file(folder))}

    runs = []
    for child in sorted(children, key=_natural_order):
        if not child.name.startswith(".") and child.resolve() not in visited:
            visited.add(child.resolve())
            runs += _search_folder(child, visited)
    last = len(study_order)
    return sorted(runs, key=lambda path: study_order.get(path.relative_to(folder), last))


def _natural_order(path: Path) -> str:
    """Return a sort key that puts trial-2 before trial-10, by padding whole numbers with zeros."""
    return re.sub(r"(?<![.\d])\d+", lambda digits: digits[0].zfill(20), path.name)


def _listed_runs(source: Source) -> dict[Path, JsonDict]:
    """Return a study's listings by run folder. `source` is the study, or one of its runs."""
    folder = Path(source).expanduser()
    if listing := _study_listing(folder, {}):
        return {folder: listing}
    return {folder / subfolder: listing for subfolder, listing in read_study_file(folder).items()}


def _study_listing(run_path: Path, studies: dict[Path, JsonDict]) -> JsonDict:
    """Return what its study lists of the run at STUDY/TASK/METHOD. `studies` caches the files."""
    run_path = run_path.resolve()
    study_folder = run_path.parent.parent
    if study_folder not in studies:
        studies[study_folder] = read_study_file(study_folder)
    return studies[study_folder].get(f"{run_path.parent.name}/{run_path.name}", {})
