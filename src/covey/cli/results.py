"""The commands that take runs further: to pictures, tables and deployment."""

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
from covey.cli.commands import AsJson, Best, Overrides, RunPath, Trust, app
from covey.core.errors import InputError

RunNames = Annotated[
    list[str],
    typer.Argument(
        metavar="[NAME=]RUN...", help="Runs, or folders of them. NAME is what to call the method."
    ),
]
SeedOption = Annotated[int, typer.Option(help="Which seed's policy.")]


@app.command()
def plot(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")] = Path("curves.png"),
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help="A metric of the evaluations, or a key of the log. Several, as in return,loss. "
            "[Each run's objective]"
        ),
    ] = None,
    x: Annotated[str, typer.Option("--x", help="steps or time.")] = "steps",
    smooth: Annotated[int, typer.Option(help="Average over this many points.")] = 1,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="In inches, as in 6x4.")] = None,
    title: Annotated[str | None, typer.Option(help="Above the panels.")] = None,
    xlabel: Annotated[str | None, typer.Option(help="Below each panel.")] = None,
    ylabel: Annotated[list[str] | None, typer.Option(help="Give it once for each metric.")] = None,
) -> None:
    """Draw learning curves, with 95% intervals over seeds."""
    metrics = [name.strip() for given in metric or [] for name in given.split(",")] or None
    labels: dict[str, Any] = {"title": title, "xlabel": xlabel, "ylabel": ylabel or ()}
    with process.reporting():
        path = covey.plot(
            map(_named, runs), out, metric=metrics, x=x, smooth=smooth, size=_inches(size), **labels
        )
    print(path)


@app.command()
def report(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="An .html file.")] = Path("report.html"),
    metric: Annotated[
        str | None, typer.Option(help="A metric of the evaluations. [Each run's objective]")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help="max if more of --metric is better, min if less is.")
    ] = None,
    episodes: Annotated[bool, typer.Option(help="Show an episode of each method.")] = True,
    trust: Trust = False,
) -> None:
    """Compare runs on one page. Also write its table as CSV and LaTeX, and marl-eval's JSON."""
    process.prepare()
    with process.reporting(), process.telling() as progress:
        how: dict[str, Any] = {"episodes": episodes, "trust": trust, "progress": progress}
        paths = covey.report(map(_named, runs), out, metric=metric, mode=mode, **how)
    print(*paths, sep="\n")


@app.command()
def video(
    run: RunPath,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A .gif or .mp4. [RUN/episode.gif]")] = None,
    seed: SeedOption = 0,
    best: Best = False,
    episode: Annotated[int, typer.Option(help="Another number gives another episode.")] = 0,
    steps: Annotated[int, typer.Option(help="The most steps to show.")] = 1000,
    fps: Annotated[float, typer.Option(help="Frames a second.")] = 10,
    observations: Annotated[
        bool, typer.Option("--observations", help="Show what the agents see.")
    ] = False,
    trust: Trust = False,
) -> None:
    """Record an episode, in the run's own environment or another (env.id=...)."""
    process.prepare()
    with process.reporting():
        options = {"seed": seed, "best": best, "episode": episode, "steps": steps}
        options["observations"] = observations
        path = covey.video(run, overrides or [], out=out, fps=fps, trust=trust, **options)
    print(path)


@app.command()
def export(
    run: RunPath,
    out: Annotated[Path | None, typer.Option(help="A .jax or .onnx file. [RUN/policy.jax]")] = None,
    seed: SeedOption = 0,
    best: Best = False,
    greedy: Annotated[
        bool | None, typer.Option("--greedy/--sample", help="How PPO acts. [As it was scored]")
    ] = None,
    group: Annotated[str | None, typer.Option(help="Only this group's policy.")] = None,
    trust: Trust = False,
) -> None:
    """Write a policy as one file that runs with JAX alone, or with an ONNX runtime."""
    process.prepare()
    with process.reporting():
        path = covey.export(run, out, seed=seed, best=best, greedy=greedy, group=group, trust=trust)
    from covey.deploy.export import signature

    process.console.print(signature(path))
    print(path)


@app.command()
def play(
    run: RunPath,
    overrides: Overrides = None,
    seat: Annotated[str, typer.Option(help="Yours: its number, or its agent's name.")] = "0",
    seed: SeedOption = 0,
    best: Best = False,
    episode: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, help="The same number deals the same game.")
    ] = None,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Take a seat in a game, from the terminal. The run's policy takes the others."""
    process.prepare()
    from covey.deploy.play import HumanPlay

    def ask(prompt: str) -> str:
        say(prompt, nl=False)
        if not (line := sys.stdin.readline()):
            raise InputError("The input ended before the game did.")
        return line

    say = partial(typer.echo, err=as_json)
    with process.reporting():
        table = HumanPlay(
            run, overrides or [], say, ask, seat=seat, seed=seed, best=best, trust=trust
        )
        result = table.play(episode)
    if as_json:
        print(json.dumps(result))


def _named(argument: str) -> Any:
    """`NAME=RUN` as a pair. A folder that exists is never split, and a name may hold '=' too."""
    splits = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument) if sign == "="]
    found = (
        split for split in [("", argument), *splits] if os.path.exists(os.path.expanduser(split[1]))
    )
    return next(found, splits[-1] if splits else argument)


def _inches(size: str | None) -> Any:
    try:
        return size and tuple(map(float, re.split("[xX×,]", size)))
    except ValueError:
        raise InputError(
            f"--size: should be a width and a height, as in 6x4, not {size}."
        ) from None
