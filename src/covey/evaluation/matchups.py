"""All the games that a policy is scored by: with itself, and each of its groups against others."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from covey.core.errors import blamed_on_setting
from covey.core.groups import Groups
from covey.core.settings import JsonDict
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.evaluation.config import EvalConfig
from covey.evaluation.evaluator import Evaluator
from covey.evaluation.exploitability import GameTree
from covey.policies.joint import Match
from covey.policies.policy import AbstractPolicy, Policy
from covey.rollouts.episodes import OUTCOMES, RATES, group_returns
from covey.rollouts.protocol import EpisodeStats

EXPLOITABILITY = "exploitability"


class Panel:
    """A group's scores are GROUP/return, and GROUP/OPPONENT/return and its like.

    A game with itself says nothing, so in self-play GROUP/return is against the first opponent.
    """

    def __init__(
        self,
        task: Task,
        mesh: DeviceMesh,
        like: AbstractPolicy,
        config: EvalConfig,
        groups: Groups,
        opponents: Mapping[str, Sequence[AbstractPolicy]],
    ) -> None:
        self._groups, self._first = groups, next(iter(opponents), None)
        self._teams: dict[str, Callable[[AbstractPolicy], AbstractPolicy]] = {"": lambda own: own}
        single = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), like)
        for (name, group), (label, others) in _matches(groups, opponents):
            with blamed_on_setting(f"eval.against: {name} cannot be scored against {label}"):
                match = Match(single, others[0], group.rotation)
            team = partial(_with_weights, jax.tree.structure(match), mesh.stack(list(others)))
            self._teams[f"{name}/{label}/"] = team
        self.evaluators = {
            prefix: Evaluator(task, mesh, team(like), config)
            for prefix, team in self._teams.items()
        }
        self._mesh, self._greedy = mesh, config.greedy
        self._tree = (
            GameTree(task) if _solvable(task, groups) and isinstance(like, Policy) else None
        )

    def play(
        self, policy: AbstractPolicy, play: Callable[[Evaluator, AbstractPolicy], EpisodeStats]
    ) -> EpisodeStats:
        stats = play(self.evaluators[""], policy)
        stats |= group_returns(self._groups, stats["agent_returns"])
        for prefix, team in list(self._teams.items())[1:]:
            played = play(self.evaluators[prefix], team(policy))
            stats |= {prefix + name: played[name] for name in OUTCOMES}
        for name in self._groups if self._first else ():
            if (against := stats.get(f"{name}/{self._first}/return")) is not None:
                stats.setdefault(f"{name}/return", against)
        if self._tree:
            by_seed = self._tree.by_seed(self._mesh.fetch(policy), self._greedy)
            stats[EXPLOITABILITY] = by_seed[:, None]
        return stats

    def close(self) -> None:
        for evaluator in self.evaluators.values():
            evaluator.close()


def measured(task: Task, groups: Groups, opponents: Sequence[str]) -> list[str]:
    """The names of what a panel adds to an evaluation."""
    names = [f"{name}/return" for name in groups] + [EXPLOITABILITY] * _solvable(task, groups)
    matches = _matches(groups, dict.fromkeys(opponents))
    return names + [f"{name}/{label}/{x}" for (name, _), (label, _) in matches for x in OUTCOMES]


def by_group(summary: JsonDict, groups: Groups, opponents: Sequence[str]) -> JsonDict:
    """A summary, with its scores sorted by group; and the rates against the first opponent, over
    all the seats that learn."""
    if not groups:
        return summary
    means, found = summary["metrics"], {}
    for name, group in groups.items():
        found[name] = {
            "seats": list(group.places),
            "self_play": group.team_reward == "opposed",
            "return": means.get(f"{name}/return"),
            "returns": summary["metrics_by_seed"].get(f"{name}/return"),
            "against": {},
        }
    for (name, _), (label, _) in _matches(groups, dict.fromkeys(opponents)):
        found[name]["against"][label] = {x: means[f"{name}/{label}/{x}"] for x in OUTCOMES}
    firsts = [own["against"][opponents[0]] for own in found.values() if own["against"]]
    rates = {x: np.mean([own[x] for own in firsts]).item() for x in RATES if firsts}
    return summary | rates | {"groups": found}


def _with_weights(match: Any, other: AbstractPolicy, own: AbstractPolicy) -> Match:
    """Fill the structure of a `Match` with the weights of every seed and shard."""
    return jax.tree.unflatten(match, jax.tree.leaves((own, other)))


def _solvable(task: Task, groups: Groups) -> bool:
    return hasattr(task.env, "deals") and task.spec.turns and len(groups) == 1


def _matches(groups: Groups, opponents: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    return [(own, other) for own in groups.items() if own[1].learns for other in opponents.items()]
