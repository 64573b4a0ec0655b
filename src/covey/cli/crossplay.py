"""The `crossplay` command."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli import process
from covey.cli.commands import AsJson, Best, Trust, app
from covey.config.space import parse_grid
from covey.core.errors import InputError
from covey.core.outputs import PICTURES, output_path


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
    in seat 0 with the seeds of those held-out runs instead. Opponents play on every side, and get
    win rates and Elo ratings.
    """
    process.prepare()
    from covey.analysis.crossplay.heatmap import draw_heatmap
    from covey.analysis.crossplay.summary import describe_crossplay

    with process.reporting():
        runs, partners, overrides = _sort_arguments(arguments)
        out, axes = output_path(out, *PICTURES), parse_grid(grid or [])
        result = covey.crossplay(
            runs, overrides, partners=partners, grid=axes, episodes=episodes, best=best, trust=trust
        )
    text = "\n".join([*describe_crossplay(result), f"Heat map: {out}"])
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
