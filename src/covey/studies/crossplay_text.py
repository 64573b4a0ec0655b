"""A result of cross-play, as lines for a terminal."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from covey.core.settings import JsonDict
from covey.rollouts.episodes import RATES
from covey.studies.heatmap import describe_settings, short_names, three_digits

_SCORES = {"self_play": "Self-play", "cross_play": "Cross-play", "gap": "Gap"}


def describe_crossplay(result: JsonDict) -> Iterator[str]:
    count, held_out = len(result["entries"]), bool(result["partners"])
    names = short_names(result["entries"] + result["partners"])
    for test in result["grid"]:
        options = describe_settings(test["env"]["options"])
        heading = describe_settings(test["settings"]) or [test["env"]["id"], *options]
        what, games = " ".join(heading), f"{result['episodes']:,} episodes"
        table = partial(_table, rows=names[:count], columns=names[count if held_out else 0 :])
        if "elo" in test:
            yield f"{what}: the row's score (a win is 1, a draw ½), in {games} as each group"
            yield from table(test["matrix"])
            for name, own in test["groups"].items() if len(test["groups"]) > 1 else ():
                yield from [f"The row's return as {name}:", *table(own["return"])]
            yield from _describe_standings(test, names)
        else:
            yield f"{what}: mean return of {games}, rows in seat 0"
            yield from table(test["matrix"])
            yield from _describe_scores(test)
    if "elo" in result:
        yield "Ratings hide cycles, so read the matrix too."
        return
    if len(result["grid"]) > 1:
        yield "The mean over the grid:"
        yield from _describe_scores(result)
    yield "In brackets are 95% intervals over entries, where there are enough entries."


def _table(matrix: list[list[float]], rows: list[str], columns: list[str]) -> Iterator[str]:
    table = [["", *columns]]
    table += [[name, *map(three_digits, row)] for name, row in zip(rows, matrix, strict=True)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _describe_standings(test: JsonDict, names: list[str]) -> Iterator[str]:
    """Each entry's rates against all but itself, and everyone's rating."""
    count, meets_itself = len(test["matrix"]), len(test["matrix"]) == len(names)
    others = ~np.eye(count, dtype=bool) if meets_itself else True
    rates = [np.mean(test[rate], axis=1, where=others) for rate in RATES]
    figures = np.column_stack([*rates, test["elo"][:count]]).tolist()
    yield from ["", *_table(figures, names[:count], ["Wins", "Draws", "Losses", "Elo"])]
    yield from (
        f"{name}: Elo {x:.0f}" for name, x in [*zip(names, test["elo"], strict=True)][count:]
    )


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
