"""Filling in the report's page, whose template is report.html."""

import base64
import re
from pathlib import Path
from typing import Any, NamedTuple

from covey.analysis.chart import RANDOM_PLAY, Chart, draw
from covey.analysis.metrics import Comparison
from covey.analysis.statistics import Estimate
from covey.analysis.tables import Row, ScoreTable
from covey.core.digits import plus_minus
from covey.core.outputs import encode

_BORDERS = {"-": "solid", "--": "dashed", "-.": "dashed", ":": "dotted"}


class Improvement(NamedTuple):
    """The probability that `ours` improves on `theirs`. If `partial`, some seeds had no score."""

    ours: str
    theirs: str
    tasks: int
    estimate: Estimate
    partial: bool


class Curves(NamedTuple):
    """One task's curves. `pictures` are by their x axes, and `legend` has CSS borders by name."""

    title: str
    pictures: dict[str, bytes]
    legend: dict[str, str]


def curves_for_page(comparison: Comparison, charts: dict[str, Chart]) -> Curves:
    """Draw charts without their titles and legends, which the page sets as text in any script."""
    from matplotlib.colors import to_hex

    pictures = {}
    styles = {}
    for x, chart in charts.items():
        (panel,) = chart.panels
        bare = chart._replace(panels=[panel._replace(title="")], size=(5.0, 3.0), legend=False)
        pictures[x] = encode(draw(bare), ".png")
        for name, line in panel.lines.items():
            if name in comparison.methods:
                count = len(comparison.methods[name])
                name = f"{name}, {count} seed{'' if count == 1 else 's'}"
            styles[name] = line.style
        if panel.random is not None:
            styles["random play"] = RANDOM_PLAY
    legend = {
        name: f"2px {_BORDERS[style.get('linestyle', '-')]} {to_hex(style['color'])}"
        for name, style in styles.items()
    }
    return Curves(comparison.title, pictures, legend)


def render(**content: Any) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent, encoding="utf-8")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"show": _show, "seeds": _seeds, "axis": _axis, "with_code": _with_code}
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return pages.get_template("report.html").render(content)


def _show(estimate: Estimate) -> str:
    return "–" if estimate.value is None else plus_minus(estimate.value, estimate.margin)


def _seeds(row: Row) -> str:
    counts = sorted({len(scores) for scores in row.scores}) or [0]
    text = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f"{text} per task" if len(row.scores) > 1 else text


def _axis(table: ScoreTable) -> tuple[float, float]:
    """Return the start and the length of the axis that a table's intervals are drawn on."""
    ends = [end for row in table.rows.values() for end in row.mean if end is not None] or [0]
    return min(ends), max(ends) - min(ends) or 1


def _with_code(message: Any) -> str:
    """Escape a message, and set what it has between backticks as code."""
    from markupsafe import Markup, escape

    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(str(message)))))
