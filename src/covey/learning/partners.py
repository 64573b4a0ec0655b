"""A pool of frozen partners: its settings, who is drawn how often, and how all are scored with."""

from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.core.errors import InputError
from covey.core.rollout import TimeStep
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Settings,
    differences,
    unless,
)
from covey.core.spec import EnvSpec
from covey.envs.wrappers import Seats
from covey.learning.config import PolicySources
from covey.maths.batching import select
from covey.networks.bodies import NetworkConfig
from covey.networks.network import Network
from covey.networks.policy import AbstractPolicy, Action, Noise, choose


class PoolConfig(Settings):
    members: PolicySources = ()
    """Frozen partners for the other seats: run folders, or {run, seed, policy, setting} each."""
    latest_self: bool = False
    """The learner's latest weights are one more partner."""
    seat: CountOrZero | None = None
    """The learner's seat. By default it is drawn with the partner."""
    blocks: Count = 8
    """The environments form this many blocks, each with a partner of its own."""
    beta: NonNegative = 3.0
    """Partners are drawn in proportion to rank^beta, the hardest ranking highest; 0 is uniform."""
    smoothing: Fraction = 0.9
    """How much of its old value a partner's mean return keeps at each rollout."""
    network: NetworkConfig | None = None
    """Filled in by covey: the members' architecture."""

    def __hash__(self) -> int:
        return self.size

    @property
    def size(self) -> int:
        return len(self.members) + self.latest_self

    def idle(self) -> dict[str, str]:
        idle = unless(self.beta, "algo.pool.beta above 0", "smoothing")
        return idle | unless(self.members, "algo.pool.members", "blocks beta smoothing")

    def seat_settings(
        self,
        own: Mapping[str, tuple[float, ...]],
        partner: Int[Array, " env"],
        sits: Bool[Array, "env agent"],
    ) -> Seats:
        """Each seat's settings: the partner's, or the task's `own` where the learner `sits`."""
        settings, seats = [member.setting for member in self.members] + [{}], {}
        for name, by_seat in own.items():
            # None, which stands for a setting drawn at random, becomes NaN.
            table = np.array([[s.get(name, x) for x in by_seat] for s in settings], np.float32)
            seats[name] = jnp.where(sits, table[-1], jnp.asarray(table)[partner])
        return seats

    def play(
        self, network: Network, partner: Array, memory: Any, timestep: TimeStep, noise: Noise | None
    ) -> tuple[Any, Action]:
        """One step of the partner that has this index, in every seat."""
        greedy = jnp.array([member.greedy for member in self.members] + [False])
        memory, outputs = network.step(memory, timestep)
        best, sampled = (choose(outputs, timestep.legal, each) for each in (None, noise))
        return memory, jnp.where(greedy[partner], best, sampled)

    def settled(self, networks: Mapping[str, NetworkConfig], own: NetworkConfig) -> Self:
        """With the architecture that all the members' `networks` must share."""
        (first, shared), *others = networks.items()
        for name, network in others + [("this run's latest self", own)] * self.latest_self:
            for setting, wanted, value in differences(shared, network):
                raise InputError(
                    "algo.pool.members: partners must share one architecture, but algo.network."
                    f"{setting} is {wanted} in {first} and {value} in {name}."
                )
        return self.model_copy(update={"network": shared})


class PoolTeam(AbstractPolicy):
    """The learner with each of the stacked `members`, in each of its `seats`, equally often."""

    learner: AbstractPolicy
    members: Network
    config: PoolConfig = eqx.field(static=True)
    seats: tuple[int, ...] = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    @property
    def spec(self) -> EnvSpec:
        return self.learner.spec

    @property
    def lineups(self) -> int:
        return self.config.size * len(self.seats)

    def initial_carry(self, envs: int) -> tuple[Any, Any]:
        each = jax.vmap(lambda member: member.initial_memory(envs // self.config.size))
        return self.learner.initial_carry(envs), each(self.members)

    def reset_options(self, envs: int, own: Mapping[str, tuple[float, ...]]) -> Seats:
        return self.config.seat_settings(
            own, jnp.arange(envs) * self.config.size // envs, self._sits(envs)
        )

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        own_carry, own = self.learner.decide(carry[0], timestep, noise)
        size, play = self.config.size, jax.vmap(self.config.play)
        seen = jax.tree.map(
            lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), (timestep, noise)
        )
        memory, theirs = play(self.members, jnp.arange(size), carry[1], *seen)
        return (own_carry, memory), select(self._sits(len(own)), own, theirs.reshape(own.shape))

    def _sits(self, envs: int) -> Bool[Array, "env agent"]:
        return jnp.asarray(np.resize(self.seats, envs)[:, None] == np.arange(self.spec.agents))


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1, and equal returns share a rank, with no gaps.
    """
    repeated = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    ranks = 1 + ((returns > returns[:, None]) & ~repeated).sum(1)
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()
