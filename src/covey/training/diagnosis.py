"""Why a run is not learning. It is read from the log alone, so a report can say it again later."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.core.digits import plain
from covey.core.settings import JsonDict
from covey.core.spec import Continuous, EnvSpec
from covey.evaluation.baselines import Baselines
from covey.evaluation.summary import scores_by_seed
from covey.learning.config import LearnerConfig
from covey.planning.plan import RunPlan
from covey.runs.folder import RunFolder
from covey.runs.run import Run

EARLY = 0.3
"""The share of a run by which a reward should have been seen, and in which entropy should last."""
COLLAPSED = 0.05
"""A share of the most entropy that choices can have; or a deviation, of continuous actions."""
SLACK = 10.0
"""The size of value that a network may give before it has learned anything."""
MOST_LISTED = 5
"""A message gives the scores of at most this many seeds."""


class Finding(NamedTuple):
    """`kind` is values, entropy, reward or score, after any group's name and a slash."""

    kind: str
    seeds: list[int]
    step: int
    text: str

    def __str__(self) -> str:
        seeds = ", ".join(map(str, self.seeds))
        return f"Seed{'s' * (len(self.seeds) > 1)} {seeds}, at step {self.step:,}: {self.text}"


@dataclass
class _History:
    """What one seed's log has shown so far."""

    lowest: float = math.inf
    highest: float = -math.inf
    shortest: float = math.inf
    longest: float = -math.inf
    ahead: bool | None = None  # Of random play, when it was last scored.

    def add(self, row: JsonDict) -> None:
        self.lowest = min(self.lowest, row["lowest_reward"])
        self.highest = max(self.highest, row["highest_reward"])
        if length := row.get("train/episode_length"):
            self.shortest, self.longest = min(self.shortest, length), max(self.longest, length)


class Diagnosis:
    """Each kind of fault is given out once. Seeds that show it later join it in `findings`."""

    def __init__(self, plan: RunPlan, spec: EnvSpec, baselines: Baselines | None) -> None:
        self._experiment = plan.experiment
        self._objectives = plan.objectives
        self._spec = spec
        self._baselines = baselines
        self._learners = {f"{group}/" if group else "": x for group, x in plan.learners.items()}
        self._histories: dict[int, _History] = defaultdict(_History)
        self.findings: dict[str, Finding] = {}

    def read(self, rows: Iterable[JsonDict]) -> list[Finding]:
        """What is new in the log's next lines."""
        sound = (row for row in rows if "lowest_reward" in row)
        return self._keep(
            (row["seed"], row["step"], *x) for row in sound for x in self._faults(row)
        )

    def conclude(self, result: JsonDict) -> list[Finding]:
        """What is new in a finished run's result."""
        baselines = self._baselines
        if not baselines:
            return []
        scores = scores_by_seed(result)
        sign = self._experiment.eval.sign
        faults = []
        for side, name in self._objectives.items():
            behind = {
                seed: score
                for seed, score in enumerate(scores.get(name, ()))
                if score is not None
                if baselines.beaten(name, score, result["episodes"], sign) is False
            }
            if behind:
                kind = f"{side}/score".lstrip("/")
                text = _not_ahead(name, behind, baselines.random[name], sign)
                faults += [(seed, result["steps"], kind, text) for seed in behind]
        return self._keep(faults)

    def _keep(self, faults: Iterable[tuple[int, int, str, str]]) -> list[Finding]:
        known = len(self.findings)
        for seed, step, kind, text in faults:
            seeds = self.findings.setdefault(kind, Finding(kind, [], step, text)).seeds
            seeds[:] = sorted({*seeds, seed})
        return list(self.findings.values())[known:]

    def _faults(self, row: JsonDict) -> Iterator[tuple[str, str]]:
        (history := self._histories[row["seed"]]).add(row)
        history.ahead = history.ahead if (ahead := self._ahead(row)) is None else ahead
        early = row["step"] < EARLY * self._experiment.total_steps
        if not early and (text := self._unrewarded(history)):
            yield "reward", text
        for prefix, algo in self._learners.items():
            own = _numbers(row, prefix)
            setting = f"groups.{prefix[:-1]}.algo" if prefix else "algo"
            if text := self._impossible(own, history, algo, setting):
                yield f"{prefix}values", text
            if early and history.ahead is False and (text := self._collapsed(own, algo, setting)):
                yield f"{prefix}entropy", text

    def _ahead(self, row: JsonDict) -> bool | None:
        """Whether a line's score beats random play, if that can be told."""
        experiment = self._experiment
        counts = {"eval": experiment.eval.episodes, "train": row.get("train/episodes", 0)}
        for where, episodes in counts.items() if self._baselines else ():
            verdicts = {
                self._baselines.beaten(name, row[f"{where}/{name}"], episodes, experiment.eval.sign)  # type: ignore[union-attr]
                for name in self._objectives.values()
                if f"{where}/{name}" in row
            }
            if verdicts - {None}:
                return True in verdicts
        return None

    def _impossible(self, row: JsonDict, seen: _History, algo: LearnerConfig, setting: str) -> str:
        """Values may overshoot by as much again as the rewards allow."""
        if (value := row.get("q_mean", row.get("value_mean"))) is None:
            return ""
        unit = algo.reward_scale * row["reward_rescale"]
        steps = 1 / (1 - algo.gamma) if algo.gamma < 1 else self._spec.horizon
        bonus = abs(row.get("intrinsic_reward", 0)) * self._spec.agents
        bonus += getattr(algo, "population_entropy", 0) * abs(row.get("population_entropy", 0))
        bonus += row.get("temperature", 0) * abs(row.get("entropy", 0)) / unit
        low, high = steps * (min(seen.lowest, 0) - bonus), steps * (max(seen.highest, 0) + bonus)
        slack = max(high - low, SLACK / unit)
        if low - slack <= value / unit <= high + slack:
            return ""
        mends = [f"{setting}.gamma below 1"] * (algo.gamma == 1) + [f"a lower {setting}.lr"]
        mends += [f"a longer {setting}.target_period"] * hasattr(algo, "target_period")
        return (
            f"the mean value is {plain(value / unit)}, where the rewards allow only {plain(low)} "
            f"to {plain(high)}, so the values are diverging. Try {', or '.join(mends)}."
        )

    def _collapsed(self, row: JsonDict, algo: LearnerConfig, setting: str) -> str:
        if "entropy" not in row or not hasattr(algo, "entropy_weight"):
            return ""
        actions = self._spec.actions
        least = math.prod(actions.shape) * (
            math.log(COLLAPSED * math.sqrt(2 * math.pi * math.e))
            if isinstance(actions, Continuous)
            else COLLAPSED * math.log(actions.choices)
        )
        return (row["entropy"] < least) * (
            f"the policy's entropy has collapsed to {row['entropy']:.2g} before it has clearly "
            f"beaten random play, so it has stopped exploring. Try a higher "
            f"{setting}.entropy_weight, or a lower {setting}.lr."
        )

    def _unrewarded(self, seen: _History) -> str:
        """A reward that is the same at every step still teaches, if episodes may differ."""
        own, team = sorted((seen.lowest, seen.highest), key=abs)
        summed = self._spec.team_reward != "shared" and math.isclose(
            team, own * self._spec.agents, rel_tol=1e-5
        )
        if not (own == team or summed) or (own and seen.shortest != seen.longest):
            return ""
        explore = [
            x for x in ("entropy_weight", "epsilon_decay") if hasattr(self._experiment.algo, x)
        ]
        return (
            f"no reward but {own:.3g} has been seen, so there is nothing to learn from. "
            f"Try a higher {' or '.join([*(f'algo.{x}' for x in explore), 'total_steps'])}, a "
            "start from an easier task with init_from, or a shaped reward from env.wrappers."
        )


