"""What the command shows of a run: its progress, and its result."""

import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from covey.cli.process import console
from covey.config.experiment import Experiment
from covey.core.digits import plain, plus_minus
from covey.core.groups import GroupConfig
from covey.core.settings import JsonDict
from covey.core.system import shell_word
from covey.training.monitor import Monitor

if TYPE_CHECKING:
    from covey.planning.plan import RunPlan

_TEAM_REWARDS = {
    "shared": "one that all share",
    "sum": "the agents' sum",
    None: "none, as they are opposed",
}


class ProgressDisplay(Monitor):
    """A live bar with the latest score on a terminal; elsewhere, a line for each evaluation."""

    def __init__(self, stop: Event) -> None:
        self._stop = stop
        self._print: Callable[[str], None] = console.print
        self._first: tuple[float, int] | None = None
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

    def silence(self) -> None:
        self._print, self.bar.disable = lambda text: None, True

    def announce(self, text: str) -> None:
        """What a study is about to do."""
        self.bar.reset(self._task, description=text)
        self._print(text)

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        from covey.planning.plan import read_plan  # It imports JAX, which --help must not.

        plan = read_plan(experiment)
        self._shown = list(dict.fromkeys([*plan.objectives.values(), *_headline(plan)]))
        self._experiment, self._first, self._score = experiment, None, ""
        self._latest: dict[int, JsonDict] = {}
        devices = record["devices"]
        self._print(
            f"{experiment.algo.name} on {experiment.env.id}: {experiment.total_steps:,} steps, "
            f"{_count(experiment.seeds, 'seed')}, in {path}\n"
            f"{_in_brief(record['reading'])}\n{_cast(experiment)}"
            f"{len(devices)} × {devices[0]}, {record['kernels']} kernels, "
            f"about {decimal(record['memory_bytes'])} of arrays, "
            f"one update per {plain(record['steps_per_update'])} steps"
        )
        self.bar.reset(self._task, description="compiling")

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        now, experiment = time.perf_counter(), self._experiment
        self._first = began, start = self._first or (now, steps)
        rate = (steps - start) * experiment.seeds / max(now - began, 1e-9)
        evaluated = [row for row in rows if "eval/return" in row]
        if evaluated:
            self._score = self._latest_scores(rows)
        status = f"{steps:,} steps  {rate:,.0f}/s  {self._score}"
        self.bar.update(
            self._task, total=experiment.total_steps, completed=steps, description=status
        )
        if evaluated and self.bar.disable:
            self._print(status)

    def _latest_scores(self, rows: list[JsonDict]) -> str:
        """Average each seed's latest evaluation. Seeds may be evaluated at different steps."""
        self._latest |= {row["seed"]: row for row in rows if "eval/return" in row}
        failed = {row["seed"] for row in rows if row.get("failed")}
        live = [row for seed, row in self._latest.items() if seed not in failed]
        parts = [
            f"{name} {plain(fmean(row[f'eval/{name}'] for row in live))}" for name in self._shown
        ]
        if failed:
            parts.append(f"({len(failed)} failed)")
        return "  ".join(parts)

    def evaluating(self, *, final: bool) -> None:
        what = "evaluating the final and the best policy" if final else "evaluating"
        self.bar.update(self._task, description=f"{what}  {self._score}")
        if final and self.bar.disable:
            self._print(what.capitalize())

    def should_stop(self) -> bool:
        return self._stop.is_set()


def describe_score(label: str, score: JsonDict, objectives: Iterable[str] = ()) -> str:
    """Describe an evaluation, beginning with the `objectives` that its run is judged by."""
    by_seed = {"return": score["returns"]} | score["metrics_by_seed"]
    if "episode_lengths" in score:
        by_seed["episode_length"] = score["episode_lengths"]
    groups = score.get("groups", {})
    on_group_lines = {f"{name}/return" for name in groups}
    for name, group in groups.items():
        on_group_lines |= {f"{name}/{opponent}/return" for opponent in group["against"]}

    first = [name for name in objectives if name in by_seed and name not in on_group_lines]
    if "win_rate" not in score:  # The sum of opposed agents' returns is no score.
        first.append("return")
    figures = {name: _over_seeds(by_seed[name]) for name in first}
    for name, value in score["metrics"].items():
        if "/" not in name or name == "pool/return":
            figures.setdefault(name, plain(value))
    if figures:
        label += ": " + ", ".join(f"{name} {figure}" for name, figure in figures.items())

    failed = score["failed_seeds"]
    seeds = _count(len(score["returns"]) - len(failed), "seed")
    if failed:
        seeds += f"; {failed} failed"
    lines = [f"{label} ({_count(score['episodes'], 'episode')}, {seeds})"]
    for name, group in groups.items():
        lines += _group_lines(name, group, by_seed)
    return "\n".join(lines)


def _over_seeds(scores: list[float | None]) -> str:
    """Write the mean of the seeds that did not fail, and half of its 95% interval."""
    import numpy as np

    from covey.analysis import statistics

    mean = statistics.mean(np.array([score for score in scores if score is not None], float))
    return plus_minus(mean.value, mean.margin)


