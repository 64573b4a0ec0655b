"""Filling in the report's page, whose Jinja template is report.html."""

import base64
import re
from pathlib import Path
from typing import Any, NamedTuple

from covey.analysis.chart import RANDOM_PLAY_STYLE, Chart, draw
from covey.analysis.metrics import Comparison
from covey.analysis.statistics import Estimate
from covey.analysis.tables import Row, ScoreTable
from covey.core.digits import format_plus_minus
from covey.core.outputs import encode

_CSS_BORDERS = {"-": "solid", "--": "dashed", "-.": "dashed", ":": "dotted"}
"""The CSS border that looks most like each of Matplotlib's line styles."""
_CURVE_INCHES = (5.0, 3.0)


class Improvement(NamedTuple):
    """The probability that method `x` beats method `y`, over a number of `tasks`.

    `lost_seeds` is true if some seeds of either method have no score.
    """

    x: str
    y: str
    tasks: int
    probability: Estimate
    lost_seeds: bool


class TaskCurves(NamedTuple):
    """One task's learning curves.

    Attributes:
        pictures: A PNG for each choice of x axis.
        legend: The CSS border that shows each line's style, by the line's name.
    """

    title: str
    pictures: dict[str, bytes]
    legend: dict[str, str]


def draw_task_curves(comparison: Comparison, charts: dict[str, Chart]) -> TaskCurves:
    """Draw a task's charts without their titles and legends.

    The page shows those as text, because a browser has fonts for more languages than Matplotlib.
    """
    from matplotlib.colors import to_hex

    pictures = {}
    styles = {}
    for x_axis, chart in charts.items():
        (panel,) = chart.panels
        bare = chart._replace(panels=[panel._replace(title="")], size=_CURVE_INCHES, legend=False)
        pictures[x_axis] = encode(draw(bare), ".png")
        for name, line in panel.lines.items():
            if name in comparison.methods:
                count = len(comparison.methods[name])
                name += ", 1 seed" if count == 1 else f", {count} seeds"
            styles[name] = line.style
        if panel.random_score is not None:
            styles["random play"] = RANDOM_PLAY_STYLE

    legend = {}
    for name, style in styles.items():
        border = _CSS_BORDERS[style.get("linestyle", "-")]
        legend[name] = f"2px {border} {to_hex(style['color'])}"
    return TaskCurves(comparison.title, pictures, legend)


def render_page(**content: Any) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent, encoding="utf-8")
    jinja = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    jinja.filters |= {
        "with_margin": _with_margin,
        "seed_count": _seed_count,
        "parameter_count": _parameter_count,
        "png": lambda figure: encode(figure, ".png"),
        "bar_axis": _bar_axis,
        "with_code": _with_code,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    return jinja.get_template("report.html").render(content)


def _with_margin(estimate: Estimate) -> str:
    return "–" if estimate.value is None else format_plus_minus(estimate.value, estimate.margin)


def _seed_count(row: Row) -> str:
    counts = sorted({len(scores) for scores in row.scores}) or [0]
    text = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f"{text} per task" if len(row.scores) > 1 else text


def _parameter_count(row: Row) -> str:
    ends = dict.fromkeys(row.parameters[:1] + row.parameters[-1:])
    return " to ".join(f"{count:,}" for count in ends) or "–"


def _bar_axis(table: ScoreTable) -> tuple[float, float]:
    """Return the start and the length of the axis on which a table's intervals are drawn."""
    values = [value for row in table.rows.values() for value in row.mean if value is not None]
    start = min(values, default=0)
    length = max(values, default=0) - start
    return start, length or 1


def _with_code(message: Any) -> str:
    """Escape a message for HTML, and mark any text between backticks as code."""
    from markupsafe import Markup, escape

    escaped = str(escape(str(message)))
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped))
