"""A pool of frozen partners: its settings, and who is drawn how often."""

from typing import Annotated, Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, model_validator

from covey.core.settings import (
    Count,
    CountOrZero,
    Folder,
    Fraction,
    Listed,
    NonNegative,
    Settings,
    Word,
)
from covey.networks.bodies import NetworkConfig


class Member(Settings):
    run: Annotated[str, Folder]
    """A run folder, of either learner."""
    seed: CountOrZero | None = None
    """One of its seeds. By default, each of them is a member."""
    policy: Annotated[Literal["final", "best"], Word] | Count = "final"
    """final, best, or the step of a snapshot (see log.snapshots)."""
    setting: dict[str, float | None] = Field(default_factory=dict)
    """What its seat takes, as in {delay: 2}; null is random. By default, what it trained with."""
    greedy: bool = False
    """It takes its likeliest action. Q-learning's policies always do."""
    lineage: str | None = None
    """Filled in by covey: what identifies the member once its folder has moved."""

    @model_validator(mode="before")
    @classmethod
    def _just_a_folder(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Member) else {"run": given}

    @property
    def name(self) -> str:
        return f"{self.run} (seed {self.seed}, {self.policy})"


class PoolConfig(Settings):
    members: Annotated[tuple[Member, ...], Listed] = ()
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


def priorities(returns: Float[Array, " partner"], beta: float) -> Float[Array, " partner"]:
    """Probabilities in proportion to rank^beta (Zhao et al. 2021).

    The highest return has rank 1, and equal returns share a rank, with no gaps.
    """
    repeated = jnp.tril(returns[:, None] == returns, k=-1).any(1)
    ranks = 1 + ((returns > returns[:, None]) & ~repeated).sum(1)
    weights = (ranks / ranks.max()) ** beta
    return weights / weights.sum()
