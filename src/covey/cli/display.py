"""The text that the command shows: a run's progress, its scores, and an environment's check."""

import copy
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from covey.cli.console import console
from covey.config.experiment import Experiment
from covey.core.digits import format_number, format_plus_minus
from covey.core.settings import JsonDict
from covey.core.system import shell_quote
from covey.training.monitor import Monitor

# `covey --help` imports this module, so whatever imports JAX or SciPy is imported where it is used.
if TYPE_CHECKING:
    from covey.planning.plan import RunPlan

_TEAM_REWARDS = {
    "shared": "shared by all agents",
    "sum": "the agents' sum",
    None: "none, as the agents are opposed",
}
_LABEL_WIDTH = 14


class ProgressDisplay(Monitor):
    """Shows a live bar with the latest score on a terminal, or else a line for each evaluation.

    Args:
        stop: An event that asks the run to stop.
    """

    def __init__(self, stop: Event) -> None:
        self._stop = stop
        self._silent = False
        self.bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
            refresh_per_second=2,
            transient=True,
        )
        self._task = self.bar.add_task("preparing", total=None)
        self._label = ""
        self._is_parallel = False

    def for_parallel_run(self) -> "ProgressDisplay":
        """Return a display that shares this one's bar, and names its run on each line."""
        other = copy.copy(self)
        other._is_parallel = True
        return other

    def silence(self) -> None:
        """Show nothing. In a distributed run, only the leading process shows progress."""
        self._silent = True
        self.bar.disable = True

    def announce(self, text: str) -> None:
        """Show what a study is about to do."""
        self.bar.reset(self._task, description=text)
        self._print(text)

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        from covey.planning.plan import read_plan

        plan = read_plan(experiment)
        self.experiment = experiment
        self._seeds = len(record.get("new_seeds", range(experiment.seeds)))
        if self._is_parallel:
            self._label = f"{path.name}: "
        self._score_names = _scores_to_show(plan)
        self._scores = ""
        self._latest_evaluations: dict[int, JsonDict] = {}
        self._first_report: tuple[float, int] | None = None
        self._print(_describe_start(path, plan, record))
        self.bar.reset(self._task, description="compiling")

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        now = time.perf_counter()
        if self._first_report is None:  # The rate is measured from here, to leave out compiling.
            self._first_report = (now, steps)
        first_time, first_steps = self._first_report
        rate = (steps - first_steps) * self._seeds / max(now - first_time, 1e-9)

        evaluated = any("eval/return" in row for row in rows)
        if evaluated:
            self._scores = self._latest_scores(rows)
        status = f"{self._label}{steps:,} steps  {rate:,.0f}/s  {self._scores}"
        self.bar.update(
            self._task, total=self.experiment.total_steps, completed=steps, description=status
        )
        if evaluated and self.bar.disable:
            self._print(status)

    def evaluating(self, *, final: bool) -> None:
        activity = "evaluating the final and the best policy" if final else "evaluating"
        self.bar.update(self._task, description=f"{self._label}{activity}  {self._scores}")
        if final and self.bar.disable:
            self._print(self._label + activity.capitalize())

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def _latest_scores(self, rows: list[JsonDict]) -> str:
        """Average each seed's latest evaluation. Seeds may be evaluated at different steps."""
        self._latest_evaluations |= {row["seed"]: row for row in rows if "eval/return" in row}
        failed = {row["seed"] for row in rows if row.get("failed")}
        live = [row for seed, row in self._latest_evaluations.items() if seed not in failed]
        parts = []
        for name in self._score_names:
            mean = fmean(row[f"eval/{name}"] for row in live)
            parts.append(f"{name} {format_number(mean)}")
        if failed:
            parts.append(f"({len(failed)} failed)")
        return "  ".join(parts)

    def _print(self, text: str) -> None:
        if not self._silent:
            console.print(text)


def _scores_to_show(plan: "RunPlan") -> list[str]:
    """Return the names of the scores to show during training, beginning with the objectives."""
    teams = [name for name, group in plan.groups.items() if group.team_reward != "opposed"]
    if not plan.opposed:
        headline = ["return"]
    elif teams or plan.has_several_groups:  # The sum of opponents' returns means nothing.
        headline = [f"{name}/return" for name in teams]
    else:  # In self-play, only the games against a fixed opponent show progress.
        matchup = next(matchup for matchup in plan.matchups if matchup.group)
        headline = [f"{matchup.prefix}win_rate", f"{matchup.prefix}loss_rate"]
    return list(dict.fromkeys([*plan.objectives.values(), *headline]))


