"""The settings of a pool: other runs' policies, or a league of the learner's earlier selves."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Settings,
    Word,
    differences,
    unless,
)
from covey.learning.config import LearnerConfig, PolicySources
from covey.networks.config import NetworkConfig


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
    snapshots: Annotated[Literal["none", "uniform", "prioritised"], Word] = "none"
    """A league of its earlier selves, drawn alike, or by (1 − its score against each)²."""
    every: Count = 50_000
    """A league: the steps between snapshots."""
    keep: Annotated[Count, Field(le=100_000)] = 10
    """A league: how many are kept. They stay an even sample of all that were taken."""
    latest: Fraction = 0.5
    """A league: the share of its games that are against its latest self."""
    network: NetworkConfig | None = None
    """Filled in by covey: the members' architecture."""

    def __hash__(self) -> int:
        return self.size

    @property
    def league(self) -> bool:
        return self.snapshots != "none"

    @property
    def stored(self) -> int:
        """How many policies it holds. Any latest self comes after them."""
        return self.keep if self.league else len(self.members)

    @property
    def size(self) -> int:
        return self.stored + (self.latest_self or self.league)

    def idle(self) -> dict[str, str]:
        return (
            unless(self.beta, "algo.pool.beta above 0", "smoothing")
            | unless(self.members, "algo.pool.members", "beta")
            | unless(self.stored, "algo.pool.members", "blocks smoothing")
            | unless(self.league, "algo.pool.snapshots", "every keep latest")
        )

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


class PooledConfig(LearnerConfig):
    """Of an algorithm that can learn in one seat, with a pool in the others."""

    pool: PoolConfig = PoolConfig()

    @model_validator(mode="after")
    def _pool_fits(self) -> Self:
        pool = self.pool
        if not pool.stored:
            if pool.latest_self or pool.seat is not None:
                raise InputError("algo.pool.members: the pool is empty. Name some run folders.")
        elif pool.league and pool.members:
            raise InputError("algo.pool.snapshots: a league is its own pool. Drop the members.")
        elif self.num_envs % pool.blocks:
            raise InputError(
                f"algo.pool.blocks: {pool.blocks} does not divide algo.num_envs ({self.num_envs})."
            )
        elif not self.network.shared:
            raise InputError("algo.network.shared: with a pool, one network learns. Leave it on.")
        return self

    def settled(self, networks: Mapping[str, NetworkConfig]) -> Self:
        pool = self.pool.settled(networks, self.network) if self.pool.members else self.pool
        return self.model_copy(update={"pool": pool})

    @property
    def has_partners(self) -> bool:
        return bool(self.pool.members)

    @property
    def has_league(self) -> bool:
        return self.pool.league

    @property
    def own_seat(self) -> int | None:
        return self.pool.seat

    @property
    def divisible(self) -> dict[str, int]:
        blocks = {"algo.pool.blocks": self.pool.blocks} if self.pool.stored else {}
        return super().divisible | blocks
