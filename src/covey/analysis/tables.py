"""A report's tables: each method's final scores on each task, and normalised over all tasks."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from covey.analysis import statistics
from covey.analysis.loading import MissingRun
from covey.analysis.metrics import Comparison, Metric
from covey.analysis.provenance import earlier_totals
from covey.analysis.seeds import SeedLog
from covey.analysis.statistics import Estimate, SeedScores
from covey.runs.migrations.experiments import mean_over_seeds

OVERALL = "all tasks, normalised"

_CLEAR_LEAD = 3
"""The number of standard errors by which the best seed must beat the baseline for a task's scores
to be normalised. With a smaller lead, the scale would only magnify luck."""

ScoresByMethod = dict[str, SeedScores]
Scale = Callable[[SeedScores], SeedScores]
"""A function that normalises one task's scores."""


class Row(NamedTuple):
    """One method's result.

    Attributes:
        scores: The seeds' scores on each task. The list is empty if no seed has a score.
        missing: Why some seeds have no score, as in "diverged" or "1 of 3 seeds failed".
        resumed: A resume changed `total_steps`, so the schedules were not those of a fresh run.
        parameters: The different numbers of weights that the runs' policies have, in rising order.
    """

    method: str
    scores: list[SeedScores]
    missing: str = ""
    resumed: bool = False
    parameters: tuple[int, ...] = ()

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
    """The rows of one comparison, by method.

    The table over all tasks also has the `scales` of the comparisons that it covers, by title.
    """

    title: str
    task: str
    metric: Metric
    rows: dict[str, Row]
    scales: dict[str, Scale] | None = None

    @property
    def scores(self) -> ScoresByMethod:
        """The scores of each method that has any, in a table of one task."""
        return {method: row.scores[0] for method, row in self.rows.items() if row.scores}

    @property
    def signed_scores(self) -> ScoresByMethod:
        """The scores with their sign chosen so that more is better."""
        return {method: self.metric.sign * scores for method, scores in self.scores.items()}

    @property
    def best(self) -> str | None:
        """The method to print in bold, if there is one.

        A method that lost seeds is never bold, because its surviving seeds flatter it.
        """
        if not self.metric.can_rank or self.task == OVERALL:
            return None
        best = statistics.clear_best(self.signed_scores)
        return None if best is None or self.rows[best].missing else best


# The table of one task


def score_table(comparison: Comparison) -> ScoreTable:
    key = comparison.metric.key
    rows = {method: _row(method, seeds, key) for method, seeds in comparison.methods.items()}
    return ScoreTable(comparison.title, comparison.task, comparison.metric, rows)


def final_scores(seeds: list[SeedLog], key: str) -> SeedScores:
    """Return each seed's final score, with NaN for a seed that has none."""
    return np.array([_final_score(seed, key) for seed in seeds], float)


def with_missing_runs(tables: list[ScoreTable], missing: Sequence[MissingRun]) -> list[ScoreTable]:
    """Return the tables with an empty row for each of a study's runs that left nothing to read."""
    tables = [table._replace(rows=dict(table.rows)) for table in tables]
    for task, method, status in missing:
        # The table of an opposed group has the task "TASK: GROUP".
        task_tables = [
            table for table in tables if table.task == task or table.task.startswith(f"{task}: ")
        ]
        if not task_tables:
            task_tables = [ScoreTable(task, task, Metric("", 0), {})]
            tables += task_tables
        for table in task_tables:
            table.rows.setdefault(method, Row(method, [], status))
    return tables


def _final_score(seed: SeedLog, key: str) -> float:
    """Return the score from the seed's final evaluation, or else the last value in its log."""
    result = seed.run.result
    if result is None or seed.status != "finished":
        return math.nan
    name = key.removeprefix("eval/")
    scores = seed.scores()
    if name in scores:
        return scores[name]
    mean = mean_over_seeds(result, name)
    if seed.run.experiment.seeds == 1 and mean is not None:
        return mean
    _, logged = seed.series(key)
    return logged[-1] if logged.size else math.nan


def _row(method: str, seeds: list[SeedLog], key: str) -> Row:
    scores = final_scores(seeds, key)
    has_score = np.isfinite(scores)
    reasons: Counter[str] = Counter()
    for seed, is_scored in zip(seeds, has_score, strict=True):
        if not is_scored:
            reasons["not scored" if seed.status == "finished" else seed.status] += 1
    resumed = any(earlier_totals(seed.run) for seed in seeds)
    if not has_score.any():
        return Row(method, [], ", ".join(reasons), resumed)
    missing = [f"{count} of {len(seeds)} seeds {reason}" for reason, count in reasons.items()]
    counts = {(seed.run.result or {}).get("parameters") for seed in seeds}
    parameters = tuple(sorted(filter(None, counts)))  # A run of an earlier release has no count.
    return Row(method, [scores[has_score]], ", ".join(missing), resumed, parameters)


# The table over all tasks