def _describe_start(path: Path, plan: "RunPlan", record: JsonDict) -> str:
    experiment = plan.experiment
    devices = record["devices"]
    seeds = _count(experiment.seeds, "seed")
    if "new_seeds" in record:
        seeds += f" ({len(record['new_seeds'])} new)"
    lines = [
        f"{experiment.algo.name} on {experiment.env.id}: {experiment.total_steps:,} steps, "
        f"{seeds}, in {path}",
        _describe_environment(record["reading"]),
    ]
    lines.append(_describe_discounts(plan))
    if plan.groups:
        lines.append("Groups: " + "; ".join(_describe_group(plan, name) for name in plan.groups))
    lines.append(
        f"{len(devices)} × {devices[0]}, {record['kernels']} kernels, "
        f"about {decimal(record['memory_bytes'])} of arrays, "
        f"one update per {format_number(record['steps_per_update'])} steps"
    )
    return "\n".join(lines)


def _describe_discounts(plan: "RunPlan") -> str:
    """State the discount, whose default depends on the environment's horizon."""
    discounts = [
        f"{algo.gamma:g} in {group}" if group else f"{algo.gamma:g}"
        for group, algo in plan.algorithms.items()
    ]
    return f"Discount (algo.gamma): {', '.join(discounts)}"


def _describe_group(plan: "RunPlan", name: str) -> str:
    group = plan.groups[name]
    player = group.play
    if group.learns:
        player = plan.algorithms[name if plan.has_several_groups else ""].name
        if group.team_reward == "opposed":
            player += " in self-play"
    return f"{name} in seats {list(group.seats)}, {player}"


# Scores.


def describe_run(
    path: Path, result: JsonDict, pictures: dict[str, Path], objectives: Sequence[str] = ()
) -> str:
    """Describe a finished run: its scores, its speed, its pictures and what to try next."""
    lines = [
        describe_score("Final policy", result, objectives),
        describe_score("Best policy", result["absolute"], objectives),
    ]
    if result["standard_error"] is not None:
        lines.append("The number after ± is the half-width of the 95% interval over seeds.")
    lines.append(
        f"{result['steps']:,} steps per seed, at {result['steps_per_second']:,.0f} steps per "
        f"second in total, after {result['compile_seconds']:.0f} s of compiling"
    )
    lines += [f"{caption}: {picture}" for caption, picture in pictures.items()]
    folder = shell_quote(path)
    lines += [
        "",
        "Try next:",
        f"  covey eval {folder} --best",
        f"  covey resume {folder} total_steps={2 * result['steps']}",
        f"  covey report {folder}",
        "  covey list",
    ]
    return "\n".join(lines)


def describe_score(label: str, summary: JsonDict, objectives: Iterable[str] = ()) -> str:
    """Describe an evaluation's summary, beginning with the run's `objectives`."""
    from covey.evaluation.summary import scores_by_seed

    by_seed = scores_by_seed(summary)
    groups = summary.get("groups", {})
    on_group_lines = {f"{name}/return" for name in groups}
    for name, group in groups.items():
        on_group_lines |= {f"{name}/{opponent}/return" for opponent in group["against"]}

    with_intervals = [name for name in objectives if name in by_seed and name not in on_group_lines]
    if "win_rate" not in summary:  # The sum of opponents' returns means nothing.
        with_intervals.append("return")
    figures = {name: _mean_over_seeds(by_seed[name]) for name in with_intervals}
    for name, value in summary["metrics"].items():
        if "/" not in name or name == "pool/return":
            figures.setdefault(name, format_number(value))
    if figures:
        label += ": " + ", ".join(f"{name} {figure}" for name, figure in figures.items())

    failed = summary["failed_seeds"]
    seeds = _count(len(summary["returns"]) - len(failed), "seed")
    if failed:
        seeds += f"; {failed} failed"
    lines = [f"{label} ({_count(summary['episodes'], 'episode')}, {seeds})"]
    for name, group in groups.items():
        lines += _group_lines(name, group, by_seed)
    return "\n".join(lines)


