"""Learning curves: the mean over seeds, in a bootstrap band."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.errors import InputError
from covey.studies import statistics
from covey.studies.chart import Chart, Line, Subplot, draw
from covey.studies.comparison import Seed, Tasks, compare, find_metric, method_names, with_metric
from covey.studies.finding import Sources
from covey.studies.outputs import PICTURES, encode, output_path, write

_AXES = {"steps": ("step", "environment steps"), "time": ("seconds", "seconds of training")}
_TITLES = {"eval/return": "team return of an episode"}
_INCHES = (1, 60)
_MOST = 400
"""Points in a line. Against time, every run has points of its own."""


def plot(
    runs: Sources,
    out: str | Path = "curves.png",
    *,
    metric: str | Sequence[str] = "return",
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
        x: "steps" or "time".
        smooth: Average each seed over this many neighbouring points. The ends stay as they are.
        size: The width and the height, in inches.
        title: Above the panels. With one task, it replaces that task's name.
        ylabel: One for each metric.
    """
    path = output_path(out, *PICTURES)
    metrics, labels = ([x] if isinstance(x, str) else list(x) for x in (metric, ylabel))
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
    tasks = compare(runs)
    panels = []
    for number, name in enumerate(metrics):
        drawn = with_metric(tasks, key := find_metric(tasks, name))
        for panel in curves(drawn, key, x.lower(), int(smooth), method_names(tasks)).panels:
            panels.append(panel._replace(y_label=labels[number]) if labels else panel)
    if title is not None and len(tasks) == 1:
        panels = [panel._replace(title="") for panel in panels]
    chart = Chart(panels, _AXES[x.lower()][1] if xlabel is None else xlabel, title or "", size)
    return write(path, encode(draw(chart), path.suffix))


def curves(
    tasks: Tasks, key: str, x: str = "steps", smooth: int = 1, methods: Sequence[str] = ()
) -> Chart:
    """A method's colour is given by its place among all `methods`."""
    methods, panels = methods or method_names(tasks), []
    for task, pools in tasks.items():
        lines, every = {}, [seed for seeds in pools.values() for seed in seeds]
        if len(methods) == 1 and key.startswith("eval/"):
            training = key.replace("eval/", "train/", 1)
            lines["training episodes"] = _line(every, training, x, smooth, color="0.7", lw=1)
        for method, seeds in pools.items():
            lap, colour = divmod(methods.index(method), 10)
            style = {"color": f"C{colour}", "linestyle": ("-", "-.", ":")[lap % 3]}
            lines[method] = _line(seeds, key, x, smooth, **style)
        random = [seed.random[key] for seed in every if key in seed.random]
        label = _TITLES.get(key, key).removeprefix("team " * bool(every[0].side))
        lines = {name: line for name, line in lines.items() if len(line.points)}
        panels.append(Subplot(task, label, lines, float(np.mean(random)) if random else None))
    return Chart(panels, _AXES[x][1])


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
