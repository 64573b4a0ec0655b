"""The settings of PPO and its pool of partners."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import model_validator

from covey.core.errors import InputError
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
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


class PPOConfig(LearnerConfig):
    name: Annotated[str, Word] = "ppo"
    epochs: Count = 4
    """Passes over each rollout."""
    minibatches: Count = 4
    """Gradient steps in each pass. Each takes the whole sequences of some of the environments."""
    gae_lambda: Fraction = 0.95
    """λ of the advantage estimate."""
    clip: Positive = 0.2
    """How far from 1 the probability ratio is rewarded for moving."""
    value_clip: Positive | None = 0.2
    """The same for the value, in the critic's units; null for no clipping."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: NonNegative = 0.01
    """The weight of the entropy bonus."""
    kl_limit: Positive | None = None
    """Skip a gradient step whose minibatch's KL from the collecting policy has reached this."""
    standardise_values: bool = True
    """The critic predicts returns standardised by running statistics, whatever their scale."""
    encode_state: bool = True
    """MAPPO with no global state: the critic encodes each agent's pictures, as the actor does."""
    population_entropy: NonNegative = 0.0
    """Reward each seed for actions that the run's seeds, together, find unlikely (MEP's alpha)."""
    pool: PoolConfig = PoolConfig()

    num_envs: Count = 32
    rollout_steps: Count = 32
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive = 0.5

    @model_validator(mode="after")
    def _minibatches_divide(self) -> Self:
        if self.num_envs % self.minibatches:
            fits = max(n for n in range(1, min(self.minibatches, 4096)) if self.num_envs % n == 0)
            raise InputError(
                f"algo.minibatches: {self.minibatches} does not divide algo.num_envs "
                f"({self.num_envs}), and a minibatch holds whole sequences. Try {fits}."
            )
        return self

    @model_validator(mode="after")
    def _pool_fits(self) -> Self:
        pool = self.pool
        if not pool.members:
            if pool.latest_self or pool.seat is not None:
                raise InputError("algo.pool.members: the pool is empty. Name some run folders.")
        elif self.num_envs % pool.blocks:
            raise InputError(
                f"algo.pool.blocks: {pool.blocks} does not divide algo.num_envs ({self.num_envs})."
            )
        elif not self.network.shared:
            raise InputError("algo.network.shared: with a pool, one network learns. Leave it on.")
        elif self.population_entropy:
            raise InputError("algo.population_entropy: that is for self-play, not with a pool.")
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | unless(self.name != "ppo", "mappo", "encode_state")

    def check_seeds(self, seeds: int) -> None:
        if self.population_entropy and seeds < 2:
            raise InputError("algo.population_entropy: the population is the seeds. Raise seeds.")

    def settled(self, networks: Mapping[str, NetworkConfig]) -> Self:
        pool = self.pool.settled(networks, self.network) if self.pool.members else self.pool
        return self.model_copy(update={"pool": pool})

    @property
    def has_partners(self) -> bool:
        return bool(self.pool.members)

    @property
    def couples_seeds(self) -> bool:
        return bool(self.population_entropy)

    @property
    def own_seat(self) -> int | None:
        return self.pool.seat

    @property
    def divisible(self) -> dict[str, int]:
        sizes = {"algo.num_envs / algo.minibatches": self.num_envs // self.minibatches}
        return sizes | ({"algo.pool.blocks": self.pool.blocks} if self.pool.members else {})
