"""From methods, tasks and a grid to the runs of a study, each with a name and a folder."""

import itertools
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from covey.analysis.naming import CUT, qualified, sets_the_task, task_labels
from covey.config.experiment import Experiment
from covey.config.loading import (
    load_experiment,
    nest,
    parse_overrides,
    preset_names,
    read_tree,
)
from covey.config.registry import name_of
from covey.config.space import MOST_POINTS, grid_points, read_choices
from covey.core.errors import InputError, blamed_on_setting
from covey.core.settings import JsonDict, differences, flatten, overlay
from covey.experiments.queue import RunQueue
from covey.experiments.reuse import Differences
from covey.runs.folder import CONFIG
from covey.runs.run import Run

SEEDS = 3
"""For each run, unless the study or its preset says how many."""
_LONGEST_FOLDER = 80
"""In bytes of UTF-8."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[0-9¹²³])(\..*)?", re.I)
_OWN = {"methods", "tasks", "grid"}


class Planned(NamedTuple):
    """One run. `task_name` is empty unless the user gave one; `place` is its folder."""

    experiment: Experiment
    method: str
    task_name: str
    task: str = ""
    place: str = ""


class _Choice(NamedTuple):
    """A method or a task: the user's name for it, if any, its preset, and its settings."""

    name: str
    preset: Any
    settings: JsonDict


def plan(
    methods: Any, overrides: Sequence[str], tasks: Any, grid: Mapping[str, Any], settings: JsonDict
) -> list[Planned]:
    """Settings apply in this order: a file's, a task's, a method's, the overrides, the grid."""
    file, folder = _read_study(methods)
    chosen = [_method(*x, folder) for x in _listed("methods", file.pop("methods", methods))]
    own_tasks, own_grid = file.pop("tasks", None), file.pop("grid", None) or {}
    places = [_task(*x) for x in _listed("tasks", tasks or own_tasks or [{}])]
    if not isinstance(own_grid, dict):
        raise InputError("grid: should be lines such as `algo.lr: [1e-3, 3e-3]`.")
    points = grid_points({k: read_choices(k, x) for k, x in flatten(own_grid).items()} | dict(grid))
    count = len(chosen) * len(places) * len(points)
    if count > MOST_POINTS:
        raise InputError(
            f"--grid: with these methods and tasks it makes {count:,} runs, and the limit is "
            f"{MOST_POINTS:,}. Give fewer values."
        )
    points = _task_by_task(points)
    common, changes = nest(file), overlay(parse_overrides(overrides), nest(settings))
    runs, varied = [], []
    for task in places:
        for point in points:
            for method in chosen:
                tree = common
                for layer in (task.settings, method.settings, changes, nest(point)):
                    tree = overlay(tree, layer)
                runs.append(Planned(_experiment(method, tree, point), method.name, task.name))
                varied.append((method.preset, point))
    return _placed(_named(runs, varied), "seed" in points[0])


def _read_study(methods: Any) -> tuple[JsonDict, Path]:
    """A single file that has `methods` is a study. Any other holds one method's settings."""
    only = methods[0] if isinstance(methods, list | tuple) and len(methods) == 1 else methods
    if not isinstance(only, str | Path) or str(only).lower() in preset_names():
        return {}, Path()
    path = Path(only).expanduser()
    tree = read_tree(path) if os.path.isfile(path) and path.suffix != ".py" else {}
    tree = {k.lower() if str(k).lower() in _OWN else k: x for k, x in tree.items()}
    if tree.keys() & _OWN and "methods" not in tree:
        raise InputError(f"{path}: a study needs a line such as `methods: [qmix, mappo]`.")
    return (tree, path.parent) if "methods" in tree else ({}, Path())


def _listed(what: str, given: Any) -> list[tuple[str, Any]]:
    if not given:
        raise InputError(f"{what}: name at least one, as in `covey study qmix mappo --out DIR`.")
    if isinstance(given, Mapping):
        return [(str(name), item) for name, item in given.items()]
    return [("", item) for item in (given if isinstance(given, list | tuple) else [given])]


