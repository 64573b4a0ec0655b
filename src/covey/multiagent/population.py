"""A self-play population with a maximum-entropy bonus (MEP; Zhao et al. 2021).

The members are the run's seeds. Each agent earns −α ln m(a) for its action a, where m is the mean
of all the members' action distributions. So the members are rewarded for behaving differently.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.rollout import Rollout, TimeStep
from covey.envs.wrappers import SeatSettings
from covey.learning.base import Clock, Learner, Workload
from covey.learning.hooks import BaseLearner
from covey.maths.averages import Metrics, masked_mean
from covey.multiagent.state import WrappedState
from covey.networks.network import Network
from covey.policies.policy import AbstractPolicy, Action, Noise, PerAgent, assess


class Population(Learner):
    """A wrapper that adds the population's bonus to the rewards of PPO or of a subclass.

    Every member replays this seed's rollouts, to say how likely it finds their actions. The state
    gains `watchers`: the memories [member, env, ...] with which the members do so.
    """

    def __init__(self, learner: BaseLearner) -> None:
        self.learner = learner
        self.shards = learner.shards
        self.weights = learner.weights

    def init(self, key: PRNGKeyArray) -> WrappedState:
        state = self.learner.init(key)
        num_envs = self.learner.config.num_envs // self.shards.count
        memory = state.model.actor.initial_memory(num_envs)
        watchers = jax.tree.map(lambda x: jnp.stack([x] * self.shards.seeds), memory)
        return WrappedState(state, watchers=watchers)

    def update(
        self, state: WrappedState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[WrappedState, Metrics]:
        members = self.shards.gather_seeds(state.inner.model.actor)
        watchers, log_probabilities = _replay_members(members, state.watchers, rollout)
        surprises = surprise(log_probabilities)
        deciding = rollout.timestep.deciding()
        bonus = jnp.where(deciding, self.learner.config.population_entropy * surprises, 0)

        learner = self.learner.with_added_reward(bonus)
        inner, metrics = learner.update(state.inner, rollout, key, clock)
        metrics = metrics | {"population_entropy": masked_mean(surprises, deciding)}
        return WrappedState(inner, watchers=watchers), metrics

    # The other methods pass straight through to the learner.

    def policy(self, state: WrappedState) -> AbstractPolicy:
        return self.learner.policy(state.inner)

    def workload(self) -> Workload:
        return self.learner.workload()

    def initial_carry(self, state: WrappedState, envs: int) -> Any:
        return self.learner.initial_carry(state.inner, envs)

    def act(
        self, state: WrappedState, carry: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, Any]:
        return self.learner.act(state.inner, carry, timestep, noise, clock)

    def reset_options(
        self, state: WrappedState, defaults: Mapping[str, tuple[float, ...]]
    ) -> SeatSettings | None:
        return self.learner.reset_options(state.inner, defaults)

    def with_partners(self, state: WrappedState, policy: AbstractPolicy) -> AbstractPolicy:
        return self.learner.with_partners(state.inner, policy)

    def inherit(self, sources: Mapping[str, list[AbstractPolicy]]) -> dict[str, Any]:
        return self.learner.inherit(sources)

    def buffer(self, state: WrappedState) -> Any:
        return self.learner.buffer(state.inner)


def surprise(log_probabilities: Float[Array, "member ..."]) -> Float[Array, "..."]:
    """Return −ln m(a), where m is the members' mean distribution. Its mean is m's entropy."""
    return jnp.log(len(log_probabilities)) - jax.nn.logsumexp(log_probabilities, axis=0)


def _replay_members(
    members: Network, memories: Any, rollout: Rollout
) -> tuple[Any, Float[Array, "member time env agent"]]:
    """Run each of the stacked members over a rollout, from that member's memory.

    Return their last memories, and their log-probabilities of the actions that were taken.
    """

    def replay(member: tuple[Network, Any]) -> tuple[Any, PerAgent]:
        network, memory = member
        memory, outputs = network(memory, rollout.timestep)
        log_probability, _ = assess(outputs, rollout.timestep, rollout.action)
        return memory, log_probability

    return jax.lax.map(replay, (members, memories))