def _mean_over_seeds(scores: list[float | None]) -> str:
    """Format the mean of the seeds that did not fail, with the half-width of its 95% interval."""
    import numpy as np

    from covey.analysis import statistics

    mean = statistics.mean(np.array([score for score in scores if score is not None], float))
    return format_plus_minus(mean.value, mean.margin)


def _group_lines(name: str, group: JsonDict, by_seed: JsonDict) -> Iterator[str]:
    for opponent, scores in group["against"].items():
        mean_return = _mean_over_seeds(by_seed[f"{name}/{opponent}/return"])
        yield (
            f"  {name} against {opponent}: return {mean_return}; wins {scores['win_rate']:.1%}, "
            f"draws {scores['draw_rate']:.1%}, losses {scores['loss_rate']:.1%}"
        )
    only_opponents_count = group["self_play"] and group["against"]
    if group["return"] is not None and not only_opponents_count:
        yield f"  {name}: return {_mean_over_seeds(group['returns'])}"


# Environments. `env` is the description that `covey check --json` prints and run.json stores.


def describe_check(env: JsonDict) -> str:
    """Describe the result of `covey check` as a table, followed by its warnings."""
    agents = str(env["agents"])
    if env["names"]:
        agents += ": " + ", ".join(env["names"])
    actions = env["actions"]
    if env["turns"]:
        actions += ", in turn"
    rows = {
        "Agents": textwrap.shorten(agents, 80),
        "Observation": ("\n" + " " * _LABEL_WIDTH).join(_observation_parts(env)),
        "Global state": env["state"] or "none",
        "Actions": actions,
        "Masks": env["masks"] or "none",
        "Team reward": _TEAM_REWARDS[env["team_reward"]]
        if env["agents"] > 1
        else "the agent's reward",
    }
    if env["team_reward"] is None:
        rows["Groups"] = _describe_sides(env)
    rows |= {
        "Horizon": _describe_horizon(env),
        "Keys of info": ", ".join(env["info"]) or "none",
        "Metrics": ", ".join(env["metrics"]) or "none",
        "Random play": _describe_random_play(env),
        "Speed": f"{env['steps_per_second']:,.0f} steps per second, in "
        + _count(env["copies"], "parallel environment"),
    }
    table = [f"{label:{_LABEL_WIDTH}}{text}" for label, text in rows.items()]
    warnings = [f"Warning: {text}" for text in env["warnings"]] or ["No warnings."]
    return "\n".join([*table, "", *warnings])


def _describe_environment(env: JsonDict) -> str:
    """Describe an environment in two lines."""
    observation = textwrap.shorten("; ".join(_observation_parts(env)), 200)
    rules = f"Actions: {env['actions']}"
    if env["masks"]:
        rules += f", masked by {env['masks']}"
    if env["turns"]:
        rules += ", in turn"
    if env["agents"] > 1:
        rules += f"; team reward: {_TEAM_REWARDS[env['team_reward']]}"
    rules += f"; horizon: {_describe_horizon(env)}"
    return f"{_count(env['agents'], 'agent')}, seeing {observation}\n{rules}"


def _describe_random_play(env: JsonDict) -> str:
    if env["return"] is None:
        return "no episode ended"
    length = format_number(env["episode_length"])
    episodes = _count(env["episodes"], "episode")
    if env["team_reward"] is None and env["agents"] > 1:
        return f"{length} steps an episode ({episodes})"
    if env["standard_error"] is not None:
        episodes += f"; standard error {format_number(env['standard_error'])}"
    return f"return {format_number(env['return'])}, in {length} steps ({episodes})"


def _describe_sides(env: JsonDict) -> str:
    if not env["groups"]:
        return "one, for self-play"
    return "; ".join(f"{name} in seats {list(seats)}" for name, seats in env["groups"].items())


def _observation_parts(env: JsonDict) -> list[str]:
    parts = env["observation"].items()
    return [text if name == "observation" else f"{name}: {text}" for name, text in parts]


def _describe_horizon(env: JsonDict) -> str:
    steps = _count(env["horizon"], "step")
    return steps if env["horizon_declared"] else f"not declared, so cut at {steps}"


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
