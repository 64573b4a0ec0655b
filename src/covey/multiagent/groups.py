"""Groups that act in one rollout, and then each learn from their own seats' part of it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from covey.core.groups import GroupConfig, Groups
from covey.core.rollout import Rollout, TimeStep, of_seats
from covey.core.spec import EnvSpec
from covey.learning.base import Clock, Learner, Workload
from covey.maths.averages import Metrics
from covey.maths.choice import pick
from covey.policies.joint import JointPolicy, group_roles, join_groups, joint_action
from covey.policies.policy import AbstractPolicy, Action, Noise


class Frozen(Learner):
    """A group that does not learn. Its state is its policy."""

    def __init__(self, make: Callable[[Any], AbstractPolicy]) -> None:
        self._make = make

    def init(self, key: Any) -> AbstractPolicy:
        return self._make(key)

    def policy(self, state: AbstractPolicy) -> AbstractPolicy:
        return state

    def update(self, state: Any, *_: Any) -> tuple[Any, Metrics]:  # type: ignore[override]
        return state, {}

    def workload(self) -> Workload:
        return Workload(0, 0)


class GroupLearner(Learner):
    """Its state, carry and extras are those of its `learners`, by name. So are its metrics."""

    def __init__(self, learners: Mapping[str, Learner], groups: Groups, spec: EnvSpec) -> None:
        self.learners, self.groups, self.spec = learners, groups, spec
        self.weights = tuple(f"{name}/{x}" for name, own in learners.items() for x in own.weights)

    def init(self, key: Any) -> dict[str, Any]:
        return {name: own.init(key) for name, own, key in self._each(key)}

    def policy(self, state: Any) -> JointPolicy:
        parts = {name: own.policy(state[name]) for name, own in self.learners.items()}
        return join_groups(parts, self.groups, self.spec)

    def initial_carry(self, state: Any, envs: int) -> dict[str, Any]:
        return {name: own.initial_carry(state[name], envs) for name, own in self.learners.items()}

    def buffer(self, state: Any) -> Any:
        return [own.buffer(state[name]) for name, own in self.learners.items()]

    def workload(self) -> Workload:
        works = [own.workload() for own in self.learners.values()]
        updates, steps, _, idle, whole = map(max, zip(*works, strict=True))
        return Workload(updates, steps, "Use smaller batches in groups.NAME.algo", idle, whole)

    def act(
        self, state: Any, carry: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, Any]:
        roles = group_roles(self.groups, self.spec)
        next_carry = {}
        actions = {}
        extras = {}
        for role in roles:
            name = role.name
            group_timestep, group_noise = role.inputs(timestep, noise)
            next_carry[name], actions[name], extras[name] = self.learners[name].act(
                state[name], carry[name], group_timestep, group_noise, clock
            )
        return next_carry, joint_action(roles, actions), extras

    def update(self, state: Any, rollout: Rollout, key: Any, clock: Clock) -> tuple[Any, Metrics]:
        later: dict[str, Any] = {}
        metrics: Metrics = {}
        for name, own, own_key in self._each(key):
            part = _part(rollout, name, self.groups[name], self.spec)
            later[name], learned = own.update(state[name], part, own_key, clock)
            metrics |= {f"{name}/{metric}": mean for metric, mean in learned.items()}
        return later, metrics

    def _each(self, key: Any) -> list[tuple[str, Learner, Any]]:
        keys = jax.random.split(key, len(self.learners))
        return [(*pair, key) for pair, key in zip(sorted(self.learners.items()), keys, strict=True)]


def _part(rollout: Rollout, name: str, group: GroupConfig, whole: EnvSpec) -> Rollout:
    """A group that has no rule of its own is part of one team, and keeps that team's reward.

    The others may still earn that when all of it are out. So it then counts as alive, and learns
    the value that it would otherwise take from a living teammate.
    """
    seats, outcome, rule = group.places, rollout.outcome, group.team_reward
    now, later = rollout.timestep.of_seats(seats), outcome.successor.of_seats(seats)
    reward, action = of_seats((rollout.own_rewards(whole), rollout.action), seats, 2)
    team = pick(reward, now.alive.argmax(-1)) if rule == "shared" else reward.sum(-1)
    if rule == "declared":
        team = outcome.team_reward
        now, later = (
            x._replace(alive=x.alive | ~x.valued().any(-1, keepdims=True)) for x in (now, later)
        )
    outcome = outcome._replace(successor=later, reward=reward, team_reward=team)
    carry, extras, last = rollout.carry[name], rollout.extras[name], rollout.last_carry[name]
    return Rollout(now, carry, action, extras, outcome, last)
