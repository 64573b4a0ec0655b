"""The figures of Agarwal et al. (2021), which sum up each method's scores over all tasks."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from covey.analysis import statistics
from covey.analysis.chart import Chart, Line, Subplot, draw, draw_intervals
from covey.analysis.metrics import Comparison
from covey.analysis.plot import X_AXES, align, method_style
from covey.analysis.statistics import Estimate
from covey.analysis.tables import ScoreTable, final_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CURVE_POINTS = 101


class AggregateFigure(NamedTuple):
    """A figure, with the end of its file's name and its text on the page."""

    name: str
    title: str
    caption: str
    figure: "Figure"


def aggregate_figures(
    table: ScoreTable, compared: list[Comparison], methods: Sequence[str]
) -> list[AggregateFigure]:
    """Draw the figures of the table over all tasks, or of a report's only table.

    A method's colour follows from its index in `methods`.
    """
    styles = {
        method: method_style(methods.index(method) if method in methods else len(methods))
        for method, row in table.rows.items()
        if row.scores
    }
    rows = {_label(table, method): table.rows[method] for method in styles}
    intervals = {
        "IQM": {label: row.iqm for label, row in rows.items()},
        "Mean": {label: row.mean for label, row in rows.items()},
    }
    return [
        AggregateFigure(
            "intervals",
            "Interval estimates",
            "The interquartile mean and the mean of all seeds' final scores, with 95% intervals.",
            draw_intervals(
                intervals, dict(zip(rows, styles.values(), strict=True)), table.metric.name
            ),
        ),
        AggregateFigure(
            "profiles",
            "Performance profiles",
            "The share of the seeds whose final score beats each threshold, with 95% bands. A "
            "method whose line is nowhere below another's is at least as good by any measure.",
            draw(profiles_chart(table, styles)),
        ),
        AggregateFigure(
            "efficiency",
            "Sample efficiency",
            "The interquartile mean of all seeds' scores during training, with 95% bands.",
            draw(efficiency_chart(table, compared, styles)),
        ),
    ]


def _label(table: ScoreTable, method: str) -> str:
    """Mark a method that lost seeds, because those that are left flatter it."""
    return f"{method} (some seeds have no score)" if table.rows[method].missing else method


def profiles_chart(table: ScoreTable, styles: dict[str, dict[str, Any]]) -> Chart:
    sign = table.metric.sign
    scores = np.concatenate([task for method in styles for task in table.rows[method].scores])
    margin = 0.05 * (np.ptp(scores) or 1)
    # Each line is vertical at a score, so it needs a point on either side of every score.
    beside = [np.nextafter(scores, -np.inf), np.nextafter(scores, np.inf)]
    thresholds = np.unique(
        np.concatenate([*beside, [scores.min() - margin, scores.max() + margin]])
    )
    lines = {}
    for method, style in styles.items():
        tasks = [sign * task for task in table.rows[method].scores]
        lines[_label(table, method)] = Line(
            style, thresholds, *statistics.performance_profile(tasks, sign * thresholds)
        )
    panel = Subplot("", "share of seeds that beat τ", lines)
    return Chart([panel], f"{table.metric.name}, τ", x_from_zero=False)


def efficiency_chart(
    table: ScoreTable, compared: list[Comparison], styles: dict[str, dict[str, Any]]
) -> Chart:
    """Return each method's IQM during training, for the seeds that have a final score.

    If the tasks were trained for unequal steps, each is stretched to the same length.
    """
    scales: dict[str, Callable] = table.scales or {table.title: np.asarray}
    curves: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {method: [] for method in styles}
    lengths = []
    for comparison in compared:
        if comparison.title not in scales:
            continue
        key = comparison.metric.key
        for method in styles:
            seeds = comparison.methods[method]
            scores = final_scores(seeds, key)
            scored = [seed for seed, score in zip(seeds, scores, strict=True) if np.isfinite(score)]
            steps, values = align(scored, key, "step")
            curves[method].append((steps, scales[comparison.title](values)))
        lengths.append(max(curves[method][-1][0].max(initial=1) for method in styles))

    same_length = max(lengths) <= 1.05 * min(lengths)  # Rollouts round each run's length a little.
    lines = {}
    for method, tasks in curves.items():
        if not same_length:
            tasks = [(steps / n, values) for (steps, values), n in zip(tasks, lengths, strict=True)]
        if all(len(steps) for steps, _ in tasks):
            points, iqm = iqm_curve(tasks)
            lines[_label(table, method)] = Line(styles[method], points, *iqm)
    x_label = X_AXES["steps"].label if same_length else "share of each task's training steps"
    return Chart([Subplot("", f"IQM of the {table.metric.name}", lines)], x_label)


def iqm_curve(
    tasks: Sequence[tuple[Float[np.ndarray, " point"], Float[np.ndarray, "point seed"]]],
) -> tuple[Float[np.ndarray, " point"], Estimate]:
    """Return evenly spaced points in the range that all tasks cover, and the IQM at each."""
    first = max(steps[0] for steps, _ in tasks)
    last = min(steps[-1] for steps, _ in tasks)
    points = np.unique(np.linspace(first, last, _CURVE_POINTS if first <= last else 0))
    at_points = [
        np.array([np.interp(points, steps, seed) for seed in values.T]).T for steps, values in tasks
    ]
    return points, statistics.interquartile_mean(at_points)
