"""Groups of seats that act in one rollout, and then learn separately from their parts of it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError
from covey.core.groups import GroupConfig, Groups
from covey.core.rollout import Rollout, TimeStep, blank_timestep, of_seats
from covey.core.spec import EnvSpec
from covey.learning.base import Clock, Learner, Workload
from covey.learning.hooks import BaseLearner
from covey.maths.averages import Metrics
from covey.maths.batching import take
from covey.maths.choice import pick
from covey.policies.joint import JointPolicy, group_roles, join_groups, joint_action
from covey.policies.policy import AbstractPolicy, Action, Noise

ByGroup = dict[str, Any]


class Frozen(Learner):
    """The learner of a group that does not learn. Its state is its policy."""

    def __init__(self, make_policy: Callable[[PRNGKeyArray], AbstractPolicy]) -> None:
        self._make_policy = make_policy

    def init(self, key: PRNGKeyArray) -> AbstractPolicy:
        return self._make_policy(key)

    def policy(self, state: AbstractPolicy) -> AbstractPolicy:
        return state

    def update(
        self, state: AbstractPolicy, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[AbstractPolicy, Metrics]:
        return state, {}

    def workload(self) -> Workload:
        return Workload(updates=0, batch_steps=0)


class GroupLearner(Learner):
    """One learner for each group, which the training loop sees as a single learner.

    Its state, carry and extras are dictionaries by group. Its metrics are named GROUP/METRIC.

    A group learns from another group's messages as it does from its observations, so no gradient
    passes between groups.
    """

    def __init__(self, learners: Mapping[str, Learner], groups: Groups, spec: EnvSpec) -> None:
        self.learners = learners
        self.groups = groups
        self.spec = spec
        self.weights = tuple(
            f"{name}/{path}" for name, learner in learners.items() for path in learner.weights
        )

    def init(self, key: PRNGKeyArray) -> ByGroup:
        keys = self._split_key(key)
        state = {name: self.learners[name].init(keys[name]) for name in keys}
        listeners = self._listeners(state)
        if listeners:  # Their replay buffers need room for the messages.
            blank = take(blank_timestep(self.spec), None)
            templates = self._timesteps(state, self.initial_carry(state, 1), blank)
            for name, learner in listeners.items():
                template = take(templates[name], 0)
                state[name] = learner.with_template_timestep(template).init(keys[name])
        return state

    def policy(self, state: ByGroup) -> JointPolicy:
        policies = {name: learner.policy(state[name]) for name, learner in self.learners.items()}
        return join_groups(policies, self.groups, self.spec)

    def initial_carry(self, state: ByGroup, envs: int) -> ByGroup:
        return {
            name: learner.initial_carry(state[name], envs)
            for name, learner in self.learners.items()
        }

    def buffer(self, state: ByGroup) -> Any:
        return [learner.buffer(state[name]) for name, learner in self.learners.items()]

    def workload(self) -> Workload:
        """Return the largest of each of the groups' figures."""
        workloads = [learner.workload() for learner in self.learners.values()]
        return Workload(
            updates=max(workload.updates for workload in workloads),
            batch_steps=max(workload.batch_steps for workload in workloads),
            setting="Use smaller batches in groups.NAME.algo",
            idle_rollouts=max(workload.idle_rollouts for workload in workloads),
            whole_episodes=any(workload.whole_episodes for workload in workloads),
        )

    def act(
        self, state: ByGroup, carry: ByGroup, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[ByGroup, Action, ByGroup]:
        roles = group_roles(self.groups, self.spec)
        next_carry = {}
        actions = {}
        extras = {}
        timesteps = self._timesteps(state, carry, timestep)
        for role in roles:
            name = role.name
            group_noise = of_seats(noise, role.observed, 1)
            next_carry[name], actions[name], extras[name] = self.learners[name].act(
                state[name], carry[name], timesteps[name], group_noise, clock
            )
        return next_carry, joint_action(roles, actions), extras

    def update(
        self, state: ByGroup, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[ByGroup, Metrics]:
        next_state = {}
        metrics: Metrics = {}
        listeners = self._listeners(state)
        for name, group_key in self._split_key(key).items():
            part = group_rollout(rollout, name, self.groups[name], self.spec)
            if name in listeners:
                part = self._with_messages(state, rollout, name, part)
            learner = self.learners[name]
            next_state[name], group_metrics = learner.update(state[name], part, group_key, clock)
            metrics |= {f"{name}/{metric}": mean for metric, mean in group_metrics.items()}
        return next_state, metrics

    def _listeners(self, state: ByGroup) -> dict[str, BaseLearner]:
        """Return the learners of the groups that learn, and whose agents communicate."""
        listeners = {}
        for name, part in self.policy(state).parts.items():
            learner = self.learners[name]
            if part.channel is None or isinstance(learner, Frozen):
                continue
            if not isinstance(learner, BaseLearner):
                raise InputError(
                    f"groups.{name}.algo.network.communication: in a run with several groups, "
                    "this needs PPO, Q-learning, PQN or a subclass of one of them."
                )
            listeners[name] = learner
        return listeners

    def _timesteps(self, state: ByGroup, carry: ByGroup, timestep: TimeStep) -> dict[str, TimeStep]:
        """Return each group's seats of a time step, with the messages that reach them."""
        policy = self.policy(state)
        memory = {
            name: self.learners[name].policy_carry(carry[name])
            for name, part in policy.parts.items()
            if part.channel
        }
        return policy.part_timesteps(memory, timestep)

    def _with_messages(self, state: ByGroup, rollout: Rollout, name: str, part: Rollout) -> Rollout:
        """Add to a group's `part` of a rollout what it heard at each step and each successor."""

        def add(seen: TimeStep, carry: ByGroup, whole: TimeStep) -> TimeStep:
            heard = self._timesteps(state, carry, whole)[name]
            return seen._replace(hears=heard.hears, inbox=heard.inbox)

        next_carry = jax.tree.map(
            lambda each, last: jnp.concatenate([each[1:], last[None]]),
            rollout.carry,
            rollout.last_carry,
        )
        timestep = jax.vmap(add)(part.timestep, rollout.carry, rollout.timestep)
        successor = jax.vmap(add)(part.outcome.successor, next_carry, rollout.outcome.successor)
        return part._replace(timestep=timestep, outcome=part.outcome._replace(successor=successor))

    def _split_key(self, key: PRNGKeyArray) -> dict[str, PRNGKeyArray]:
        """Return a key for each group. The order in which groups are listed makes no difference."""
        keys = jax.random.split(key, len(self.learners))
        return dict(zip(sorted(self.learners), keys, strict=True))


def group_rollout(rollout: Rollout, name: str, group: GroupConfig, spec: EnvSpec) -> Rollout:
    """Return one group's seats of a rollout, with the group's team reward.

    `spec` is that of the whole environment.
    """
    seats = group.seat_indices
    outcome = rollout.outcome
    timestep = rollout.timestep.of_seats(seats)
    successor = outcome.successor.of_seats(seats)
    reward = of_seats(rollout.own_rewards(spec), seats, 2)

    if group.team_reward == "declared":
        # The group is part of the environment's one team, and learns from that team's reward.
        team_reward = outcome.team_reward
        timestep = _alive_if_all_dead(timestep)
        successor = _alive_if_all_dead(successor)
    elif group.team_reward == "shared":
        first_living = timestep.alive.argmax(-1)
        team_reward = pick(reward, first_living)
    else:
        team_reward = reward.sum(-1)

    return Rollout(
        timestep=timestep,
        carry=rollout.carry[name],
        action=of_seats(rollout.action, seats, 2),
        extras=rollout.extras[name],
        outcome=outcome._replace(successor=successor, reward=reward, team_reward=team_reward),
        last_carry=rollout.last_carry[name],
    )


def _alive_if_all_dead(timestep: TimeStep) -> TimeStep:
    """Count a group as alive where all its agents are dead.

    Other groups may still earn the team's reward. With no living teammate in the group to
    bootstrap from, the group must learn that value itself.
    """
    all_dead = ~timestep.has_value().any(-1, keepdims=True)
    return timestep._replace(alive=timestep.alive | all_dead)
