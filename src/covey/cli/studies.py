"""The commands that take runs further: to pictures, tables, better settings and deployment."""

import json
import logging
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import covey
from covey.cli import process
from covey.cli.commands import AsJson, Best, Overrides, RunPath, Trust, app
from covey.cli.display import ProgressDisplay
from covey.core.errors import InputError
from covey.core.plugins import import_extra

RunNames = Annotated[
    list[str],
    typer.Argument(metavar="[NAME=]RUN...", help="Run folders. NAME is what to call the method."),
]
MetricOption = Annotated[
    str, typer.Option(help="A metric of the evaluations, or a key of the log.")
]
SeedOption = Annotated[int, typer.Option(help="Which seed's policy.")]


@app.command()
def plot(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="A .png, .pdf or .svg file.")] = Path("curves.png"),
    metric: MetricOption = "return",
    x: Annotated[str, typer.Option("--x", help="steps or time.")] = "steps",
) -> None:
    """Draw learning curves, with bootstrap bands over seeds."""
    with process.reporting():
        path = covey.plot(map(_named, runs), out, metric=metric, x=x)
    print(path)


@app.command()
def report(
    runs: RunNames,
    out: Annotated[Path, typer.Option(help="An .html file.")] = Path("report.html"),
    metric: MetricOption = "return",
    episodes: Annotated[bool, typer.Option(help="Show an episode of each method.")] = True,
    trust: Trust = False,
) -> None:
    """Compare runs on one page. Also write its table as CSV and LaTeX, and marl-eval's JSON."""
    process.prepare()
    with process.reporting():
        paths = covey.report(map(_named, runs), out, metric=metric, episodes=episodes, trust=trust)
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
    out: Annotated[Path | None, typer.Option(help="A .jax file. [RUN/policy.jax]")] = None,
    seed: SeedOption = 0,
    best: Best = False,
    greedy: Annotated[
        bool | None, typer.Option("--greedy/--sample", help="How PPO acts. [As it was scored]")
    ] = None,
    group: Annotated[str | None, typer.Option(help="Only this group's policy.")] = None,
    trust: Trust = False,
) -> None:
    """Write a policy as one file that runs with JAX alone."""
    process.prepare()
    with process.reporting():
        path = covey.export(run, out, seed=seed, best=best, greedy=greedy, group=group, trust=trust)
    from covey.studies.export import signature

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
    from covey.studies.playing import Table

    def ask(prompt: str) -> str:
        say(prompt, nl=False)
        if not (line := sys.stdin.readline()):
            raise InputError("The input ended before the game did.")
        return line

    say = partial(typer.echo, err=as_json)
    with process.reporting():
        table = Table(run, overrides or [], say, ask, seat=seat, seed=seed, best=best, trust=trust)
        result = table.play(episode)
    if as_json:
        print(json.dumps(result))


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
    display = ProgressDisplay(process.catch_interrupts())
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers may share a GPU.
    process.prepare()
    with process.reporting(), display.bar:
        import_extra("optuna", "sweep", "A sweep").logging.set_verbosity(logging.WARNING)
        how: dict[str, Any] = {"trials": trials, "search": search, "prune": prune}
        found = covey.sweep(
            preset, overrides or [], out=out, space=space, storage=storage, monitor=display, **how
        )
    if display.should_stop():
        process.console.print("Stopped and saved. Give the same command to go on.")
        raise typer.Exit(process.INTERRUPTED)
    print(json.dumps(found) if as_json else _describe_sweep(found))
    if found["best"] is None and all(t["status"] != "unfinished" for t in found["trials"]):
        process.console.print("Error: every trial failed.", style="red")
        raise typer.Exit(1)


def _named(argument: str) -> Any:
    """`NAME=RUN` as a pair. A folder that exists is never split, and a name may hold '=' too."""
    splits = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument) if sign == "="]
    found = (
        split for split in [("", argument), *splits] if os.path.exists(os.path.expanduser(split[1]))
    )
    return next(found, splits[-1] if splits else argument)


def _describe_sweep(found: dict[str, Any]) -> str:
    lines = []
    for trial in found["trials"]:
        score = trial["status"] if trial["score"] is None else f"{trial['score']:.4g}"
        settings = " ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in trial["settings"].items()
        )
        lines.append(f"{score:>10}  {Path(trial['path']).name:10} {settings}")
    if found["best"]:
        lines += ["", f"Train the best with: covey train {shlex.quote(found['best'])}"]
    return "\n".join(lines)
