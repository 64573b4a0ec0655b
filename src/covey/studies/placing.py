"""Finding the runs that a study has already begun, whatever their folders are called now."""

import itertools
from pathlib import PurePosixPath

from covey.runs.folder import CONFIG
from covey.runs.run import Run
from covey.studies.naming import sets_the_task
from covey.studies.plan import Planned
from covey.studies.reuse import Differences
from covey.studies.run_queue import RunQueue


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
