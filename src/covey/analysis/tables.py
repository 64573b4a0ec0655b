"""The rows of a report's table: each method's final scores on each task, and over all tasks."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.analysis import statistics
from covey.analysis.comparison import Seed
from covey.analysis.loading import Absent
from covey.analysis.metrics import Comparison, Metric
from covey.analysis.provenance import earlier_totals
from covey.analysis.statistics import Estimate, SeedScores

OVERALL = "all tasks, normalised"


class Row(NamedTuple):
    """One method's result.

    Attributes:
        scores: For each task, the scores of the seeds that have one. It is empty if none has.
        missing: What became of the other seeds, as in "diverged" or "1 of 3 seeds failed".
        resumed: A resume changed `total_steps`, so its schedules were not those of a fresh run.
    """

    method: str
    scores: list[SeedScores]
    missing: str = ""
    resumed: bool = False

    @property
    def mean(self) -> Estimate:
        return statistics.mean(*self.scores) if self.scores else Estimate(None)

    @property
    def iqm(self) -> Estimate:
        return statistics.interquartile_mean(self.scores) if self.scores else Estimate(None)

    @property
    def remark(self) -> str:
        remarks = [self.missing] if self.missing else []
        if self.resumed:
            remarks.append("resumed with another total_steps")
        return "; ".join(remarks)


class ScoreTable(NamedTuple):
    """The rows of one comparison, by method."""

    title: str
    task: str
    metric: Metric
    rows: dict[str, Row]

    @property
    def scores(self) -> dict[str, SeedScores]:
        return {method: row.scores[0] for method, row in self.rows.items() if row.scores}

    @property
    def best(self) -> str | None:
        """The method to print in bold. The seeds that are left after a failure flatter theirs."""
        if not self.metric.ranks or self.task == OVERALL:
            return None
        best = statistics.clear_best({k: self.metric.sign * x for k, x in self.scores.items()})
        return None if best is None or self.rows[best].missing else best


def score(seed: Seed, key: str) -> float:
    """Return a seed's final score, or NaN if it has none.

    An older run's result has only the mean over seeds of some metrics. If it has several seeds,
    each one's last periodic evaluation stands in.
    """
    result = seed.run.result
    if result is None or seed.status != "finished":
        return math.nan
    name = key.removeprefix("eval/")
    scores = seed.scores()
    if name in scores:
        return scores[name]
    means = {"episode_length": result.get("episode_length")} | result.get("metrics", {})
    if seed.run.experiment.seeds == 1 and means.get(name) is not None:
        return means[name]
    logged = seed.series(key)[1]
    return logged[-1] if logged.size else math.nan


def scores(seeds: list[Seed], key: str) -> SeedScores:
    return np.array([score(seed, key) for seed in seeds], float)


def table_of(comparison: Comparison) -> ScoreTable:
    key = comparison.metric.key
    rows = {method: _row(method, seeds, key) for method, seeds in comparison.methods.items()}
    return ScoreTable(comparison.title, comparison.task, comparison.metric, rows)


def with_absent(tables: list[ScoreTable], absent: Sequence[Absent]) -> list[ScoreTable]:
    """Add a row for each run that a study planned and that left nothing to read."""
    tables = [table._replace(rows=dict(table.rows)) for table in tables]
    for task, method, status in absent:
        own = [x for x in tables if x.task == task or x.task.startswith(f"{task}: ")]
        if not own:
            own = [ScoreTable(task, task, Metric("", 0), {})]
            tables += own
        for table in own:
            table.rows.setdefault(method, Row(method, [], status))
    return tables


def overall(tables: list[ScoreTable], normalised: dict[str, dict[str, SeedScores]]) -> ScoreTable:
    """Return each method's row over the tasks that have `normalised` scores, by their titles.

    A method with no score on one of them has none here, since the rest would flatter it.
    """
    tables = [table for table in tables if table.title in normalised]
    rows = {}
    for method in dict.fromkeys(method for table in tables for method in table.rows):
        own = {table.title: table.rows.get(method, Row(method, [], "not run")) for table in tables}
        missing = [f"{row.missing} on {title}" for title, row in own.items() if row.missing]
        complete = all(row.scores for row in own.values())
        strata = [normalised[title][method] for title in own] if complete else []
        resumed = any(row.resumed for row in own.values())
        rows[method] = Row(method, strata, "; ".join(missing), resumed)
    return ScoreTable(OVERALL, OVERALL, Metric("normalised score", 1), rows)


def _row(method: str, seeds: list[Seed], key: str) -> Row:
    finals = scores(seeds, key)
    found = np.isfinite(finals)
    reasons = Counter(
        "not scored" if seed.status == "finished" else seed.status
        for seed, has_score in zip(seeds, found, strict=True)
        if not has_score
    )
    resumed = any(earlier_totals(seed.run) for seed in seeds)
    if not found.any():
        return Row(method, [], ", ".join(reasons), resumed)
    missing = (f"{count} of {len(seeds)} seeds {reason}" for reason, count in reasons.items())
    return Row(method, [finals[found]], ", ".join(missing), resumed)
