"""Learning curves: the mean over seeds, in a bootstrap band."""

from pathlib import Path
from typing import Any

import numpy as np

from covey.core.errors import InputError
from covey.studies import statistics
from covey.studies.chart import Chart, Line, draw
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
    return write(path, encode(draw(curves(with_metric(tasks, key), key, x.lower())), path.suffix))


def curves(tasks: Tasks, key: str, x: str = "steps") -> Chart:
    methods, panels = method_names(tasks), {task: dict[str, Line]() for task in tasks}
    for task, pools in tasks.items():
        for method, seeds in pools.items():
            if len(methods) == 1 and key.startswith("eval/"):
                training = key.replace("eval/", "train/", 1)
                panels[task]["training episodes"] = _line(seeds, training, x, color="0.7", lw=1)
            lap, colour = divmod(methods.index(method), 10)
            style = {"color": f"C{colour}", "linestyle": ("-", "--", ":")[lap % 3]}
            panels[task][method] = _line(seeds, key, x, **style)
    title = _TITLES.get(key, key)
    sided = any(seeds[0].side for pools in tasks.values() for seeds in pools.values())
    return Chart(panels, _AXES[x][1], title.removeprefix("team " * sided), len(methods))


def align(seeds: list[Seed], key: str, against: str) -> tuple[np.ndarray, statistics.SeedScores]:
    """The points in the range that all seeds cover, and each seed's values interpolated there."""
    series = [one for seed in seeds if (one := seed.series(key, against)).size]
    points = np.unique([point for xs, _ in series for point in xs])
    for xs, _ in series:
        points = points[(xs[0] <= points) & (points <= xs[-1])]
    return points, np.array([np.interp(points, *one) for one in series]).T


def _line(seeds: list[Seed], key: str, x: str, **style: Any) -> Line:
    points, values = align(seeds, key, _AXES[x][0])
    return Line(style, points, *(statistics.mean(values) if len(points) else ([],)))
