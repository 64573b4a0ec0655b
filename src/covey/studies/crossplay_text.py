"""A result of cross-play, as lines for a terminal."""

from collections.abc import Iterator

from covey.core.settings import JsonDict
from covey.studies.heatmap import describe_settings, short_names, three_digits

_SCORES = {"self_play": "Self-play", "cross_play": "Cross-play", "gap": "Gap"}


def describe_crossplay(result: JsonDict) -> Iterator[str]:
    count, held_out = len(result["entries"]), bool(result["partners"])
    names = short_names(result["entries"] + result["partners"])
    for test in result["grid"]:
        options = describe_settings(test["env"]["options"])
        heading = describe_settings(test["settings"]) or [test["env"]["id"], *options]
        yield f"{' '.join(heading)}: mean return of {result['episodes']:,} episodes, rows in seat 0"
        table = [["", *names[count if held_out else 0 :]]]
        table += [
            [name, *map(three_digits, row)]
            for name, row in zip(names, test["matrix"], strict=False)
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *cells in table:
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        yield from _describe_scores(test)
    if len(result["grid"]) > 1:
        yield "The mean over the grid:"
        yield from _describe_scores(result)
    yield "In brackets are 95% intervals over entries, where there are enough entries."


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
