"""Drawing a chart of curves from plain numbers. This needs neither JAX nor the runs."""

import math
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Line(NamedTuple):
    """Values at `points`, and the band around them if there is one."""

    style: dict[str, Any]
    points: Any
    value: Any
    low: Any = None
    high: Any = None


class Chart(NamedTuple):
    """Lines by the title of their panel, and then by their name in the legend."""

    panels: dict[str, dict[str, Line]]
    x_label: str
    y_label: str
    methods: int = 1


def draw(chart: Chart) -> "Figure":
    from matplotlib.figure import Figure

    columns, rows = min(len(chart.panels), 3), math.ceil(len(chart.panels) / 3)
    size = (3 + 3.5 * columns, 3.4 * rows + 0.25 * chart.methods)
    figure, drawn = Figure(figsize=size, layout="constrained"), dict[str, Any]()
    for place, (title, lines) in enumerate(chart.panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        drawn |= {name: _draw_line(axes, line) for name, line in lines.items()}
        axes.set_title(textwrap.fill(title, 44), parse_math=False, fontweight="bold", size="medium")
        axes.set_ylabel(chart.y_label, parse_math=False)
        axes.set_xlabel(chart.x_label)
        _tidy(axes)
    below: Any = "outside lower center"
    legend = figure.legend(drawn.values(), [""] * len(drawn), loc=below)
    legend.set_frame_on(False)
    for text, name in zip(legend.get_texts(), drawn, strict=True):
        text.set(text=name, parse_math=False)  # Given as a label, "_name" would be hidden.
    return figure


def _draw_line(axes: "Axes", line: Line) -> Any:
    style, points, value, low, high = line
    if low is not None:
        axes.fill_between(points, low, high, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(points, value, marker="o" if len(points) < 4 else "", **style)[0]


def _tidy(axes: "Axes") -> None:
    from matplotlib.ticker import EngFormatter

    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
