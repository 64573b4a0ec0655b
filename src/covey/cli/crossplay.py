"""The `crossplay` command."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from covey.cli import process
from covey.cli.commands import AsJson, Best, Trust, app
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.studies import crossplay as study
from covey.studies.heatmap import describe_settings, draw_heatmap, short_names, three_digits
from covey.studies.outputs import PICTURES, output_path
from covey.studies.space import parse_choices

_SCORES = {"self_play": "Self-play", "cross_play": "Cross-play", "gap": "Gap"}


# Click has no option of many values, as `--partners` is.
@app.command(context_settings={"ignore_unknown_options": True})
def crossplay(
    arguments: Annotated[
        list[str], typer.Argument(metavar="RUN... [--partners RUN...] [KEY=VALUE]...")
    ],
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,...", help="Repeat for each value. May be given again."),
    ] = None,
    episodes: Annotated[int, typer.Option(help="Episodes for each pair.")] = 1000,
    best: Best = False,
    out: Annotated[Path, typer.Option(help="The heat map: .png, .pdf or .svg.")] = Path(
        "crossplay.png"
    ),
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Play each seed of each run with every other.

    The environment is the first run's, changed by any env.* settings. With --partners, each plays
    in seat 0 with the seeds of those held-out runs instead.
    """
    process.prepare()
    with process.reporting():
        runs, partners, overrides = _sort_arguments(arguments)
        out, axes = output_path(out, *PICTURES), _read_grid(grid or [])
        result = study.crossplay(
            runs, overrides, partners=partners, grid=axes, episodes=episodes, best=best, trust=trust
        )
    text = "\n".join([*_describe(result), f"Heat map: {out}"])
    print(json.dumps(result | {"heatmap": str(out)}) if as_json else text)
    with process.reporting():  # After printing, so that a full disk loses no result.
        draw_heatmap(result, out)


def _sort_arguments(arguments: list[str]) -> tuple[list[str], list[str], list[str]]:
    """The runs, the partners and the overrides."""
    runs: list[str] = []
    partners: list[str] = []
    overrides, folders = [], runs
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if name == "--partners":
            folders = partners
            folders += [value] if value else []
        elif name.startswith("-"):
            raise InputError(f"{name}: no such option. See covey crossplay --help.")
        elif equals and "/" not in name and not os.path.isdir(argument):
            overrides.append(argument)
        else:
            folders.append(argument)
    if not folders:
        raise InputError(f"{'--partners' if folders is partners else 'RUN'}: name a run folder.")
    return runs, partners, overrides


def _read_grid(axes: list[str]) -> dict[str, list]:
    grid: dict[str, list] = {}
    for axis in axes:
        name, _, values = axis.partition("=")
        try:
            grid[name] = grid.get(name, []) + parse_choices(name, values)
        except InputError:
            values = ""
        if not name or not values:
            raise InputError(f"--grid: cannot read '{axis}'. Write as in env.options.delay=1,2,4.")
    return grid


def _describe(result: JsonDict) -> Iterator[str]:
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
