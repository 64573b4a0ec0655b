"""Drawing curves and intervals from plain numbers. This module needs neither JAX nor the runs."""

import math
import re
import unicodedata
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # Matplotlib is slow to import.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RANDOM_PLAY_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "lw": 1}

_LETTER_WIDTH = 0.6 / 72
"""The width of a typical letter, in inches for each point of the font's size."""
_LINE_HEIGHT = 1.6 / 72
"""The height of a line of text with its padding, in inches for each point of the font's size."""
_Y_AXIS_LETTERS = 7
"""The width of a panel's y axis with its numbers and its label, in letters."""
_LEGEND_SAMPLE_LETTERS = 8
"""The width of a line's sample in the legend, with its spacing, in letters."""


class Line(NamedTuple):
    """A curve with a `value` at each of its `points`, and a band if it has `low` and `high`."""

    style: dict[str, Any]
    points: Any
    value: Any
    low: Any = None
    high: Any = None


class Subplot(NamedTuple):
    """One panel: its lines by their names in the legend, and random play's score if it is known."""

    title: str
    y_label: str
    lines: dict[str, Line]
    random_score: float | None = None


class Chart(NamedTuple):
    """A whole figure. Its `size` is in inches, and by default grows with its panels and legend."""

    panels: list[Subplot]
    x_label: str
    title: str = ""
    size: tuple[float, float] | None = None
    legend: bool = True
    x_from_zero: bool = True


def draw(chart: Chart) -> "Figure":
    """Draw the chart, wrapping each piece of text to fit the room that it has."""
    from matplotlib.figure import Figure

    rows, columns = _grid_shape(chart.panels)
    width, height = chart.size or (2.5 + 3.3 * columns, 3.3 * rows)
    font_size = 8 if min(width / columns, height / rows) < 2.6 else 10
    letters_across = int(width / (font_size * _LETTER_WIDTH))

    figure = Figure(layout="constrained")
    handles: dict[str, Any] = {}
    for index, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        handles |= _draw_panel(axes, panel, font_size)
        if chart.x_from_zero:
            axes.set_xlim(left=0)
        repeats_title = index >= columns and panel.title == chart.panels[index - columns].title
        if not repeats_title:
            title = _wrap(panel.title, int(0.9 * letters_across / columns) - _Y_AXIS_LETTERS)
            axes.set_title(title, parse_math=False, fontweight="bold", size=font_size)
        is_lowest_in_column = index + columns >= len(chart.panels)
        if is_lowest_in_column:
            label = _wrap(chart.x_label, letters_across // columns - _Y_AXIS_LETTERS)
            axes.set_xlabel(label, parse_math=False, size=font_size)

    lines_outside_panels = 0
    if chart.title:
        title = _wrap(chart.title, int(0.75 * letters_across))
        figure.suptitle(title, parse_math=False, fontweight="bold", size=1.2 * font_size)
        lines_outside_panels += len(title.splitlines())
    if chart.legend and handles:
        lines_outside_panels += _draw_legend(figure, handles, letters_across, font_size) + 1
    if not chart.size:
        height += lines_outside_panels * font_size * _LINE_HEIGHT
    figure.set_size_inches(width, height)

    # A y label must fit in the height that is left by the titles, the legend and the x axis.
    for axes, panel in zip(figure.axes, chart.panels, strict=True):
        text_lines = lines_outside_panels / rows + len(axes.get_title().splitlines()) + 2
        free_height = height / rows - text_lines * font_size * _LINE_HEIGHT
        label = _wrap(panel.y_label, int(free_height / (font_size * _LETTER_WIDTH)))
        axes.set_ylabel(label, parse_math=False, size=font_size)
    return figure


def draw_intervals(
    panels: dict[str, dict[str, Any]], styles: dict[str, dict[str, Any]], x_label: str
) -> "Figure":
    """Draw panels side by side, in which each method's (value, low, high) is a mark on a bar."""
    from matplotlib.figure import Figure

    names = [_wrap(name, 32) for name in styles]
    row_lines = max(len(name.splitlines()) for name in names) + 0.5
    height = 1 + len(names) * row_lines * 10 * _LINE_HEIGHT
    figure = Figure((2.5 + 2.5 * len(panels), height), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(all_axes, panels.items(), strict=True):
        for row, (name, style) in enumerate(styles.items()):
            value, low, high = estimates[name]
            if low is not None:
                axes.barh(row, high - low, 0.6, low, color=style["color"], alpha=0.6)
            axes.plot([value, value], [row - 0.3, row + 0.3], color="black")
        axes.use_sticky_edges = False
        axes.set_title(title, fontweight="bold", size=10)
        axes.set_xlabel(x_label, parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.grid(axis="x", color="0.93")
        axes.set_axisbelow(True)
    return figure


def _grid_shape(panels: list[Subplot]) -> tuple[int, int]:
    """Return the numbers of rows and columns. A few tasks get a column each, and metrics a row."""
    tasks = len({panel.title for panel in panels})
    columns = tasks if 1 < tasks <= 4 else min(len(panels), 3)
    return math.ceil(len(panels) / columns), columns


def _draw_panel(axes: "Axes", panel: Subplot, font_size: int) -> dict[str, Any]:
    """Draw a panel's lines, and return their handles for the legend, by name."""
    from matplotlib.ticker import EngFormatter

    handles = {name: _draw_line(axes, line) for name, line in panel.lines.items()}
    if panel.random_score is not None:
        handles["random play"] = axes.axhline(panel.random_score, **RANDOM_PLAY_STYLE)
    _limit_y_axis(axes, panel)
    _, right = axes.get_xlim()
    if right >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=font_size)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    return handles


def _draw_line(axes: "Axes", line: Line) -> Any:
    if line.low is not None:
        colour = line.style["color"]
        axes.fill_between(line.points, line.low, line.high, color=colour, alpha=0.2, lw=0)
    marker = "o" if len(line.points) < 4 else ""
    (handle,) = axes.plot(line.points, line.value, marker=marker, **line.style)
    return handle


def _limit_y_axis(axes: "Axes", panel: Subplot) -> None:
    """Let a wide band, such as that of two seeds, run off the panel and not flatten the curves."""
    values = [y for line in panel.lines.values() for y in line.value if math.isfinite(y)]
    if panel.random_score is not None:
        values.append(panel.random_score)
    if len(set(values)) > 1:
        padding = (max(values) - min(values)) / 2
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, min(values) - padding), min(top, max(values) + padding))


