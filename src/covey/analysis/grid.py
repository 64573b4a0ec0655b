"""The table and the plot of one run's scores over a grid of settings."""

from pathlib import Path

import numpy as np

from covey.analysis import statistics
from covey.analysis.chart import Chart, Line, Subplot, draw
from covey.analysis.naming import make_label
from covey.core.digits import format_plus_minus
from covey.core.outputs import PICTURES, encode, output_path, write
from covey.core.settings import JsonDict
from covey.evaluation.summary import scores_by_seed


def describe_grid(result: JsonDict) -> str:
    """Return a table of what `Run.evaluate_grid` returned, with 95% intervals over seeds."""
    rows = result["rows"]
    scores = list(dict.fromkeys([*result["objectives"], "episode_length"]))
    table = [[*rows[0]["settings"], *scores, "episodes"]]
    for row in rows:
        means = [_mean(row, score) for score in scores]
        figures = [format_plus_minus(mean.value, mean.margin) for mean in means]
        table.append([*map(str, row["settings"].values()), *figures, str(row["episodes"])])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("   ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)


def plot_grid(result: JsonDict, out: str | Path = "grid.png") -> Path:
    """Draw what `Run.evaluate_grid` returned, with 95% intervals over seeds, and return the path.

    The grid's first setting is the horizontal axis. Each combination of the others has a line.
    """
    path = output_path(out, *PICTURES)
    rows = result["rows"]
    x_name, *other_names = rows[0]["settings"]
    x_values = [row["settings"][x_name] for row in rows]
    is_numeric = all(type(value) in (int, float) for value in x_values)
    labels = list(dict.fromkeys(map(str, x_values)))
    positions = x_values if is_numeric else [labels.index(str(value)) for value in x_values]

    rows_by_line: dict[str, dict[float, JsonDict]] = {}
    for position, row in zip(positions, rows, strict=True):
        name = make_label("", {name: row["settings"][name] for name in other_names}).strip()
        rows_by_line.setdefault(name, {})[position] = row
    panels = []
    for score in result["objectives"]:
        lines = {
            name: _line(line_rows, score, colour=f"C{index}")
            for index, (name, line_rows) in enumerate(rows_by_line.items())
        }
        panels.append(Subplot("", score, lines))

    figure = draw(Chart(panels, x_name, legend=bool(other_names), x_from_zero=False))
    for axes in figure.axes:
        if not is_numeric:
            axes.set_xticks(range(len(labels)), labels, parse_math=False)
        elif all(type(value) is int for value in x_values):
            axes.locator_params(axis="x", integer=True)
        for line in axes.lines:
            line.set_marker("o")
    return write(path, encode(figure, path.suffix))


def _line(rows: dict[float, JsonDict], score: str, colour: str) -> Line:
    positions = sorted(rows)
    value, low, high = zip(*(_mean(rows[position], score) for position in positions), strict=True)
    if None in low:
        return Line({"color": colour}, positions, value)
    return Line({"color": colour}, positions, value, low, high)


def _mean(row: JsonDict, score: str) -> statistics.Estimate:
    """Return a score's mean over the seeds that did not fail."""
    by_seed = scores_by_seed(row)[score]
    return statistics.mean(np.array([value for value in by_seed if value is not None], float))
