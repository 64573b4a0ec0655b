"""Writes docs/results.md, and its curves, from the file of results and results.md.jinja."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from covey.analysis.crossplay.teams import scores_with_intervals as crossplay_scores
from covey.analysis.statistics import margin_of_error
from covey.config.results import read_results

ROOT = Path(__file__).parents[1]
RESULTS = "src/covey/config/results.json"
PAGE, CURVES = ROOT / "docs/results.md", ROOT / "docs/curves"
UNMEASURED = "not measured"
WIDTH, HEIGHT = 110, 36


def number(value: float, like: float | None = None) -> str:
    """To as many places as suit `like`."""
    size = abs(value if like is None else like)
    places = 0 if size >= 100 else 1 if size >= 10 else 3 if 0 < size < 0.1 else 2
    return f"{round(value, places) + 0.0:.{places}f}".replace("-", "−")


def estimate(values: Any) -> str:
    """The mean over seeds, and half the width of its 95% interval."""
    mean = np.mean(values)
    return f"{number(mean)} ± {number(margin_of_error(values), mean)}"


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def curve(record: dict[str, Any]) -> str:
    """A line for each seed, and a dashed one for random play."""
    steps, values = np.array([*map(int, record["curve"])]), np.array([*record["curve"].values()])
    (random,) = record["random"][record["metric"]]
    low, high = min(values.min(), random), max(values.max(), random)

    def line(x: Any, y: Any, style: str) -> str:
        across, down = (
            WIDTH * x / record["steps"],
            (high - y) / (high - low or 1) * (HEIGHT - 4) + 2,
        )
        points = " ".join(f"{a:.0f},{b:.1f}" for a, b in zip(across, down, strict=True))
        if len(x) == 1:  # A line of no length, whose round ends make a dot.
            points, style = f"{points} {points}", f'stroke-linecap="round" stroke-width="4" {style}'
        return f'<polyline points="{points}" {style}/>'

    ends = np.array([0, record["steps"]])
    lines = [line(ends, np.full(2, random), 'stroke="#888" stroke-dasharray="3"')]
    lines += [line(steps, seed, 'stroke="#2a7fc4" opacity=".7"') for seed in values.T]
    size = f'width="{WIDTH}" height="{HEIGHT}" fill="none" stroke-width="1.3"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(lines)}</svg>\n'


def curve_file(name: str) -> str:
    return name.replace("/", "-") + ".svg"


class Cells:
    """What the template may ask for."""

    def __init__(self, rows: dict[str, Any], results: dict[str, Any]) -> None:
        self.rows, self.results = rows, results

    def table(self, *names: str) -> str:
        published = any(getattr(self.rows.get(name), "published", "") for name in names)
        head = ["Row", "Score", "Random play", "Steps", "Seeds", "Time", "Curve"]
        head += ["Published"] * published
        lines = [head, ["---"] * len(head), *(self._row(name)[: len(head)] for name in names)]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    def _row(self, name: str) -> list[str]:
        row, record = self.rows.get(name), self.results.get(name)
        label = f"`{name}`, {row.label}" if row and row.label else f"`{name}`"
        if record is None:
            return [label, UNMEASURED, *[""] * 5, row.published if row else ""]
        metric, seeds = record["metric"], len(record["scores"]["return"])
        score = ("" if metric == "return" else f"`{metric}` ") + self.score(name)
        random = number(*record["random"][metric])
        if "idle" in record:
            random += f"; doing nothing, {number(*record['idle'][metric])}"
        steps = record["steps"]
        cost = f"{steps / 1e6:.2g}M" if steps > 99e4 else f"{steps / 1e3:.0f}k"
        time, picture = duration(record["seconds"] / seeds), f"![](curves/{curve_file(name)})"
        return [label, score, random, cost, str(seeds), time, picture, row.published]

    def score(self, name: str, metric: str = "", test: str = "") -> str:
        if (record := self.results.get(name)) is None:
            return UNMEASURED
        scores = record["tests"][test]["scores"] if test else record["scores"]
        return estimate(scores[metric or record["metric"]])

    def worst(self, name: str) -> str:
        record = self.results.get(name)
        return number(min(record["scores"][record["metric"]])) if record else UNMEASURED

    def crossplay(self, name: str, test: str, kind: str = "cross_play", point: int = 0) -> str:
        """A score of `covey crossplay`, at one point of its grid."""
        if (record := self.results.get(name)) is None:
            return UNMEASURED
        played = record["tests"][test]
        found = crossplay_scores(
            np.array(played["matrices"][point]), "--partners" in played["command"]
        )
        mean, (_, high) = found[kind], found[f"{kind}_interval"]
        return f"{number(mean)} ± {number(high - mean, mean)}"


def render(rows: dict[str, Any]) -> dict[Path, str]:
    """The text of each file."""
    results, template = read_results(), Path(__file__).with_name("results.md.jinja")
    cells = Cells(rows, results)
    asked = {name: getattr(cells, name) for name in ("table", "score", "worst", "crossplay")}
    options = {
        "trim_blocks": True,
        "keep_trailing_newline": True,
        "undefined": jinja2.StrictUndefined,
    }
    page = jinja2.Template(template.read_text("utf-8"), **options).render(asked)
    return {PAGE: page} | {CURVES / curve_file(name): curve(x) for name, x in results.items()}


def write(rows: dict[str, Any]) -> None:
    CURVES.mkdir(exist_ok=True)
    for path, text in render(rows).items():
        path.write_text(text, "utf-8")
