"""The frozen partners of a pool: how they act, and how often each is drawn."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.envs.wrappers import SeatSettings
from covey.multiagent.config import PoolConfig
from covey.networks.network import Network
from covey.policies.policy import AbstractPolicy, Action, Noise, choose


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Return probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1. Equal returns share a rank, and leave no gap in the ranks.
    """
    equals_an_earlier = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    distinct_higher_returns = ((returns > returns[:, None]) & ~equals_an_earlier).sum(1)
    ranks = 1 + distinct_higher_returns
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()


def seat_settings(
    config: PoolConfig, defaults: Mapping[str, tuple[float, ...]], partner: Int[Array, " env"]
) -> SeatSettings:
    """Return the per-seat settings [env, agent] of environments whose partner fills every seat.

    A member brings the settings that it lists, and takes the environment's `defaults` for the
    rest. The learner's current policy and a league's snapshots list none.
    """
    listed = [member.setting for member in config.members]
    listed += [{}] * (config.size - len(listed))
    seats = {}
    for name, default_by_seat in defaults.items():
        rows = [[setting.get(name, default) for default in default_by_seat] for setting in listed]
        by_partner = np.array(rows, np.float32)  # None, for a random setting, becomes NaN.
        seats[name] = jnp.asarray(by_partner)[partner]
    return seats


def greedy_members(config: PoolConfig, stochastic: bool) -> tuple[bool, ...]:
    """Return whether each partner takes its best action.

    The learner's current policy and its snapshots sample their actions if it is `stochastic`.
    """
    greedy = [member.greedy for member in config.members]
    greedy += [not stochastic] * (config.size - len(greedy))
    return tuple(greedy)


def play_partner(
    greedy: tuple[bool, ...],
    network: Network,
    partner: Int[Array, ""],
    memory: Any,
    timestep: TimeStep,
    noise: Noise | None,
) -> tuple[Any, Action]:
    """Take one step in every seat with `network`, which is the partner of this index."""
    memory, outputs = network.step(memory, timestep)
    best = choose(outputs, timestep.legal, None)
    sampled = choose(outputs, timestep.legal, noise)
    return memory, jnp.where(jnp.array(greedy)[partner], best, sampled)


class PoolPartners(AbstractPolicy):
    """A whole pool as one policy, for evaluation.

    Each of the stacked `members` plays an equal block of the environments.
    """

    members: Network
    config: PoolConfig = eqx.field(static=True)
    greedy: tuple[bool, ...] = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    @property
    def batch_multiple(self) -> int:
        return self.config.size

    def initial_carry(self, envs: int) -> Any:
        block_size = envs // self.config.size
        return jax.vmap(lambda member: member.initial_memory(block_size))(self.members)

    def reset_options(self, envs: int, defaults: Mapping[str, tuple[float, ...]]) -> SeatSettings:
        partner = jnp.arange(envs) * self.config.size // envs
        return seat_settings(self.config, defaults, partner)

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        size = self.config.size
        timestep, noise = split_into_blocks((timestep, noise), size)
        play_blocks = jax.vmap(partial(play_partner, self.greedy))
        carry, actions = play_blocks(self.members, jnp.arange(size), carry, timestep, noise)
        return carry, jax.lax.collapse(actions, 0, 2)


def split_into_blocks(tree: Any, blocks: int) -> Any:
    """Reshape every array from [env, ...] to [block, env in the block, ...]."""
    return jax.tree.map(lambda x: x.reshape(blocks, len(x) // blocks, *x.shape[1:]), tree)
