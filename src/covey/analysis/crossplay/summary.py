"""The result of cross-play, as lines of text for a terminal."""

from collections.abc import Iterator

import numpy as np

from covey.analysis.crossplay.heatmap import (
    cell_text,
    describe_settings,
    marked_pairs,
    short_names,
    three_digits,
)
from covey.analysis.crossplay.relations import Related
from covey.core.settings import JsonDict
from covey.rollouts.episodes import RATES

_SCORE_LABELS = {"self_play": "Self-play", "cross_play": "Cross-play", "gap": "Gap"}
_NO_VALUE = "-"


def describe_crossplay(result: JsonDict) -> Iterator[str]:
    """Yield the matrix and the scores at each point of the grid, and then notes on reading them."""
    names = short_names(result["entries"] + result["partners"])
    rows = names[: len(result["entries"])]
    columns = names[len(rows) :] or rows
    related = np.array(result["related"])
    marked = marked_pairs(result)
    episodes = f"{result['episodes']:,} episodes"

    for point in result["grid"]:
        heading = _heading(point)
        if "elo" in point:
            yield f"{heading}: the row's score (a win is 1, a draw ½), in {episodes} as each group"
            yield from _matrix(point["matrix"], marked, rows, columns)
            if len(point["groups"]) > 1:
                for group, matrices in point["groups"].items():
                    yield f"The row's return as {group}:"
                    yield from _matrix(matrices["return"], marked, rows, columns)
            yield from _describe_standings(point, names, related)
        else:
            yield f"{heading}: mean return of {episodes}, rows in seat 0"
            yield from _matrix(point["matrix"], marked, rows, columns)
            yield from _describe_team_scores(point)

    if related.all():
        yield "All the policies are related, so there is no score between unrelated policies."
    if marked.any():
        yield "* These two policies are related, so no score or rating counts their result."
    if "elo" in result:
        yield "Ratings hide cycles, so read the matrix too."
        return
    if len(result["grid"]) > 1:
        yield "The mean over the grid:"
        yield from _describe_team_scores(result)
    yield "The brackets hold 95% intervals over policies, where there are enough policies."


def _heading(point: JsonDict) -> str:
    """Name a point by its settings in the grid, or by its environment if there is no grid."""
    if point["settings"]:
        return " ".join(describe_settings(point["settings"]))
    env = point["env"]
    return " ".join([env["id"], *describe_settings(env["options"])])


def _matrix(
    matrix: list[list[float]], marked: Related, rows: list[str], columns: list[str]
) -> Iterator[str]:
    cells = []
    for values, marks in zip(matrix, marked, strict=True):
        cells.append([cell_text(value, mark) for value, mark in zip(values, marks, strict=True)])
    return _table(cells, rows, columns)


def _table(cells: list[list[str]], rows: list[str], columns: list[str]) -> Iterator[str]:
    table = [["", *columns]]
    table += [[name, *row] for name, row in zip(rows, cells, strict=True)]
    name_width, *widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *texts in table:
        padded = [text.rjust(width) for text, width in zip(texts, widths, strict=True)]
        yield "  ".join([name.ljust(name_width), *padded])


def _describe_standings(point: JsonDict, names: list[str], related: Related) -> Iterator[str]:
    """Yield each row's rates against unrelated policies, and everyone's rating."""
    row_count = len(related)
    ratings = [_NO_VALUE if rating is None else three_digits(rating) for rating in point["elo"]]
    cells = []
    for row, unrelated in enumerate(~related):
        rates = [_NO_VALUE] * len(RATES)
        if unrelated.any():
            rates = [three_digits(np.mean(point[rate][row], where=unrelated)) for rate in RATES]
        cells.append([*rates, ratings[row]])
    yield ""
    yield from _table(cells, names[:row_count], ["Wins", "Draws", "Losses", "Elo"])
    for partner, rating in zip(names[row_count:], ratings[row_count:], strict=True):
        yield f"{partner}: Elo {rating}"


def _describe_team_scores(scores: JsonDict) -> Iterator[str]:
    yield from _scores_with_intervals(scores)
    if len(scores["runs"]) > 1:
        for run in scores["runs"]:
            if run["cross_play"] is not None:
                yield f"  {run['path']} alone: {'; '.join(_scores_with_intervals(run)).lower()}"
    yield ""


def _scores_with_intervals(scores: JsonDict) -> Iterator[str]:
    for key, label in _SCORE_LABELS.items():
        if scores[key] is None:
            continue
        text = f"{label} {three_digits(scores[key])}"
        if interval := scores[f"{key}_interval"]:
            low, high = interval
            text += f" ({three_digits(low)} to {three_digits(high)})"
        yield text