def _method(name: str, given: Any, folder: Path) -> _Choice:
    settings = nest(given) if isinstance(given, Mapping) else {"preset": given}
    if not (preset := settings.pop("preset", None) or name):
        raise InputError(f"methods: {given} needs a `preset`, such as qmix.")
    if isinstance(preset, str | Path) and Path(preset).suffix.lower() in (".yaml", ".yml"):
        preset = folder / os.path.expanduser(preset)
    return _Choice(name, name_of(preset) if isinstance(preset, type) else preset, settings)


def _task(name: str, given: Any) -> _Choice:
    return _Choice(
        name, None, nest(given if isinstance(given, Mapping) else {"env.id": given or name})
    )


def _of_task(point: JsonDict) -> JsonDict:
    return {key: value for key, value in point.items() if sets_the_task(key)}


def _task_by_task(points: list[JsonDict]) -> list[JsonDict]:
    """Reorder the points so that those of one task are together."""
    tasks: dict[str, list[JsonDict]] = {}
    for point in points:
        tasks.setdefault(repr(_of_task(point)), []).append(point)
    return [point for task in tasks.values() for point in task]


def _experiment(method: _Choice, tree: JsonDict, point: JsonDict) -> Experiment:
    with blamed_on_setting(method.name or _titles(method.preset, None)[1]):
        experiment = load_experiment(method.preset, **{str(k): x for k, x in tree.items()})
    usual = experiment.seeds == 1 and "seeds" not in tree and "seed" not in point
    return experiment.model_copy(update={"seeds": SEEDS}) if usual else experiment


def _titles(preset: Any, experiment: Experiment | None) -> tuple[str, str]:
    """A short name for a method, and a longer one for where that would not tell two apart."""
    if isinstance(preset, Path):
        return preset.stem, str(preset)
    whole = preset.algo.name if isinstance(preset, Experiment) else str(preset)
    if whole.lower().startswith("py:"):
        return whole.rpartition(":")[2], whole
    return experiment.algo.name if experiment and "/" in whole else whole.lower(), whole.lower()


def _named(runs: list[Planned], varied: list[tuple[Any, JsonDict]]) -> list[Planned]:
    """Presets of one algorithm for different tasks are one method."""
    tasks = task_labels([run.experiment for run in runs])
    titles = [_titles(preset, x.experiment) for x, (preset, _) in zip(runs, varied, strict=True)]
    bearers = Counter((task, short) for task, (short, _) in {*zip(tasks, titles, strict=True)})
    shared = {short for (_, short), count in bearers.items() if count > 1}
    by_preset, named = _named_by_preset(tasks, [long for _, long in titles]), []
    for run, task, (short, long), (_, point) in zip(runs, tasks, titles, varied, strict=True):
        own = {k: x for k, x in point.items() if not sets_the_task(k) and k != "seed"}
        method = qualified(run.method or (long if short in shared else short), own)
        name = run.task_name and qualified(run.task_name, _of_task(point))
        name = name or by_preset.get(task, "")
        named.append(run._replace(method=method, task_name=name, task=name or task))
    return named


def _named_by_preset(tasks: list[str], presets: list[str]) -> dict[str, str]:
    """A task with too many settings to list takes its presets' name for it, as in qmix/NAME."""
    own = {x: x.partition("/")[2] for x in preset_names() if "/" in x}
    pairs = {(task, own[x]) for task, x in zip(tasks, presets, strict=True) if x in own}
    per_task, per_name = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return {task: x for task, x in pairs if CUT in task and per_task[task] == per_name[x] == 1}


def _placed(runs: list[Planned], by_seed: bool) -> list[Planned]:
    """Give each run its TASK/METHOD. A run that is asked for twice is kept once."""
    methods = [f"{x.method} seed={x.experiment.seed}" if by_seed else x.method for x in runs]
    task_folders = _folder_names([run.task for run in runs])
    method_folders = _folder_names(methods)
    placed: dict[str, Planned] = {}
    for run, method in zip(runs, methods, strict=True):
        place = f"{task_folders[run.task]}/{method_folders[method]}"
        other = placed.setdefault(place, run._replace(place=place))
        for name, _, _ in differences(other.experiment, run.experiment):
            raise InputError(
                f"Two runs that differ in {name} would share the folder {place}. In a study's "
                "file, give their methods or tasks names of their own."
            )
    return list(placed.values())


