"""Learning curves: the mean over seeds, in its 95% interval."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.analysis import statistics
from covey.analysis.chart import Chart, Line, Subplot, draw
from covey.analysis.comparison import Seed, by_status, read_seeds
from covey.analysis.loading import Sources
from covey.analysis.metrics import Comparison, Metric, comparisons, method_names
from covey.core.errors import InputError
from covey.core.outputs import PICTURES, encode, output_path, write

_AXES = {"steps": ("step", "environment steps"), "time": ("seconds", "seconds of training")}
_INCHES = (1, 60)
_MOST = 400
"""Points in a line. Against time, every run has points of its own."""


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
    """Draw learning curves to a PNG, PDF or SVG file: a panel for each task and metric.

    Args:
        metric: One or several: metrics of the evaluations, or keys of the log, such as "loss".
            By default, each run's own objective.
        x: "steps" or "time".
        smooth: Average each seed over this many neighbouring points. The ends stay as they are.
        size: The width and the height, in inches.
        title: Above the panels. With one task, it replaces that task's name.
        ylabel: One for each metric.
    """
    path = output_path(out, *PICTURES)
    metrics = [metric] if metric is None or isinstance(metric, str) else list(metric)
    labels = [ylabel] if isinstance(ylabel, str) else list(ylabel)
    if x.lower() not in _AXES:
        raise InputError(f"--x: should be steps or time, not '{x}'.")
    if smooth < 1 or smooth % 1:
        raise InputError(f"--smooth: should be a whole number of points, such as 5, not {smooth}.")
    if size and not (len(size) == 2 and all(_INCHES[0] <= side <= _INCHES[1] for side in size)):
        raise InputError(
            f"--size: should be a width and a height in inches, as in 6x4, not {size}."
        )
    if not metrics or len(labels) not in (0, len(metrics)):
        raise InputError("--metric: name one or more, and give --ylabel for each or for none.")
    seeds = read_seeds(runs)
    by_metric = [drawable(comparisons(seeds, name)) for name in metrics]
    if not all(by_metric):
        raise InputError("These runs have logged no evaluation. Train on, or plot their loss.")
    methods = method_names(comparison for compared in by_metric for comparison in compared)
    panels = []
    for number, compared in enumerate(by_metric):
        for panel in curves(compared, x.lower(), int(smooth), methods).panels:
            panels.append(panel._replace(y_label=labels[number]) if labels else panel)
    if title is not None and len({panel.title for panel in panels}) == 1:
        panels = [panel._replace(title="") for panel in panels]
    chart = Chart(panels, _AXES[x.lower()][1] if xlabel is None else xlabel, title or "", size)
    return write(path, encode(draw(chart), path.suffix))


def drawable(compared: list[Comparison]) -> list[Comparison]:
    """Keep the methods that have logged their metric, with unfinished runs apart from the rest."""
    kept = []
    for comparison in compared:
        key = comparison.metric.key
        methods = {}
        for method, seeds in by_status(comparison.methods).items():
            if any(seed.series(key).size for seed in seeds):
                methods[method] = seeds
            else:
                warnings.warn(f"{method} on {comparison.task} has no {key} to show.", stacklevel=1)
        if methods:
            kept.append(comparison._replace(methods=methods))
    return kept


def curves(
    compared: list[Comparison], x: str = "steps", smooth: int = 1, methods: Sequence[str] = ()
) -> Chart:
    """A method's colour is given by its place among all `methods`."""
    methods = methods or method_names(compared)
    panels = []
    for comparison in compared:
        key = comparison.metric.key
        every = [seed for seeds in comparison.methods.values() for seed in seeds]
        lines = {}
        if len(methods) == 1 and key.startswith("eval/"):
            training = key.replace("eval/", "train/", 1)
            lines["training episodes"] = _line(every, training, x, smooth, color="0.7", lw=1)
        for method, seeds in comparison.methods.items():
            lap, colour = divmod(methods.index(method), 10)
            style = {"color": f"C{colour}", "linestyle": ("-", "-.", ":")[lap % 3]}
            lines[method] = _line(seeds, key, x, smooth, **style)
        lines = {name: line for name, line in lines.items() if len(line.points)}
        random = [seed.random[key] for seed in every if key in seed.random]
        level = float(np.mean(random)) if random else None
        panels.append(
            Subplot(comparison.title, _y_label(comparison.metric, every[0]), lines, level)
        )
    return Chart(panels, _AXES[x][1])


def _y_label(metric: Metric, seed: Seed) -> str:
    if metric.key != "eval/return":
        return metric.name
    is_team = seed.run.spec.agents > 1 and not seed.side
    return "team return" if is_team else "return"


def align(seeds: list[Seed], key: str, against: str) -> tuple[np.ndarray, statistics.SeedScores]:
    """The points in the range that all seeds cover, and each seed's values interpolated there."""
    series = [one for seed in seeds if (one := seed.series(key, against)).size]
    points = np.unique([point for xs, _ in series for point in xs])
    for xs, _ in series:
        points = points[(xs[0] <= points) & (points <= xs[-1])]
    points = points[np.unique(np.linspace(0, len(points) - 1, min(len(points), _MOST)).astype(int))]
    return points, np.array([np.interp(points, *one) for one in series]).T


def smoothed(values: statistics.SeedScores, width: int) -> statistics.SeedScores:
    """A centred mean, which narrows towards the ends so that it neither lags nor moves them."""
    reaches = (min(width // 2, at, len(values) - 1 - at) for at in range(len(values)))
    return np.array([values[at - n : at + n + 1].mean(0) for at, n in enumerate(reaches)])


def _line(seeds: list[Seed], key: str, x: str, smooth: int, **style: Any) -> Line:
    points, values = align(seeds, key, _AXES[x][0])
    return Line(
        style, points, *(statistics.mean(smoothed(values, smooth)) if len(points) else ([],))
    )
