"""Learning curves: the mean over seeds, with its 95% interval as a band."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from covey.analysis import statistics
from covey.analysis.chart import Chart, Line, Subplot, draw
from covey.analysis.loading import Sources
from covey.analysis.metrics import NO_EVALUATION, Comparison, Metric, comparisons, method_names
from covey.analysis.seeds import SeedLog, read_seeds, split_by_status
from covey.core.errors import InputError
from covey.core.outputs import PICTURES, encode, output_path, write


class XAxis(NamedTuple):
    """What curves are plotted against: a key of the log, and its label."""

    key: str
    label: str


X_AXES = {
    "steps": XAxis("step", "environment steps"),
    "time": XAxis("seconds", "seconds of training"),
}
_MAX_INCHES = 60
_MAX_POINTS = 400
"""The most points in one line. Against time, every run adds different points."""
_COLOURS = 10
"""The number of colours in Matplotlib's cycle. Further methods reuse them with other dashes."""
_DASHES = ("-", "-.", ":")
_TRAINING_STYLE = {"color": "0.7", "lw": 1}


def plot(
    runs: Sources,
    out: str | Path = "curves.png",
    *,
    metric: str | Sequence[str] | None = None,
    x: str = "steps",
    smooth: int = 1,
    size: tuple[float, float] | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | Sequence[str] = (),
) -> Path:
    """Draw learning curves to a PNG, PDF or SVG file, with a panel for each task and metric.

    Args:
        metric: One or more evaluation metrics, or other keys of the log, such as "loss". By
            default, each run's objective is drawn.
        x: "steps" or "time".
        smooth: Average each seed over this many neighbouring points. The ends stay as they are.
        size: The width and the height, in inches.
        title: The text above the panels. If there is only one task, it replaces the task's name.
        ylabel: A label for each metric.
    """
    path = output_path(out, *PICTURES)
    metrics = [metric] if metric is None or isinstance(metric, str) else list(metric)
    y_labels = [ylabel] if isinstance(ylabel, str) else list(ylabel)
    x_axis = x.lower()
    if x_axis not in X_AXES:
        raise InputError(f"--x: should be steps or time, not '{x}'.")
    if smooth < 1 or smooth % 1 != 0:
        raise InputError(f"--smooth: should be a whole number of points, such as 5, not {smooth}.")
    if size and not (len(size) == 2 and all(1 <= inches <= _MAX_INCHES for inches in size)):
        raise InputError(
            f"--size: should be a width and a height in inches, as in 6x4, not {size}."
        )
    if not metrics or len(y_labels) not in (0, len(metrics)):
        raise InputError("--metric: name one or more, and give --ylabel for each or for none.")

    seeds = read_seeds(runs)
    by_metric = [drawable(comparisons(seeds, name)) for name in metrics]
    if not all(by_metric):
        raise InputError(NO_EVALUATION)
    methods = method_names(comparison for compared in by_metric for comparison in compared)
    panels = []
    for number, compared in enumerate(by_metric):
        for panel in curves_chart(compared, x_axis, int(smooth), methods).panels:
            panels.append(panel._replace(y_label=y_labels[number]) if y_labels else panel)
    if title is not None and len({panel.title for panel in panels}) == 1:
        panels = [panel._replace(title="") for panel in panels]

    x_label = X_AXES[x_axis].label if xlabel is None else xlabel
    chart = Chart(panels, x_label, title or "", size)
    return write(path, encode(draw(chart), path.suffix))


def drawable(compared: list[Comparison]) -> list[Comparison]:
    """Keep the methods that have logged their metric, and give unfinished runs separate lines."""
    kept = []
    for comparison in compared:
        key = comparison.metric.key
        methods = {}
        for method, seeds in split_by_status(comparison.methods).items():
            if any(seed.series(key).size for seed in seeds):
                methods[method] = seeds
            else:
                warnings.warn(f"{method} on {comparison.task} has no {key} to show.", stacklevel=1)
        if methods:
            kept.append(comparison._replace(methods=methods))
    return kept


def curves_chart(
    compared: list[Comparison], x_axis: str = "steps", smooth: int = 1, methods: Sequence[str] = ()
) -> Chart:
    """Return a chart with a panel for each comparison.

    A method's colour follows from its index in `methods`, so it can be the same in several charts.
    A chart of only one method also shows the scores of its training episodes.
    """
    methods = methods or method_names(compared)
    axis = X_AXES[x_axis]
    panels = []
    for comparison in compared:
        key = comparison.metric.key
        all_seeds = [seed for seeds in comparison.methods.values() for seed in seeds]
        lines = {}
        if len(methods) == 1 and key.startswith("eval/"):
            train_key = key.replace("eval/", "train/", 1)
            lines["training episodes"] = _line(all_seeds, train_key, axis, smooth, _TRAINING_STYLE)
        for method, seeds in comparison.methods.items():
            lines[method] = _line(seeds, key, axis, smooth, method_style(methods.index(method)))
        lines = {name: line for name, line in lines.items() if len(line.points) > 0}

        random_scores = [seed.random_scores[key] for seed in all_seeds if key in seed.random_scores]
        random_score = float(np.mean(random_scores)) if random_scores else None
        y_label = _y_label(comparison.metric, all_seeds[0])
        panels.append(Subplot(comparison.title, y_label, lines, random_score))
    return Chart(panels, axis.label)


def align(
    seeds: list[SeedLog], key: str, against: str
) -> tuple[Float[np.ndarray, " point"], Float[np.ndarray, "point seed"]]:
    """Return the points in the range that all seeds cover, and each seed's values at them.

    A seed's value is interpolated at any point where the seed logged nothing.
    """
    series = [seed.series(key, against) for seed in seeds]
    series = [curve for curve in series if curve.size]
    points = np.unique([point for xs, _ in series for point in xs])
    for xs, _ in series:
        points = points[(xs[0] <= points) & (points <= xs[-1])]
    evenly_spaced = np.linspace(0, len(points) - 1, min(len(points), _MAX_POINTS))
    points = points[np.unique(evenly_spaced.astype(int))]
    return points, np.array([np.interp(points, xs, ys) for xs, ys in series]).T


def smoothed(
    values: Float[np.ndarray, "point seed"], width: int
) -> Float[np.ndarray, "point seed"]:
    """Return a centred moving average. Its window narrows towards the ends, which do not move."""
    last = len(values) - 1
    means = []
    for index in range(len(values)):
        radius = min(width // 2, index, last - index)
        means.append(values[index - radius : index + radius + 1].mean(0))
    return np.array(means)


def _line(seeds: list[SeedLog], key: str, axis: XAxis, smooth: int, style: dict[str, Any]) -> Line:
    points, values = align(seeds, key, axis.key)
    if len(points) == 0:
        return Line(style, points, [])
    mean = statistics.mean(smoothed(values, smooth))
    return Line(style, points, mean.value, mean.low, mean.high)


def method_style(method_index: int) -> dict[str, Any]:
    cycle, colour = divmod(method_index, _COLOURS)
    return {"color": f"C{colour}", "linestyle": _DASHES[cycle % len(_DASHES)]}


def _y_label(metric: Metric, seed: SeedLog) -> str:
    if metric.key != "eval/return":
        return metric.name
    is_team = seed.run.spec.agents > 1 and not seed.group
    return "team return" if is_team else "return"