def _folder_names(names: list[str]) -> dict[str, str]:
    """Return a folder name for each. They differ even on a disk that ignores letter case."""
    folders = {}
    taken = set()
    for name in dict.fromkeys(names):
        folder = _slug(name)
        if folder.upper().casefold() in taken:  # As with QMIX, qmix and QMIX*.
            folder += f"-{_checksum(name)}"
        taken.add(folder.upper().casefold())
        folders[name] = folder
    return folders


def _slug(name: str) -> str:
    """Return a name that any system accepts, that needs no quotes in a shell, and that no file of
    the study's own has."""
    text = re.sub(r"[^\w=.+-]+", "-", unicodedata.normalize("NFC", name)).strip("-.")
    if _WINDOWS_DEVICE.fullmatch(text):
        text = f"_{text}"
    like_a_file = re.search(r"\.[a-z]+$", text, re.I)
    if text and len(text.encode()) <= _LONGEST_FOLDER and not like_a_file:
        return text
    start = text.encode()[: _LONGEST_FOLDER // 2].decode(errors="ignore")
    return f"{start}-{_checksum(name)}".lstrip("-")


def _checksum(name: str) -> str:
    return f"{zlib.crc32(name.encode(errors='surrogatepass')):08x}"


def stored_places(queue: RunQueue) -> list[str]:
    """Return the TASK/METHOD of each run in the study's folder."""
    folders = (path.parent for path in queue.folder.glob(f"[!.]*/*/{CONFIG}"))
    return sorted(folder.relative_to(queue.folder).as_posix() for folder in folders)


def place_runs(queue: RunQueue, runs: list[Planned]) -> list[Planned]:
    """Give each run the folder in which it began, or else one that holds nothing.

    Adding a method or a task can rename the others, so stored runs are recognised by their
    settings. A run that keeps a folder with other settings is then refused by `RunQueue.check`.
    """
    unclaimed = {place: queue.stored(place) for place in stored_places(queue)}
    found: dict[int, str] = {}
    for rule in (_in_its_place, _same_settings, _same_names):
        for number, planned in enumerate(runs):
            if number in found:
                continue
            for place, run in unclaimed.items():
                if rule(queue, planned, place, run):
                    found[number] = place
                    del unclaimed[place]
                    break

    taken = {place.casefold() for place in (*found.values(), *unclaimed)}
    placed = []
    for number, planned in enumerate(runs):
        place = found.get(number) or _unused(planned.place, taken)
        taken.add(place.casefold())
        placed.append(planned._replace(place=place))
    return placed


def _in_its_place(queue: RunQueue, planned: Planned, place: str, run: Run | None) -> bool:
    if place != planned.place:
        return False
    differences = _differences(queue, planned, run)
    return differences is not None and differences.keys() <= {"total_steps"}


def _same_settings(queue: RunQueue, planned: Planned, place: str, run: Run | None) -> bool:
    return _differences(queue, planned, run) == {}


def _same_names(queue: RunQueue, planned: Planned, place: str, run: Run | None) -> bool:
    """It has the planned folder, or is the same method on the same task under an earlier name."""
    if place.casefold() == planned.place.casefold():
        return True
    if PurePosixPath(place).name != PurePosixPath(planned.place).name:
        return False
    differences = _differences(queue, planned, run)
    return differences is not None and not any(map(sets_the_task, differences))


def _differences(queue: RunQueue, planned: Planned, run: Run | None) -> Differences | None:
    """Return None for a run that is damaged or on another environment."""
    if run is None or run.experiment.env.id != planned.experiment.env.id:
        return None
    return queue.comparer.differences(run, planned.experiment)


def _unused(place: str, taken: set[str]) -> str:
    numbered = (f"{place}-{number}" for number in itertools.count(2))
    return next(x for x in itertools.chain([place], numbered) if x.casefold() not in taken)
