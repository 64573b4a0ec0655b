"""What `train` and `resume` share: showing a run's progress, and then its result."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path

import typer

import covey
from covey.cli import process
from covey.cli.console import console
from covey.cli.display import ProgressDisplay, describe_run
from covey.cli.plot_process import PlotProcess
from covey.core.errors import InputError, SeedsFailedError
from covey.core.system import shell_quote
from covey.training.monitor import Monitor

StartRun = Callable[[Monitor], "covey.Run"]


def show_run(
    start: StartRun, *, as_json: bool, deterministic: bool, record_episode: bool = False
) -> None:
    """Train with a progress display, save the run's pictures, and print its result."""
    with PlotProcess() as plotter:
        process.prepare(deterministic=deterministic)
        run, failure = _train_to_the_end(start)
        with process.reporting_errors():
            pictures = _save_pictures(run, plotter, record_episode)
    result = (run.result or {}) | {"path": str(run.path)}
    if as_json:
        print(json.dumps(result))
    else:
        print(describe_run(run.path, result, pictures, list(run.plan.objectives.values())))
    if failure:
        with process.reporting_errors():
            raise failure


def _train_to_the_end(start: StartRun) -> tuple["covey.Run", SeedsFailedError | None]:
    """Return the finished run, and the error if some of its seeds diverged.

    Exit if the run was interrupted, or if another process of the run will show the result.
    """
    from covey.cli.backend import join_cluster
    from covey.devices import cluster

    failure = None
    with process.reporting_errors():
        join_cluster()
        display = ProgressDisplay(process.catch_interrupts())
        if not cluster.is_main_process():
            display.silence()
        try:
            with display.bar:
                run = start(display)
        except SeedsFailedError as error:
            run = covey.Run(error.path or "", trust=True)
            failure = error

    # A resume that is stopped while it compiles leaves the stored total_steps unchanged.
    has_begun = run.experiment.total_steps == display.experiment.total_steps
    if not cluster.is_main_process():
        if not (has_begun and run.result):
            raise typer.Exit(process.INTERRUPTED)
        raise typer.Exit(process.FAILED if failure else 0)
    if run.experiment.seeds < display.experiment.seeds:
        console.print("Stopped, and saved the new seeds. Give the same command to continue.")
        raise typer.Exit(process.INTERRUPTED)
    if not has_begun:
        console.print(f"Stopped before training. {run.path} is unchanged.")
        raise typer.Exit(process.INTERRUPTED)
    if run.result is None:
        console.print(f"Stopped and saved. Continue with: covey resume {shell_quote(run.path)}")
        raise typer.Exit(process.INTERRUPTED)
    return run, failure


def _save_pictures(run: "covey.Run", plotter: PlotProcess, record_episode: bool) -> dict[str, Path]:
    """Return the path of each picture by its caption. A failure only causes a warning."""
    pictures = {}
    try:
        pictures["Learning curve"] = _save_curve(run, plotter)
        if record_episode:
            pictures["An episode"] = covey.video(run)
    except InputError as error:
        warnings.warn(f"A picture is left out. {error}", stacklevel=1)
    return pictures


def _save_curve(run: "covey.Run", plotter: PlotProcess) -> Path:
    from covey.analysis.metrics import comparisons
    from covey.analysis.plot import curves_chart, drawable
    from covey.analysis.seeds import read_seeds

    chart = curves_chart(drawable(comparisons(read_seeds(run))))
    return plotter.save(chart, run.path / "curve.png")
