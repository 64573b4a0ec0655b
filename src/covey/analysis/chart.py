"""Drawing a chart of curves from plain numbers. This needs neither JAX nor the runs."""

import math
import re
import unicodedata
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RANDOM_PLAY: dict[str, Any] = {"color": "0.35", "linestyle": "--", "lw": 1}
_LETTER = 0.6 / 72
"""The width of a typical letter, in inches for each point of the font's size."""
_LINE = 1.6 / 72
"""The height of a line of text with its padding, likewise."""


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
    legend: bool = True


def draw(chart: Chart) -> "Figure":
    from matplotlib.figure import Figure

    count = len(chart.panels)
    tasks = len({panel.title for panel in chart.panels})
    columns = tasks if 1 < tasks <= 4 else min(count, 3)  # Then each metric has a row.
    rows = math.ceil(count / columns)
    width, height = chart.size or (2.5 + 3.3 * columns, 3.3 * rows)
    font = 8 if min(width / columns, height / rows) < 2.6 else 10
    letters = int(width / (font * _LETTER))

    figure = Figure(layout="constrained")
    drawn: dict[str, Any] = {}
    for place, panel in enumerate(chart.panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        drawn |= _draw_panel(axes, panel, font)
        if place <= columns or panel.title != chart.panels[place - 1 - columns].title:
            title = _wrap(panel.title, int(0.9 * letters / columns) - 7)
            axes.set_title(title, parse_math=False, fontweight="bold", size=font)
        if place + columns > count:  # No panel is below it.
            label = _wrap(chart.x_label, letters // columns - 7)
            axes.set_xlabel(label, parse_math=False, size=font)

    lines_outside = 0
    if chart.title:
        title = _wrap(chart.title, int(0.75 * letters))
        figure.suptitle(title, parse_math=False, fontweight="bold", size=1.2 * font)
        lines_outside += len(title.splitlines())
    if chart.legend and drawn:
        lines_outside += _draw_legend(figure, drawn, letters, font) + 1
    if not chart.size:
        height += lines_outside * font * _LINE
    figure.set_size_inches(width, height)

    for axes, panel in zip(figure.axes, chart.panels, strict=True):
        lines = lines_outside / rows + len(axes.get_title().splitlines()) + 2
        room = height / rows - lines * font * _LINE
        label = _wrap(panel.y_label, int(room / (font * _LETTER)))
        axes.set_ylabel(label, parse_math=False, size=font)
    return figure


def _draw_panel(axes: "Axes", panel: Subplot, font: int) -> dict[str, Any]:
    from matplotlib.ticker import EngFormatter

    drawn = {name: _draw_line(axes, line) for name, line in panel.lines.items()}
    if panel.random is not None:
        drawn["random play"] = axes.axhline(panel.random, **RANDOM_PLAY)
    _limit_bands(axes, panel)
    axes.set_xlim(left=0)
    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=font)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    return drawn


def _limit_bands(axes: "Axes", panel: Subplot) -> None:
    """Let a band run off the panel rather than flatten the curves. That of two seeds is wide."""
    values = [x for line in panel.lines.values() for x in line.value if math.isfinite(x)]
    if panel.random is not None:
        values.append(panel.random)
    if len(set(values)) > 1:
        room = (max(values) - min(values)) / 2
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, min(values) - room), min(top, max(values) + room))


def _draw_legend(figure: "Figure", drawn: dict[str, Any], letters: int, font: int) -> int:
    """Draw the legend below the panels, and return how many lines of text it is high."""
    handle = 8  # A line's sample and its spacing are as wide as this many letters.
    names = [_wrap(name, letters - handle) for name in drawn]
    widest = max(_width(line) for name in names for line in name.split("\n"))
    across = max(1, letters // (widest + handle))
    below: Any = "outside lower center"
    legend = figure.legend(
        drawn.values(), [""] * len(drawn), loc=below, ncols=across, frameon=False, fontsize=font
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)  # Given as a label, "_name" would be hidden.
    return math.ceil(sum(len(name.split("\n")) for name in names) / across)


def _wrap(text: str, letters: int) -> str:
    """Break text into lines of at most so many letters, after a space, / or _ where it can be."""
    letters = max(letters, 8)
    lines = [""]
    for word in re.findall(r"[^ /_]*[ /_]|[^ /_]+", text):
        for piece in [word] if _width(word.rstrip()) <= letters else list(word):
            if _width(lines[-1] + piece.rstrip()) > letters:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def _width(text: str) -> int:
    """A Chinese, Japanese or Korean character is as wide as two letters."""
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in text)


def _draw_line(axes: "Axes", line: Line) -> Any:
    style, points, value, low, high = line
    if low is not None:
        axes.fill_between(points, low, high, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(points, value, marker="o" if len(points) < 4 else "", **style)[0]