def _draw_legend(
    figure: "Figure", handles: dict[str, Any], letters_across: int, font_size: int
) -> int:
    """Draw the legend below the panels, and return its height in lines of text."""
    names = [_wrap(name, letters_across - _LEGEND_SAMPLE_LETTERS) for name in handles]
    name_lines = [line for name in names for line in name.split("\n")]
    widest = max(map(_width, name_lines))
    columns = max(1, letters_across // (widest + _LEGEND_SAMPLE_LETTERS))

    # The names are set afterwards, because Matplotlib hides a label that begins with "_".
    placeholders = [""] * len(handles)
    below: Any = "outside lower center"
    legend = figure.legend(
        handles.values(), placeholders, loc=below, ncols=columns, frameon=False, fontsize=font_size
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
    return math.ceil(len(name_lines) / columns)


def _wrap(text: str, max_width: int) -> str:
    """Break text into lines of at most `max_width` letters, after a space, / or _ if possible."""
    max_width = max(max_width, 8)
    lines = [""]
    for word in re.findall(r"[^ /_]*[ /_]|[^ /_]+", text):
        fits_a_line = _width(word.rstrip()) <= max_width
        pieces = [word] if fits_a_line else list(word)
        for piece in pieces:
            if _width(lines[-1] + piece.rstrip()) > max_width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def _width(text: str) -> int:
    """Return a text's width in letters. A Chinese, Japanese or Korean character counts as two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
