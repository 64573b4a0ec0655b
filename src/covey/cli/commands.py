"""The commands and their arguments."""

import json
import os
import shlex
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli import process
from covey.cli.display import ProgressDisplay, describe_result, describe_score
from covey.config.loading import commented_yaml, load_experiment, preset_names, refuse_early
from covey.core.errors import InputError, SeedsFailedError
from covey.envs.config import BUILT_IN, SUITES

DEMO = ("vdn/spread-fast", "seeds=2", "total_steps=6e6", "eval.points=30")

app = typer.Typer(
    help="Train agents that have memory, alone or as a team.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Best = Annotated[bool, typer.Option("--best", help="The best policy, not the final.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run whatever code the run's settings name.")]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="On a GPU: repeatable results, more slowly.")
]


@app.callback()
def _find_modules_in_this_folder() -> None:
    sys.path.append(os.getcwd())


@app.command(cls=process.TakingSettings)
def train(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[PRESET | FILE.yaml] [KEY=VALUE]...")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder, new or empty.")] = None,
    as_json: AsJson = False,
    deterministic: Deterministic = False,
    trust: Trust = False,
) -> None:
    """Train from a preset or a file. With neither, run the two-minute demo."""
    arguments = arguments or []
    if demo := not arguments or ("=" in arguments[0] and not os.path.isfile(arguments[0])):
        arguments = [*DEMO, *arguments]
    source, *overrides = arguments
    with process.reporting():
        refuse_early(source, overrides)
    process.prepare(deterministic=deterministic)
    _show_run(partial(covey.train, source, overrides, out=out, trust=trust), as_json, film=demo)


@app.command(cls=process.TakingSettings)
def resume(
    run: RunPath,
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[total_steps=N]")] = None,
    as_json: AsJson = False,
    deterministic: Deterministic = False,
    trust: Trust = False,
) -> None:
    """Go on from a run's newest checkpoint."""
    process.prepare(deterministic=deterministic)
    _show_run(partial(covey.resume, run, overrides or [], trust=trust), as_json)


@app.command("eval")
def evaluate(
    run: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes for each seed.")] = None,
    best: Best = False,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Score a run's policies, in its own environment or another (env.id=...)."""
    process.prepare()
    with process.reporting():
        opened = covey.Run(run, trust=trust)
        score = opened.evaluate(overrides or [], episodes=episodes, best=best)
    label = "Best policy" if best else "Final policy" if opened.result else "Latest policy"
    print(json.dumps(score) if as_json else describe_score(label, score))


@app.command("list")
def list_all() -> None:
    """Show the presets and the environments."""
    print("Presets (ALGO suits any environment; ALGO/TASK is tuned):")
    for name in preset_names():
        print(f"  {name:30}{load_experiment(name).env.id if '/' in name else ''}".rstrip())
    print(f"  {'py:MODULE:NAME':30}your own algorithm")
    print("\nEnvironments, for env.id:")
    for name in BUILT_IN:
        print(f"  {name:30}built in")
    for suite, extra in SUITES.items():
        print(f"  {suite + ':NAME':30}needs the '{extra}' extra")
    print(f"  {'py:MODULE:FACTORY':30}your own")


@app.command(cls=process.TakingSettings)
def config(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="Or a YAML file.")],
    overrides: Overrides = None,
) -> None:
    """Print every setting with its value and meaning, as a file that `train` accepts."""
    with process.reporting():
        text = commented_yaml(load_experiment(preset, overrides or []))
    print(text)


def _show_run(start: Callable[..., "covey.Run"], as_json: bool, *, film: bool = False) -> None:
    from covey.cli.backend import join_cluster
    from covey.devices import cluster

    with process.reporting():
        join_cluster()
        display = ProgressDisplay(process.catch_interrupts())
        if not cluster.leads():
            display.silence()
        try:
            with display.bar:
                run, failure = start(monitor=display), None
        except SeedsFailedError as error:
            run, failure = covey.Run(error.path or "", trust=True), error
    if not cluster.leads():
        raise typer.Exit(int(bool(failure)) if run.result else process.INTERRUPTED)
    if run.result is None:
        process.console.print(
            f"Stopped and saved. Go on with: covey resume {shlex.quote(str(run.path))}"
        )
        raise typer.Exit(process.INTERRUPTED)
    pictures = {}
    with process.reporting():
        try:
            pictures["Learning curve"] = covey.plot(run, run.path / "curve.png")
            if film:
                pictures["An episode"] = covey.video(run)
        except InputError as error:  # The result matters more than its pictures.
            warnings.warn(f"A picture is left out. {error}", stacklevel=1)
    result = run.result | {"path": str(run.path)}
    print(json.dumps(result) if as_json else describe_result(run.path, result, pictures))
    if failure:
        with process.reporting():
            raise failure