def _group_lines(name: str, group: JsonDict, by_seed: JsonDict) -> Iterator[str]:
    against = group["against"]
    for other, x in against.items():
        yield (
            f"  {name} against {other}: return {_over_seeds(by_seed[f'{name}/{other}/return'])}; "
            f"wins {x['win_rate']:.1%}, draws {x['draw_rate']:.1%}, losses {x['loss_rate']:.1%}"
        )
    if group["return"] is not None and not (against and group["self_play"]):
        yield f"  {name}: return {_over_seeds(group['returns'])}"


def describe_result(
    path: Path, result: JsonDict, pictures: dict[str, Path], objectives: Sequence[str] = ()
) -> str:
    folder = shell_word(path)
    scores = [
        describe_score("Final policy", result, objectives),
        describe_score("Best policy", result["absolute"], objectives),
    ]
    if result["standard_error"] is not None:
        scores.append("After a ± is half of the 95% interval over seeds.")
    return "\n".join(
        [
            *scores,
            f"{result['steps']:,} steps a seed, at {result['steps_per_second']:,.0f} a second in "
            f"all, after {result['compile_seconds']:.0f} s of compiling",
            *(f"{name}: {picture}" for name, picture in pictures.items()),
            "",
            "Try next:",
            f"  covey eval {folder} --best",
            f"  covey resume {folder} total_steps={2 * result['steps']}",
            f"  covey report {folder}",
            "  covey list",
        ]
    )


def describe_check(found: JsonDict) -> str:
    names = ", ".join(found["names"])
    lines = {
        "Agents": textwrap.shorten(str(found["agents"]) + (f": {names}" if names else ""), 80),
        "Observation": f"\n{'':14}".join(_parts(found)),
        "Global state": found["state"] or "none",
        "Actions": found["actions"] + ", in turn" * found["turns"],
        "Masks": found["masks"] or "none",
        "Team reward": _TEAM_REWARDS[found["team_reward"]] if found["agents"] > 1 else "its own",
        **({"Groups": _groups(found)} if found["team_reward"] is None else {}),
        "Horizon": _horizon(found),
        "Keys of info": ", ".join(found["info"]) or "none",
        "Metrics": ", ".join(found["metrics"]) or "none",
        "Random play": _random_play(found),
        "Speed": f"{found['steps_per_second']:,.0f} steps a second, in {found['copies']} copies",
    }
    warnings = [f"Warning: {text}" for text in found["warnings"]] or ["No warnings."]
    return "\n".join([*(f"{name:14}{text}" for name, text in lines.items()), "", *warnings])


def _random_play(found: JsonDict) -> str:
    if found["return"] is None:
        return "no episode ended"
    length = plain(found["episode_length"])
    episodes = _count(found["episodes"], "episode")
    if found["team_reward"] is None and found["agents"] > 1:
        return f"{length} steps an episode ({episodes})"
    if found["standard_error"] is not None:
        episodes += f"; standard error {plain(found['standard_error'])}"
    return f"return {plain(found['return'])}, in {length} steps ({episodes})"


def _headline(plan: "RunPlan") -> list[str]:
    """The scores to show as it trains. A sum over opponents is none."""
    if not plan.opposed:
        return ["return"]
    (first, group), *others = plan.groups.items()
    if not others and group.team_reward == "opposed":
        opponent = next(iter(plan.opponents))
        return [f"{first}/{opponent}/{rate}" for rate in ("win_rate", "loss_rate")]
    return [f"{k}/return" for k, x in plan.groups.items() if x.team_reward != "opposed"]


def _cast(experiment: Experiment) -> str:
    def role(group: GroupConfig) -> str:
        how = " in self-play" * (group.team_reward == "opposed")
        return group.algo.get("name", experiment.algo.name) + how if group.learns else group.play

    cast = (f"{k} in seats {[*x.seats]}, {role(x)}" for k, x in experiment.groups.items())
    return f"Groups: {'; '.join(cast)}\n" * bool(experiment.groups)


def _in_brief(reading: JsonDict) -> str:
    seen = "; ".join(_parts(reading))
    masks = f", masked by {reading['masks']}" if reading["masks"] else ""
    masks += ", in turn" * reading["turns"]
    team = f"team reward: {_TEAM_REWARDS[reading['team_reward']]}; " * (reading["agents"] > 1)
    return (
        f"{_count(reading['agents'], 'agent')}, seeing {textwrap.shorten(seen, 200)}\n"
        f"Actions: {reading['actions']}{masks}; {team}horizon: {_horizon(reading)}"
    )


def _groups(reading: JsonDict) -> str:
    sides = (f"{name} in seats {[*seats]}" for name, seats in (reading["groups"] or {}).items())
    return "; ".join(sides) or "one, for self-play"


def _parts(reading: JsonDict) -> list[str]:
    parts = reading["observation"].items()
    return [words if name == "observation" else f"{name}: {words}" for name, words in parts]


def _horizon(reading: JsonDict) -> str:
    steps = _count(reading["horizon"], "step")
    return steps if reading["horizon_declared"] else f"not declared, so cut at {steps}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
