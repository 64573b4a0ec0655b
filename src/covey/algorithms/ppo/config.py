"""The settings of PPO."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import Count, Fraction, NonNegative, Positive, Word, unless
from covey.multiagent.config import PooledConfig

ENTROPY = 0.01


class PPOConfig(PooledConfig):
    name: Annotated[str, Word] = "ppo"
    epochs: Annotated[Count, Field(le=10_000)] = 4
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
    entropy_weight: NonNegative | None = None
    """The weight of the entropy bonus. If null, it is 0.01, or self_play_entropy in self-play."""
    self_play_entropy: NonNegative = 0.2
    """The default of that weight in self-play. With little, both sides keep to one line."""
    kl_limit: Positive | None = None
    """Skip a gradient step whose minibatch's KL from the collecting policy has reached this."""
    standardise_values: bool = True
    """The critic predicts returns standardised by running statistics, whatever their scale."""
    encode_state: bool = True
    """MAPPO with no global state: the critic encodes each agent's pictures, as the actor does."""
    population_entropy: NonNegative = 0.0
    """Reward each seed for actions that the run's seeds, together, find unlikely (MEP's alpha)."""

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
    def _one_population(self) -> Self:
        if self.pool.stored and self.population_entropy:
            raise InputError("algo.population_entropy: that is for self-play, not with a pool.")
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | unless(self.name != "ppo", "mappo", "encode_state")

    def with_defaults(self, *, self_play: bool = False) -> Self:
        if self.entropy_weight is not None:
            return self
        weight = self.self_play_entropy if self_play else ENTROPY
        return self.model_copy(update={"entropy_weight": weight})

    def check_seeds(self, seeds: int) -> None:
        if self.population_entropy and seeds < 2:
            raise InputError("algo.population_entropy: the population is the seeds. Raise seeds.")

    @property
    def couples_seeds(self) -> bool:
        return bool(self.population_entropy)

    @property
    def divisible(self) -> dict[str, int]:
        sizes = {"algo.num_envs / algo.minibatches": self.num_envs // self.minibatches}
        return sizes | super().divisible
