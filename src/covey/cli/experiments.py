"""The commands that train many runs: a study, and a sweep."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli import process
from covey.cli.arguments import AsJson, SettingsCommand
from covey.cli.commands import app
from covey.cli.console import console, print_error
from covey.cli.display import ProgressDisplay
from covey.config.space import parse_grid
from covey.core.plugins import import_extra


@app.command(cls=SettingsCommand)
def study(
    arguments: Annotated[
        list[str], typer.Argument(metavar="(PRESET... | FILE.yaml) [KEY=VALUE]...")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The study's folder. By default, runs/FILE or runs/study.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...", help="Train with each value of a setting, such as env.id."
        ),
    ] = None,
    side_by_side: Annotated[
        int, typer.Option(help="The most runs to train at once, if they differ only in numbers.")
    ] = 8,
    as_json: AsJson = False,
) -> None:
    """Train every method on every task, and write a report.

    Give the same command again to resume the study, or to add a worker.
    """
    from covey.experiments.summary import describe_study

    methods = [word for word in arguments if "=" not in word or os.path.isfile(word)]
    overrides = [word for word in arguments if word not in methods]
    if out is None:
        is_one_file = len(methods) == 1 and os.path.isfile(methods[0])
        out = Path("runs", Path(methods[0]).stem if is_one_file else "study")
    with _worker_display() as display:
        axes = parse_grid(grid or [])
        result = covey.study(
            methods,
            overrides,
            out=out,
            grid=axes,
            side_by_side=side_by_side,
            monitor=display,
            progress=display.announce,
        )
    print(json.dumps(result) if as_json else describe_study(result))
    _exit_if_any_failed([run["status"] for run in result["runs"]], "runs")


@app.command(cls=SettingsCommand)
def sweep(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="A preset or a YAML file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE | KEY=A,B,C | KEY=[log:]LOW..HIGH]...",
            help="Fixed settings, and the choices or ranges to search.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The sweep's folder.")] = Path("runs/sweep"),
    space: Annotated[Path | None, typer.Option(help="A YAML file of choices and ranges.")] = None,
    trials: Annotated[
        int | None,
        typer.Option(help="The total number of trials. By default, 20 or the whole grid."),
    ] = None,
    search: Annotated[
        str, typer.Option(help="The search method: bayesian, random or grid.")
    ] = "bayesian",
    prune: Annotated[bool, typer.Option(help="Stop trials that fall below the median.")] = True,
    storage: Annotated[
        str | None, typer.Option(help="A database URL. By default, a file in the sweep's folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Search for better hyperparameters.

    Give the same command again to resume the sweep, or to add a worker.
    """
    from covey.experiments.summary import describe_sweep

    with _worker_display() as display:
        optuna = import_extra("optuna", "sweep", "A sweep")
        optuna.logging.set_verbosity(logging.WARNING)
        result = covey.sweep(
            preset,
            overrides or [],
            out=out,
            space=space,
            trials=trials,
            search=search,
            prune=prune,
            storage=storage,
            monitor=display,
        )
    print(json.dumps(result) if as_json else describe_sweep(result))
    statuses = [trial["status"] for trial in result["trials"]]
    if result["best"] is None and "unfinished" not in statuses:
        print_error("every trial failed.")
        raise typer.Exit(process.FAILED)
    _exit_if_any_failed(statuses, "trials")


def _exit_if_any_failed(statuses: list[str], noun: str) -> None:
    if "failed" in statuses:
        print_error(f"{statuses.count('failed')} of {len(statuses)} {noun} failed.")
        raise typer.Exit(process.FAILED)


@contextmanager
def _worker_display() -> Iterator[ProgressDisplay]:
    """Set this process up as a worker and yield its display. Exit if the user interrupts."""
    display = ProgressDisplay(process.catch_interrupts())
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers may share a GPU.
    process.prepare()
    with process.reporting_errors(), display.bar:
        yield display
    if display.should_stop():
        console.print("Stopped and saved. Give the same command to continue.")
        raise typer.Exit(process.INTERRUPTED)
