"""A pool of frozen partners: how they play, who is drawn how often, and how all are scored with."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.envs.wrappers import Seats
from covey.maths.batching import select
from covey.multiagent.config import PoolConfig
from covey.networks.network import Network
from covey.policies.policy import AbstractPolicy, Action, Noise, choose, sits


def seat_settings(
    config: PoolConfig,
    own: Mapping[str, tuple[float, ...]],
    partner: Int[Array, " env"],
    sits: Bool[Array, "env agent"],
) -> Seats:
    """Each seat's settings: the partner's, or the task's `own` where the learner `sits`."""
    settings, seats = [member.setting for member in config.members] + [{}], {}
    for name, by_seat in own.items():
        # None, which stands for a setting drawn at random, becomes NaN.
        table = np.array([[s.get(name, x) for x in by_seat] for s in settings], np.float32)
        seats[name] = jnp.where(sits, table[-1], jnp.asarray(table)[partner])
    return seats


def greedy_members(config: PoolConfig, stochastic: bool) -> tuple[bool, ...]:
    """Whether each partner takes its best action. The learner's own selves play as it is scored."""
    others = tuple(member.greedy for member in config.members)
    return others + (not stochastic,) * (config.size - len(others))


def play_partner(
    greedy: tuple[bool, ...],
    network: Network,
    partner: Array,
    memory: Any,
    timestep: TimeStep,
    noise: Noise | None,
) -> tuple[Any, Action]:
    """One step of the partner that has this index, in every seat."""
    memory, outputs = network.step(memory, timestep)
    best, sampled = (choose(outputs, timestep.legal, each) for each in (None, noise))
    return memory, jnp.where(jnp.array(greedy)[partner], best, sampled)


class PoolTeam(AbstractPolicy):
    """The learner with each of the stacked `members`, in each of its `seats`, equally often."""

    learner: AbstractPolicy
    members: Network
    config: PoolConfig = eqx.field(static=True)
    seats: tuple[int, ...] = eqx.field(static=True)
    greedy: tuple[bool, ...] = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    @property
    def spec(self) -> EnvSpec:
        return self.learner.spec

    @property
    def rotation(self) -> tuple[tuple[int, ...], ...]:
        return tuple((seat,) for seat in self.seats)

    @property
    def lineups(self) -> int:
        return self.config.size * len(self.seats)

    def initial_carry(self, envs: int) -> tuple[Any, Any]:
        each = jax.vmap(lambda member: member.initial_memory(envs // self.config.size))
        return self.learner.initial_carry(envs), each(self.members)

    def reset_options(self, envs: int, own: Mapping[str, tuple[float, ...]]) -> Seats:
        return seat_settings(
            self.config, own, jnp.arange(envs) * self.config.size // envs, self._sits(envs)
        )

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        own_carry, own = self.learner.decide(carry[0], timestep, noise)
        size, play = self.config.size, jax.vmap(partial(play_partner, self.greedy))
        seen = jax.tree.map(
            lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), (timestep, noise)
        )
        memory, theirs = play(self.members, jnp.arange(size), carry[1], *seen)
        return (own_carry, memory), select(self._sits(len(own)), own, theirs.reshape(own.shape))

    def _sits(self, envs: int) -> Bool[Array, "env agent"]:
        return jnp.asarray(sits(self.rotation, envs, self.spec.agents))


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1, and equal returns share a rank, with no gaps.
    """
    repeated = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    ranks = 1 + ((returns > returns[:, None]) & ~repeated).sum(1)
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()
