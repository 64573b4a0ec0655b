"""The commands that use finished runs: plot, report, video, record, export and play."""

import io
import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import covey
from covey.cli import process
from covey.cli.arguments import AsJson, Best, Overrides, RunPath, Trust
from covey.cli.commands import app
from covey.cli.console import console, status_line
from covey.core.errors import InputError
from covey.core.outputs import output_path, write

RunNames = Annotated[
    list[str],
    typer.Argument(
        metavar="[NAME=]RUN...", help="Runs, or folders of runs. NAME labels the method."
    ),
]
SeedOption = Annotated[int, typer.Option(help="The index of the seed whose policy is used.")]


@app.command()
def plot(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")] = Path("curves.png"),
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help="An evaluation metric or a key of the log, or several, as in return,loss. "
            "By default, each run's objective."
        ),
    ] = None,
    x: Annotated[str, typer.Option("--x", help="The horizontal axis: steps or time.")] = "steps",
    smooth: Annotated[int, typer.Option(help="Average over this many points.")] = 1,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The size in inches, as in 6x4.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The title above the panels.")] = None,
    xlabel: Annotated[str | None, typer.Option(help="The label below each panel.")] = None,
    ylabel: Annotated[
        list[str] | None,
        typer.Option(help="The label beside a panel. Give it once for each metric."),
    ] = None,
) -> None:
    """Draw learning curves, with 95% intervals over seeds."""
    metrics = [name.strip() for names in metric or [] for name in names.split(",")]
    with process.reporting_errors():
        path = covey.plot(
            map(split_run_name, runs),
            out,
            metric=metrics or None,
            x=x,
            smooth=smooth,
            size=_parse_size(size),
            title=title,
            xlabel=xlabel,
            ylabel=ylabel or (),
        )
    print(path)


@app.command()
def report(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="An .html file.")] = Path("report.html"),
    metric: Annotated[
        str | None, typer.Option(help="An evaluation metric. By default, each run's objective.")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help="max if a higher --metric is better, or min if lower is.")
    ] = None,
    episodes: Annotated[bool, typer.Option(help="Show an episode of each method.")] = True,
    trust: Trust = False,
) -> None:
    """Compare runs on one page. Also write its table as CSV and LaTeX, and marl-eval's JSON."""
    process.prepare()
    with process.reporting_errors(), status_line() as progress:
        paths = covey.report(
            map(split_run_name, runs),
            out,
            metric=metric,
            mode=mode,
            episodes=episodes,
            trust=trust,
            progress=progress,
        )
    print(*paths, sep="\n")


@app.command()
def video(
    run: RunPath,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="A .gif or .mp4 file. By default, RUN/episode.gif.")
    ] = None,
    seed: SeedOption = 0,
    best: Best = False,
    episode: Annotated[int, typer.Option(help="The number of the episode to record.")] = 0,
    steps: Annotated[int, typer.Option(help="The maximum number of steps to record.")] = 1000,
    fps: Annotated[float, typer.Option(help="The number of frames per second.")] = 10,
    observations: Annotated[
        bool, typer.Option("--observations", help="Show what the agents see.")
    ] = False,
    trust: Trust = False,
) -> None:
    """Record an episode as a video. Give env.id=... to use another environment."""
    process.prepare()
    with process.reporting_errors():
        path = covey.video(
            run,
            overrides or [],
            out=out,
            seed=seed,
            best=best,
            episode=episode,
            steps=steps,
            fps=fps,
            observations=observations,
            trust=trust,
        )
    print(path)


@app.command()
def record(
    run: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[
        int | None, typer.Option(help="The number of episodes. By default, eval.episodes.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="An .npz file. By default, RUN/episodes.npz.")
    ] = None,
    seed: SeedOption = 0,
    best: Best = False,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Save every step of some episodes as arrays: observations, actions, memories and more."""
    process.prepare()
    import numpy as np

    with process.reporting_errors():
        stored = covey.Run(run, trust=trust)
        path = output_path(out or stored.path / "episodes.npz", ".npz")
        arrays: Any = stored.record(overrides or [], episodes=episodes, seed=seed, best=best)
        file = io.BytesIO()
        np.savez_compressed(file, **arrays)
        write(path, file.getvalue())
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    if as_json:
        result = {
            "path": str(path),
            "episodes": len(arrays["valid"]),
            "return": arrays["team_reward"].sum(1, dtype=float).mean(),
            "arrays": shapes,
        }
        print(json.dumps(result))
        return
    for name, shape in shapes.items():
        typer.echo(f"{name:32} {arrays[name].dtype}{shape}", err=True)
    print(path)


@app.command()
def export(
    run: RunPath,
    out: Annotated[
        Path | None, typer.Option(help="A .jax or .onnx file. By default, RUN/policy.jax.")
    ] = None,
    seed: SeedOption = 0,
    best: Best = False,
    greedy: Annotated[
        bool | None,
        typer.Option(
            "--greedy/--sample",
            help="Take the likeliest action, or sample. By default, as in evaluation.",
        ),
    ] = None,
    group: Annotated[str | None, typer.Option(help="Export only this group's policy.")] = None,
    trust: Trust = False,
) -> None:
    """Export a policy as one file. The file needs only JAX, or an ONNX runtime."""
    process.prepare()
    from covey.deploy.export import signature

    with process.reporting_errors():
        path = covey.export(run, out, seed=seed, best=best, greedy=greedy, group=group, trust=trust)
    console.print(signature(path))
    print(path)


@app.command()
def play(
    run: RunPath,
    overrides: Overrides = None,
    seat: Annotated[str, typer.Option(help="The agent that you play, by index or name.")] = "0",
    seed: SeedOption = 0,
    best: Best = False,
    episode: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, help="The same number deals the same game.")
    ] = None,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Play one agent from the terminal. The run's policy plays the other agents."""
    process.prepare()
    from covey.deploy.play import HumanPlay

    say = partial(typer.echo, err=as_json)

    def ask(prompt: str) -> str:
        say(prompt, nl=False)
        line = sys.stdin.readline()
        if not line:
            raise InputError("The input ended before the game did.")
        return line

    with process.reporting_errors():
        game = HumanPlay(
            run, overrides or [], say, ask, seat=seat, seed=seed, best=best, trust=trust
        )
        result = game.play(episode)
    if as_json:
        print(json.dumps(result))


def split_run_name(argument: str) -> Any:
    """Split `NAME=RUN` into a name and a folder.

    Either may contain "=", so the first split that gives an existing folder wins.
    """
    splits = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument) if sign == "="]
    for name, folder in [("", argument), *splits]:
        if os.path.exists(os.path.expanduser(folder)):
            return name, folder
    return splits[-1] if splits else argument


def _parse_size(size: str | None) -> Any:
    if not size:
        return None
    try:
        return tuple(float(inches) for inches in re.split("[xX×,]", size))
    except ValueError:
        raise InputError(
            f"--size: should be a width and a height, as in 6x4, not {size}."
        ) from None
