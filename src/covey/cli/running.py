"""What `train` and `resume` share: watching the run, and showing what came of it."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path

import typer

import covey
from covey.cli import process
from covey.cli.display import ProgressDisplay, describe_result
from covey.cli.painter import Painter
from covey.core.errors import InputError, SeedsFailedError
from covey.core.system import shell_word
from covey.training.monitor import Monitor, MonitorWrapper

Start = Callable[[Monitor], "covey.Run"]


def show_run(start: Start, as_json: bool, deterministic: bool, *, film: bool = False) -> None:
    with Painter() as painter:
        process.prepare(deterministic=deterministic)
        run, failure = _watch(start)
        with process.reporting():
            pictures = _pictures(run, painter, film)
    result = (run.result or {}) | {"path": str(run.path)}
    if as_json:
        print(json.dumps(result))
    else:
        print(describe_result(run.path, result, pictures, [*run.plan.objectives.values()]))
    if failure:
        with process.reporting():
            raise failure


def _watch(start: Start) -> tuple["covey.Run", SeedsFailedError | None]:
    """The finished run. A process that has none to show exits."""
    from covey.cli.backend import join_cluster
    from covey.devices import cluster

    with process.reporting():
        join_cluster()
        display = ProgressDisplay(process.catch_interrupts())
        if not cluster.leads():
            display.silence()
        asked = MonitorWrapper(display)
        try:
            with display.bar:
                run, failure = start(asked), None
        except SeedsFailedError as error:
            run, failure = covey.Run(error.path or "", trust=True), error
    has_begun = run.experiment.total_steps == asked.experiment.total_steps
    if not cluster.leads():
        raise typer.Exit(int(bool(failure)) if run.result and has_begun else process.INTERRUPTED)
    if not has_begun:
        process.console.print(f"Stopped before training. {run.path} is as it was.")
        raise typer.Exit(process.INTERRUPTED)
    if run.result is None:
        process.console.print(f"Stopped and saved. Go on with: covey resume {shell_word(run.path)}")
        raise typer.Exit(process.INTERRUPTED)
    return run, failure


def _pictures(run: "covey.Run", painter: Painter, film: bool) -> dict[str, Path]:
    from covey.analysis.comparison import read_seeds
    from covey.analysis.metrics import comparisons
    from covey.analysis.plot import curves, drawable

    pictures = {}
    try:
        chart = curves(drawable(comparisons(read_seeds(run))))
        pictures["Learning curve"] = painter.paint(chart, run.path / "curve.png")
        if film:
            pictures["An episode"] = covey.video(run)
    except InputError as error:  # The result matters more than its pictures.
        warnings.warn(f"A picture is left out. {error}", stacklevel=1)
    return pictures
