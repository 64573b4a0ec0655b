"""A pool of frozen partners: its settings, and who is drawn how often."""

from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, NonNegative, Settings, differences
from covey.learning.config import PolicySources
from covey.networks.bodies import NetworkConfig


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


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1, and equal returns share a rank, with no gaps.
    """
    repeated = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    ranks = 1 + ((returns > returns[:, None]) & ~repeated).sum(1)
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()
