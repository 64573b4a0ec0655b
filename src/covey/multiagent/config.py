"""The settings of pools, leagues and populations. They can be read without importing JAX.

An algorithm's config gains these settings by inheriting `WithPool` or `WithPopulation`. The
algorithm never reads them: `wrap_learner` does. The functions at the end accept any config.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError, blamed_on_setting
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    IgnoredBy,
    NonNegative,
    Settings,
    Word,
    differences,
    unused_unless,
)
from covey.learning.config import LearnerConfig, PolicySources
from covey.networks.config import NetworkConfig


class PoolConfig(Settings):
    """The settings under `algo.pool.`: frozen partners from other runs, or a league."""

    members: PolicySources = ()
    """The frozen partners for the other seats. Each is a run folder, or {run, seed, policy}."""
    latest_self: bool = False
    """If true, the learner's current policy is one more partner."""
    seat: CountOrZero | None = None
    """The learner's seat. If null, a seat is drawn at random with each partner."""
    blocks: Count = 8
    """The environments are split into this many blocks, and each block draws its own partner."""
    beta: NonNegative = 3.0
    """Partners are drawn in proportion to rank^beta. The hardest ranks highest; 0 is uniform."""
    smoothing: Fraction = 0.9
    """The fraction of its old value that the mean return with a partner keeps at each rollout."""
    snapshots: Annotated[Literal["none", "uniform", "prioritised"], Word] = "none"
    """How a league draws the learner's past selves: uniform, or prioritised by (1 − score)²."""
    every: Count = 50_000
    """The number of environment steps between a league's snapshots."""
    keep: Annotated[Count, Field(le=100_000)] = 10
    """The number of snapshots that a league keeps, as a uniform sample of all that were taken."""
    latest: Fraction = 0.5
    """The fraction of a league's games that are against the learner's current policy."""
    network: Annotated[NetworkConfig | None, IgnoredBy.LABELS, IgnoredBy.REUSE] = None
    """The architecture of the members' networks, which covey fills in."""

    def __hash__(self) -> int:
        return self.size  # The members hold dictionaries, which cannot be hashed.

    @property
    def league(self) -> bool:
        """Whether the members are snapshots of the learner."""
        return self.snapshots != "none"

    @property
    def stored(self) -> int:
        """The number of frozen policies. It is 0 if there is no pool."""
        return self.keep if self.league else len(self.members)

    @property
    def size(self) -> int:
        """The number of partners: the frozen policies, and then any current policy."""
        if self.latest_self or self.league:
            return self.stored + 1
        return self.stored

    def idle(self) -> dict[str, str]:
        return (
            unused_unless(self.beta, "algo.pool.beta above 0", "smoothing")
            | unused_unless(self.members, "algo.pool.members", "beta")
            | unused_unless(self.stored, "algo.pool.members", "blocks smoothing")
            | unused_unless(self.league, "algo.pool.snapshots", "every keep latest")
        )


class WithPool(LearnerConfig):
    """A base that adds `algo.pool`, for an algorithm that can learn in a single seat."""

    pool: PoolConfig = PoolConfig()

    @model_validator(mode="after")
    def _check_pool(self) -> Self:
        pool = self.pool
        if not pool.stored:
            if pool.latest_self or pool.seat is not None:
                raise InputError("algo.pool.members: the pool is empty. Name some run folders.")
            return self
        if pool.league and pool.members:
            raise InputError(
                "algo.pool.snapshots: a league's members are its own snapshots. "
                "Remove algo.pool.members."
            )
        if self.num_envs % pool.blocks:
            raise InputError(
                f"algo.pool.blocks: {pool.blocks} does not divide algo.num_envs ({self.num_envs})."
            )
        self.network.refuse("communication", reason="algo.pool's partners exchange no messages")
        if not self.network.shared:
            raise InputError(
                "algo.network.shared: with a pool, one network learns every seat. Set it to true."
            )
        return self

    @property
    def divisible(self) -> dict[str, int]:
        if not self.pool.stored:
            return super().divisible
        return super().divisible | {"algo.pool.blocks": self.pool.blocks}


class WithPopulation(LearnerConfig):
    """A base that adds `algo.population_entropy`, for PPO and its subclasses."""

    population_entropy: NonNegative = 0.0
    """The weight of a bonus for actions that the run's seeds together find unlikely (MEP's α)."""

    @model_validator(mode="after")
    def _check_population(self) -> Self:
        if self.population_entropy and pool_of(self).stored:
            raise InputError(
                "algo.population_entropy: this bonus is for self-play, and cannot be used with a "
                "pool. Remove one of the two."
            )
        return self

    def as_data(self) -> dict[str, float | int]:
        numbers = super().as_data()
        if not self.population_entropy:  # With 0 there is no population, so the program differs.
            del numbers["population_entropy"]
        return numbers


def pool_of(config: LearnerConfig) -> PoolConfig:
    """Return an algorithm's pool settings, or those of an empty pool if it has none."""
    if isinstance(config, WithPool):
        return config.pool
    # A stored run whose algorithm cannot be imported keeps its other settings as plain data.
    unvalidated = config.model_extra or {}
    try:
        return PoolConfig.model_validate(unvalidated.get("pool", {}))
    except ValueError:  # That algorithm means something else by "pool".
        return PoolConfig()


def with_member_network(
    config: LearnerConfig, networks: Mapping[str, NetworkConfig], has_grid: bool
) -> LearnerConfig:
    """Record the members' architecture in `pool.network`, so that a resume needs no other run.

    `networks` has each member's architecture, by its run folder. They must all be the same,
    except in the convolutions for a grid if there are none.
    """
    pool = pool_of(config)
    if not pool.members:
        return config
    for name, network in networks.items():
        with blamed_on_setting(f"algo.pool.members: {name}"):
            network.refuse("communication", reason="a pool's partners exchange no messages")
    (first_name, first_network), *others = networks.items()
    if pool.latest_self:
        others.append(("this run's latest self", config.network))
    for name, network in others:
        if not has_grid or network.encoder != "auto":
            network = network.model_copy(update={"grid_channels": first_network.grid_channels})
        difference = next(differences(first_network, network), None)
        if difference is not None:
            setting, first_value, value = difference
            raise InputError(
                "algo.pool.members: partners must share one architecture, but algo.network."
                f"{setting} is {first_value} in {first_name} and {value} in {name}."
            )
    pool = pool.model_copy(
        update={"network": config.network if pool.latest_self else first_network}
    )
    return config.model_copy(update={"pool": pool})


def is_population(config: LearnerConfig) -> bool:
    """Return whether the run's seeds learn together, so that none can go on without the rest."""
    if not isinstance(config, WithPopulation):
        return False
    weight = config.population_entropy
    # While a program is traced the weight is an array, but only if `as_data` found it above 0.
    return not isinstance(weight, int | float) or weight > 0


def check_population_size(config: LearnerConfig, seeds: int) -> None:
    """Raise an error if a population would have only one member."""
    if is_population(config) and seeds < 2:
        raise InputError(
            "algo.population_entropy: the population is the run's seeds, and there is only one. "
            "Raise seeds."
        )
