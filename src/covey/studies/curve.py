"""Learning curves: the mean over seeds, in a bootstrap band."""

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.core.errors import InputError
from covey.studies import statistics
from covey.studies.comparison import (
    Seed,
    Sources,
    Tasks,
    compare,
    find_metric,
    method_names,
    with_metric,
)
from covey.studies.outputs import PICTURES, encode, output_path, write

if TYPE_CHECKING:  # Matplotlib is slow to import, and not needed to start training.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_AXES = {"steps": ("step", "environment steps"), "time": ("seconds", "seconds of training")}
_TITLES = {"eval/return": "team return of an episode"}


def plot(
    runs: Sources, out: str | Path = "curves.png", *, metric: str = "return", x: str = "steps"
) -> Path:
    """Draw learning curves to a PNG, PDF or SVG file: a panel for each task, a line per method.

    Args:
        metric: A metric of the evaluations, or any key of metrics.jsonl, such as "loss".
        x: "steps" or "time".
    """
    path = output_path(out, *PICTURES)
    if x.lower() not in _AXES:
        raise InputError(f"--x: should be steps or time, not '{x}'.")
    tasks = compare(runs)
    key = find_metric(tasks, metric)
    return write(path, encode(curves(with_metric(tasks, key), key, x.lower()), path.suffix))


def curves(tasks: Tasks, key: str, x: str = "steps") -> "Figure":
    from matplotlib.figure import Figure

    methods = method_names(tasks)
    columns, rows = min(len(tasks), 3), math.ceil(len(tasks) / 3)
    size = (3 + 3.5 * columns, 3.4 * rows + 0.25 * len(methods))
    figure, lines = Figure(figsize=size, layout="constrained"), {}
    for place, (task, pools) in enumerate(tasks.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for method, seeds in pools.items():
            if len(methods) == 1 and key.startswith("eval/"):
                training = key.replace("eval/", "train/", 1)
                lines["training episodes"] = _draw(axes, seeds, training, x, color="0.7", lw=1)
            lap, colour = divmod(methods.index(method), 10)
            style = {"color": f"C{colour}", "linestyle": ("-", "--", ":")[lap % 3]}
            lines[method] = _draw(axes, seeds, key, x, **style)
        axes.set_title(textwrap.fill(task, 44), parse_math=False, fontweight="bold", size="medium")
        axes.set_ylabel(_TITLES.get(key, key), parse_math=False)
        axes.set_xlabel(_AXES[x][1])
        _tidy(axes)
    legend = figure.legend(lines.values(), [""] * len(lines), loc="outside lower center")
    legend.set_frame_on(False)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=name, parse_math=False)  # Given as a label, "_name" would be hidden.
    return figure


def align(seeds: list[Seed], key: str, against: str) -> tuple[np.ndarray, statistics.SeedScores]:
    """The points in the range that all seeds cover, and each seed's values interpolated there."""
    series = [one for seed in seeds if (one := seed.series(key, against)).size]
    points = np.unique([point for xs, _ in series for point in xs])
    for xs, _ in series:
        points = points[(xs[0] <= points) & (points <= xs[-1])]
    return points, np.array([np.interp(points, *one) for one in series]).T


def _draw(axes: "Axes", seeds: list[Seed], key: str, x: str, **style: Any) -> Any:
    points, values = align(seeds, key, _AXES[x][0])
    mean = statistics.mean(values) if len(points) else statistics.Estimate([])
    if mean.low is not None:
        axes.fill_between(points, mean.low, mean.high, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(points, mean.value, marker="o" if len(points) < 4 else "", **style)[0]


def _tidy(axes: "Axes") -> None:
    from matplotlib.ticker import EngFormatter

    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