def overall_table(compared: list[Comparison], tables: list[ScoreTable]) -> ScoreTable | None:
    """Return each method's normalised scores over the tasks that every method ran.

    Return None if there are fewer than two such tasks.
    """
    ranked = {table.title: table for table in tables if table.metric.can_rank and table.scores}
    if len({table.task for table in ranked.values()}) < 2:
        return None
    methods = {method for table in ranked.values() for method in table.scores}
    shared = {title: table for title, table in ranked.items() if methods <= table.rows.keys()}

    normalised = {}
    for comparison in compared:
        if comparison.title not in shared:
            continue
        if scale := _find_scale(comparison, shared[comparison.title].scores):
            normalised[comparison.title] = scale
    not_shared = [title for title in ranked if title not in shared]
    not_normalised = [title for title in shared if title not in normalised]
    _warn_of_left_out("not every method ran them", not_shared)
    _warn_of_left_out("they have no baseline to normalise by", not_normalised)
    if len(normalised) < 2:
        return None

    tables = [table for table in tables if table.title in normalised]
    all_methods = dict.fromkeys(method for table in tables for method in table.rows)
    rows = {method: _overall_row(method, tables, normalised) for method in all_methods}
    if any(len(set(map(len, row.scores))) > 1 for row in rows.values()):
        warnings.warn("In the overall IQM, tasks with more seeds weigh more.", stacklevel=1)
    return ScoreTable(OVERALL, OVERALL, Metric("normalised score", 1), rows, normalised)


def _warn_of_left_out(reason: str, titles: list[str]) -> None:
    if titles:
        warnings.warn(
            f"The scores over all tasks leave these out, because {reason}: {'; '.join(titles)}.",
            stacklevel=1,
        )


def _overall_row(method: str, tables: list[ScoreTable], scales: dict[str, Scale]) -> Row:
    """Return a method's row over all the tables.

    A method that lacks a score on one task gets no overall score, as the rest would flatter it.
    """
    rows = {table.title: table.rows.get(method, Row(method, [], "not run")) for table in tables}
    missing = [f"{row.missing} on {title}" for title, row in rows.items() if row.missing]
    scores = []
    if all(row.scores for row in rows.values()):
        scores = [scales[title](row.scores[0]) for title, row in rows.items()]
    resumed = any(row.resumed for row in rows.values())
    return Row(method, scores, "; ".join(missing), resumed)


class _Baseline(NamedTuple):
    """The score that is normalised to 0, and its standard error."""

    score: float
    error: float


def _find_scale(comparison: Comparison, methods: ScoresByMethod) -> Scale | None:
    """Return the scale on which random play is 0, and the best final score of any seed is 1.

    Return None if the runs do not show where 0 lies.
    """
    key = comparison.metric.key
    sign = comparison.metric.sign
    seeds = [seed for method_seeds in comparison.methods.values() for seed in method_seeds]
    all_scores = np.concatenate(list(methods.values()))
    best = sign * np.max(sign * all_scores)

    unskilled = _random_play(seeds, key)
    if unskilled is None:
        unskilled = _first_evaluation(seeds, key, trained=False)
        stand_in = "the untrained policies' score" if unskilled else "the first evaluations' score"
        warnings.warn(
            f"Random play has no {comparison.metric.name} on {comparison.title}, so {stand_in} "
            "stands in for it in the normalised scores.",
            stacklevel=1,
        )
    baseline = unskilled or _first_evaluation(seeds, key, trained=True)
    if baseline is None:
        return None

    span = best - baseline.score
    if sign * span > _CLEAR_LEAD * baseline.error:
        return lambda scores: (scores - baseline.score) / span
    if unskilled:  # No seed is clearly better than a policy that has learned nothing.
        return np.zeros_like
    if np.all(all_scores == best):  # Every seed had reached this score by its first evaluation.
        return np.ones_like
    return None


def _random_play(seeds: list[SeedLog], key: str) -> _Baseline | None:
    """Return the score of random play, if any run measured it."""
    measured = [
        (seed.random_scores[key], seed.random_errors[key])
        for seed in seeds
        if key in seed.random_scores
    ]
    if not measured:
        return None
    score, error = np.mean(measured, axis=0)
    return _Baseline(score, error)


def _first_evaluation(seeds: list[SeedLog], key: str, *, trained: bool) -> _Baseline | None:
    """Return the seeds' median score at step 0, or if `trained`, at the first evaluation after it.

    The error is estimated from a median too, so that one seed that has collapsed moves neither.
    """
    first_scores = []
    for seed in seeds:
        steps, values = seed.series(key)
        candidates = values[steps > 0] if trained else values[steps == 0]
        first_scores.extend(candidates[:1])
    if not first_scores:
        return None
    median = np.median(first_scores)
    # A normal distribution's standard deviation is about 1.5 median absolute deviations.
    deviation = 1.5 * np.median(np.abs(np.array(first_scores) - median))
    return _Baseline(median, deviation / np.sqrt(len(first_scores)))
