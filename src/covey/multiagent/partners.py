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
from covey.multiagent.config import PoolConfig
from covey.networks.network import Network
from covey.policies.policy import AbstractPolicy, Action, Noise, choose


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


class PoolPartners(AbstractPolicy):
    """The stacked `members` as one policy. Each plays an equal block of the environments."""

    members: Network
    config: PoolConfig = eqx.field(static=True)
    greedy: tuple[bool, ...] = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    @property
    def batch_multiple(self) -> int:
        return self.config.size

    def initial_carry(self, envs: int) -> Any:
        block = envs // self.config.size
        return jax.vmap(lambda member: member.initial_memory(block))(self.members)

    def reset_options(self, envs: int, defaults: Mapping[str, tuple[float, ...]]) -> Seats:
        partner = jnp.arange(envs) * self.config.size // envs
        no_learner = jnp.zeros((envs, self.spec.agents), bool)
        return seat_settings(self.config, defaults, partner, no_learner)

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        size = self.config.size
        blocks = jax.tree.map(
            lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), (timestep, noise)
        )
        play = jax.vmap(partial(play_partner, self.greedy))
        carry, actions = play(self.members, jnp.arange(size), carry, *blocks)
        return carry, jax.lax.collapse(actions, 0, 2)


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1, and equal returns share a rank, with no gaps.
    """
    repeated = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    ranks = 1 + ((returns > returns[:, None]) & ~repeated).sum(1)
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()
