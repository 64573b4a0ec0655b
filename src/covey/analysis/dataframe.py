"""The logs of several runs as one pandas DataFrame."""

import os
from typing import TYPE_CHECKING, Any

from covey.analysis.loading import Sources
from covey.analysis.seeds import SeedLog, seeds_by_task
from covey.runs.run import Run

if TYPE_CHECKING:  # pandas is slow to import.
    import pandas

_FIRST_COLUMNS = ["method", "task", "seed", "step", "run"]


def load_metrics(*runs: Sources, trust: bool = False) -> "pandas.DataFrame":
    """Return a DataFrame with a row for each line of each seed's log.

    Each argument is a run, a folder of runs, a list of those, or `{name: run}`.

    The columns are `method`, `task`, `seed`, `step` and `run`, followed by `seconds` and the keys
    of metrics.jsonl. Step 0 has the untrained policy's scores. If several runs are the same method
    on the same task, each run's seeds are numbered after those of the run before it.
    """
    import pandas

    sources = [source for argument in runs for source in _as_list(argument)]
    rows = []
    for task, methods in seeds_by_task(sources, trust).items():
        for method, seeds in methods.items():
            offsets = _seed_offsets(seeds)
            for seed in seeds:
                number = offsets[seed.run] + seed.number
                labels = {"method": method, "task": task, "seed": number, "run": str(seed.run.path)}
                rows += [row | labels for row in seed.rows]
    frame = pandas.DataFrame(rows)
    other_columns = [name for name in frame.columns if name not in _FIRST_COLUMNS]
    return frame.reindex(columns=_FIRST_COLUMNS + other_columns)


def _seed_offsets(seeds: list[SeedLog]) -> dict[Run, int]:
    """Return, for each run, the number of seeds in the runs before it."""
    offsets = {}
    total = 0
    for run in dict.fromkeys(seed.run for seed in seeds):
        offsets[run] = total
        total += run.experiment.seeds
    return offsets


def _as_list(sources: Any) -> list[Any]:
    if isinstance(sources, str | os.PathLike | Run):
        return [sources]
    if isinstance(sources, dict):
        return list(sources.items())
    return list(sources)
