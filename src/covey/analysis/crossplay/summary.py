"""A result of cross-play, as lines for a terminal."""

from collections.abc import Iterator
from functools import partial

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

_SCORES = {"self_play": "Self-play", "cross_play": "Cross-play", "gap": "Gap"}
_NONE = "-"


def describe_crossplay(result: JsonDict) -> Iterator[str]:
    count, held_out = len(result["entries"]), bool(result["partners"])
    names = short_names(result["entries"] + result["partners"])
    related = np.array(result["related"])
    marked = marked_pairs(result)
    for test in result["grid"]:
        options = describe_settings(test["env"]["options"])
        heading = describe_settings(test["settings"]) or [test["env"]["id"], *options]
        what, games = " ".join(heading), f"{result['episodes']:,} episodes"
        columns = names[count:] if held_out else names
        table = partial(_matrix, marked=marked, rows=names[:count], columns=columns)
        if "elo" in test:
            yield f"{what}: the row's score (a win is 1, a draw ½), in {games} as each group"
            yield from table(test["matrix"])
            for name, own in test["groups"].items() if len(test["groups"]) > 1 else ():
                yield from [f"The row's return as {name}:", *table(own["return"])]
            yield from _describe_standings(test, names, related)
        else:
            yield f"{what}: mean return of {games}, rows in seat 0"
            yield from table(test["matrix"])
            yield from _describe_scores(test)
    if related.all():
        yield "No two entries are strangers, so there is no score against strangers."
    if marked.any():
        yield "* These two are not strangers, so their result is in no score or rating."
    if "elo" in result:
        yield "Ratings hide cycles, so read the matrix too."
        return
    if len(result["grid"]) > 1:
        yield "The mean over the grid:"
        yield from _describe_scores(result)
    yield "In brackets are 95% intervals over entries, where there are enough entries."


def _matrix(
    matrix: list[list[float]], marked: Related, rows: list[str], columns: list[str]
) -> Iterator[str]:
    cells = [list(map(cell_text, *row)) for row in zip(matrix, marked, strict=True)]
    return _table(cells, rows, columns)


def _table(cells: list[list[str]], rows: list[str], columns: list[str]) -> Iterator[str]:
    table = [["", *columns]]
    table += [[name, *row] for name, row in zip(rows, cells, strict=True)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *texts in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, texts, widths[1:])])


def _describe_standings(test: JsonDict, names: list[str], related: Related) -> Iterator[str]:
    """Yield each entry's rates against strangers, and everyone's rating."""
    count = len(related)
    ratings = [_NONE if rating is None else three_digits(rating) for rating in test["elo"]]
    cells = []
    for row, strangers in enumerate(~related):
        rates = [_NONE] * len(RATES)
        if strangers.any():
            rates = [three_digits(np.mean(test[rate][row], where=strangers)) for rate in RATES]
        cells.append([*rates, ratings[row]])
    yield ""
    yield from _table(cells, names[:count], ["Wins", "Draws", "Losses", "Elo"])
    for name, rating in zip(names[count:], ratings[count:], strict=True):
        yield f"{name}: Elo {rating}"


def _describe_scores(test: JsonDict) -> Iterator[str]:
    yield from _scores(test)
    for run in test["runs"] if len(test["runs"]) > 1 else []:
        if run["cross_play"] is not None:
            yield f"  {run['path']} alone: {'; '.join(_scores(run)).lower()}"
    yield ""


def _scores(test: JsonDict) -> Iterator[str]:
    for key, label in _SCORES.items():
        if test[key] is not None:
            interval = " to ".join(map(three_digits, test[f"{key}_interval"] or []))
            yield f"{label} {three_digits(test[key])}" + (f" ({interval})" if interval else "")
