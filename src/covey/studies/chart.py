"""Drawing a chart of curves from plain numbers. This needs neither JAX nor the runs."""

import math
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LETTERS_AN_INCH = 12


class Line(NamedTuple):
    """Values at `points`, and the band around them if there is one."""

    style: dict[str, Any]
    points: Any
    value: Any
    low: Any = None
    high: Any = None


class Subplot(NamedTuple):
    """Lines by their names in the legend, and the score of random play if that is known."""

    title: str
    y_label: str
    lines: dict[str, Line]
    random: float | None = None


class Chart(NamedTuple):
    """`size` is in inches. By default it grows with the panels and the legend."""

    panels: list[Subplot]
    x_label: str
    title: str = ""
    size: tuple[float, float] | None = None


def draw(chart: Chart) -> "Figure":
    from matplotlib.figure import Figure

    tasks, count = len({panel.title for panel in chart.panels}), len(chart.panels)
    columns = tasks if 1 < tasks <= 4 else min(count, 3)  # Then each metric has a row.
    rows, width = math.ceil(count / columns), chart.size[0] if chart.size else 2.5 + 3.3 * columns
    figure, drawn = Figure(layout="constrained"), dict[str, Any]()
    for place, panel in enumerate(chart.panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        drawn |= _draw_panel(axes, panel, int(width / columns * _LETTERS_AN_INCH * 0.7))
        axes.set_xlabel(chart.x_label, parse_math=False)
    if chart.title:
        figure.suptitle(chart.title, parse_math=False, fontweight="bold")
    across = max(1, int(width * _LETTERS_AN_INCH / (max(map(len, drawn), default=0) + 9)))
    figure.set_size_inches(
        chart.size or (width, 3.3 * rows + 0.22 * math.ceil(len(drawn) / across))
    )
    below: Any = "outside lower center"
    legend = figure.legend(
        drawn.values(), [""] * len(drawn), loc=below, ncols=across, frameon=False
    )
    for text, name in zip(legend.get_texts(), drawn, strict=True):
        text.set(text=name, parse_math=False)  # Given as a label, "_name" would be hidden.
    return figure


def _draw_panel(axes: "Axes", panel: Subplot, letters: int) -> dict[str, Any]:
    from matplotlib.ticker import EngFormatter

    drawn = {name: _draw_line(axes, line) for name, line in panel.lines.items()}
    if panel.random is not None:
        drawn["random play"] = axes.axhline(panel.random, color="0.35", linestyle="--", lw=1)
    title = textwrap.fill(panel.title, max(letters, 12))
    axes.set_title(title, parse_math=False, fontweight="bold", size="medium")
    axes.set_ylabel(panel.y_label, parse_math=False)
    axes.set_xlim(left=0)
    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    return drawn


def _draw_line(axes: "Axes", line: Line) -> Any:
    style, points, value, low, high = line
    if low is not None:
        axes.fill_between(points, low, high, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(points, value, marker="o" if len(points) < 4 else "", **style)[0]
