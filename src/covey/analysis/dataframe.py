"""Runs' logs as one table, for analysis of your own."""

import os
from typing import TYPE_CHECKING, Any

from covey.analysis.comparison import compare
from covey.analysis.loading import Sources
from covey.runs.run import Run

if TYPE_CHECKING:  # It is slow to import.
    import pandas


def load_metrics(*runs: Sources, trust: bool = False) -> "pandas.DataFrame":
    """A row for each line of each seed's log, from runs or folders of them, or `{name: run}`.

    The columns are `method`, `task`, `seed`, `step` and `run`; then `seconds` and the keys of
    metrics.jsonl. Step 0 has the untrained policy's scores. Where several runs are one method on
    one task, `seed` counts on through them.
    """
    import pandas

    several: Any = [x for each in runs for x in _each(each)]
    rows = []
    for task, methods in compare(several, trust).items():
        for method, seeds in methods.items():
            firsts: dict[Any, int] = {}
            for seed in seeds:
                first = firsts.setdefault(seed.run, sum(run.experiment.seeds for run in firsts))
                own = {"method": method, "task": task, "seed": first + seed.number}
                own |= {"run": str(seed.run.path)}
                rows += [row | own for row in seed.rows]
    frame, first_columns = pandas.DataFrame(rows), ["method", "task", "seed", "step", "run"]
    return frame.reindex(columns=[*dict.fromkeys([*first_columns, *frame.columns])])


def _each(runs: Any) -> Any:
    if isinstance(runs, str | os.PathLike | Run):
        return [runs]
    return runs.items() if isinstance(runs, dict) else runs
