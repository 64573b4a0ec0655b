"""The commands that train many runs: a study, and a sweep."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import covey
from covey.cli import process
from covey.cli.commands import AsJson, app
from covey.cli.display import ProgressDisplay
from covey.core.plugins import import_extra


@app.command(cls=process.TakingSettings)
def study(
    arguments: Annotated[
        list[str], typer.Argument(metavar="(PRESET... | FILE.yaml) [KEY=VALUE]...")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The study's folder. [runs/FILE, or runs/study]")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,...", help="Vary a setting. env.id makes several tasks."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train methods × tasks × seeds, and report. Run it again to resume, or to add a worker."""
    from covey.config.space import parse_grid
    from covey.experiments.summary import describe_study

    methods = [x for x in arguments if "=" not in x or os.path.isfile(x)]
    overrides = [x for x in arguments if x not in methods]
    named = len(methods) == 1 and os.path.isfile(methods[0])
    out = out or Path("runs", Path(methods[0]).stem if named else "study")
    with _working() as display:
        how: dict[str, Any] = {"grid": parse_grid(grid or []), "progress": display.announce}
        found = covey.study(methods, overrides, out=out, monitor=display, **how)
    print(json.dumps(found) if as_json else describe_study(found))
    if failed := sum(run["status"] == "failed" for run in found["runs"]):
        process.console.print(f"Error: {failed} of {len(found['runs'])} runs failed.", style="red")
        raise typer.Exit(1)


@app.command(cls=process.TakingSettings)
def sweep(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="Or a YAML file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE | KEY=A,B,C | KEY=[log:]LOW..HIGH]..."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The sweep's folder.")] = Path("runs/sweep"),
    space: Annotated[Path | None, typer.Option(help="A YAML file of choices and ranges.")] = None,
    trials: Annotated[int | None, typer.Option(help="In all. [20, or the whole grid]")] = None,
    search: Annotated[str, typer.Option(help="bayesian, random or grid.")] = "bayesian",
    prune: Annotated[bool, typer.Option(help="Stop trials that fall below the median.")] = True,
    storage: Annotated[str | None, typer.Option(help="A database URL. [A file in OUT]")] = None,
    as_json: AsJson = False,
) -> None:
    """Search for better settings. Run it again to resume, or to add a worker."""
    from covey.experiments.summary import describe_sweep

    with _working() as display:
        import_extra("optuna", "sweep", "A sweep").logging.set_verbosity(logging.WARNING)
        how: dict[str, Any] = {"trials": trials, "search": search, "prune": prune}
        found = covey.sweep(
            preset, overrides or [], out=out, space=space, storage=storage, monitor=display, **how
        )
    print(json.dumps(found) if as_json else describe_sweep(found))
    if found["best"] is None and all(t["status"] != "unfinished" for t in found["trials"]):
        process.console.print("Error: every trial failed.", style="red")
        raise typer.Exit(1)
    if failed := sum(trial["status"] == "failed" for trial in found["trials"]):
        total = len(found["trials"])
        process.console.print(f"Error: {failed} of {total} trials failed.", style="red")
        raise typer.Exit(1)


@contextmanager
def _working() -> Iterator[ProgressDisplay]:
    display = ProgressDisplay(process.catch_interrupts())
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers may share a GPU.
    process.prepare()
    with process.reporting(), display.bar:
        yield display
    if display.should_stop():
        process.console.print("Stopped and saved. Give the same command to go on.")
        raise typer.Exit(process.INTERRUPTED)
