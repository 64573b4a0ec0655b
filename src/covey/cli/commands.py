"""The commands and their arguments."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli import process
from covey.cli.display import describe_check, describe_score
from covey.cli.modules import FindingModules
from covey.cli.running import show_run
from covey.config.loading import commented_yaml, load_experiment, preset_names, refuse_early
from covey.config.results import describe_result, read_results
from covey.envs.config import BUILT_IN, SUITES
from covey.training.monitor import Monitor

DEMO = ("vdn/spread-fast", "seeds=2", "total_steps=6e6", "eval.points=30")

app = typer.Typer(
    cls=FindingModules,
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

    def start(monitor: Monitor) -> "covey.Run":
        return covey.train(source, overrides, out=out, trust=trust, monitor=monitor)

    show_run(start, as_json, deterministic, film=demo)


@app.command(cls=process.TakingSettings)
def resume(
    run: RunPath,
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[total_steps=N]")] = None,
    as_json: AsJson = False,
    deterministic: Deterministic = False,
    trust: Trust = False,
) -> None:
    """Go on from a run's newest checkpoint."""

    def start(monitor: Monitor) -> "covey.Run":
        return covey.resume(run, overrides or [], trust=trust, monitor=monitor)

    show_run(start, as_json, deterministic)


@app.command("eval")
def evaluate(
    run: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes for each seed.")] = None,
    against: Annotated[
        str | None,
        typer.Option(help="The opponent: random, py:MODULE:FUNCTION, or RUN[:SEED][@best|@STEP]."),
    ] = None,
    best: Best = False,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Score a run's policies, in its own environment or another (env.id=...)."""
    process.prepare()
    with process.reporting():
        opened = covey.Run(run, trust=trust)
        score = opened.evaluate(
            overrides or [], episodes=episodes, best=best, against=against, trust=trust
        )
    label = "Best policy" if best else "Final policy" if opened.result else "Latest policy"
    objectives = opened.plan.objectives.values()
    print(json.dumps(score) if as_json else describe_score(label, score, objectives))


@app.command(cls=process.TakingSettings)
def check(
    env_id: Annotated[str, typer.Argument(metavar="ENV_ID", help="As for env.id.")],
    overrides: Overrides = None,
    seconds: Annotated[float, typer.Option(help="How long to play.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Play an environment at random. Say how covey reads it, and what would spoil learning."""
    process.prepare()
    with process.reporting():
        found = covey.check(env_id.removeprefix("env.id="), overrides or [], seconds=seconds)
    print(json.dumps(found) if as_json else describe_check(found))


@app.command("list")
def list_all() -> None:
    """Show the presets and the environments."""
    print("Presets (ALGO suits any environment; ALGO/TASK is made for one):")
    results = read_results()
    for name in preset_names():
        if "/" in name:
            task = load_experiment(name).env.id
            print(f"  {name:30}{task:46}{describe_result(results.get(name))}")
        else:
            print(f"  {name}")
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