def _not_ahead(name: str, scores: dict[int, float], random: float, sign: int) -> str:
    """Describe the seeds whose final `scores` are not clearly better than random play's."""
    close = {seed: score for seed, score in scores.items() if sign * (score - random) > 0}
    behind = {seed: score for seed, score in scores.items() if seed not in close}
    verdicts = []
    if behind:
        verdicts.append(f"no better than random play's {plain(random)} ({_listed(behind)})")
    if close:
        verdicts.append(
            f"too close to random play's {plain(random)} to rule out luck ({_listed(close)})"
        )
    return (
        f"the final {name} is {', or '.join(verdicts)}. Try more total_steps, or another algo.lr; "
        "and see that `covey check` reads the environment as you mean it."
    )


def _listed(scores: dict[int, float]) -> str:
    each = [f"seed {seed} has {plain(score)}" for seed, score in scores.items()]
    if len(each) > MOST_LISTED:
        each[MOST_LISTED:] = [f"and {len(each) - MOST_LISTED} more"]
    return ", ".join(each)


def diagnose(run: Run) -> list[Finding]:
    """All that a stored run's log and result show. No untrusted code is imported."""
    baselines = RunFolder(run.path).read_baselines()
    diagnosis = Diagnosis(run.plan, run.spec, baselines)
    diagnosis.read(run.metrics())
    if run.result:
        diagnosis.conclude(run.result)
    return list(diagnosis.findings.values())


def _numbers(row: JsonDict, prefix: str) -> dict[str, float]:
    """One learner's single numbers. Of its agents' reward scales, the one that allows the most."""
    own = {name.removeprefix(prefix): x for name, x in row.items() if name.startswith(prefix)}
    own["reward_rescale"] = float(np.max(own.get("reward_rescale", 1)))
    return {name: x for name, x in own.items() if isinstance(x, int | float)}
