"""The settings of PPO and MAPPO."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import (
    Count,
    Fraction,
    IgnoredBy,
    NonNegative,
    Positive,
    StoredRunOnly,
    Word,
    unused_unless,
)
from covey.learning.config import LearnerConfig
from covey.multiagent.config import WithPool, WithPopulation
from covey.networks.config import NetworkConfig

if TYPE_CHECKING:
    from covey.core.spec import EnvSpec

DEFAULT_ENTROPY_WEIGHT = 0.01


class PPOConfig(WithPopulation, WithPool, LearnerConfig):
    """PPO's settings, which users write under `algo.`.

    `LearnerConfig` (learning/config.py) has the settings that every algorithm shares, and explains
    them. The other two base classes only add settings for the wrappers in multiagent/.
    """

    name: Annotated[str, Word] = "ppo"

    # These are PPO's defaults for the main settings of LearnerConfig.
    lr: Positive = 3e-3
    num_envs: Count = 32
    rollout_steps: Count = 32
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive = 0.5
    network: NetworkConfig = NetworkConfig(layer_norm=True)

    epochs: Annotated[Count, Field(le=10_000)] = 4
    """The number of passes over each rollout."""
    minibatches: Count = 4
    """The number of gradient steps in each epoch. A minibatch holds whole sequences."""
    gae_lambda: Fraction = 0.9
    """The λ of generalised advantage estimation (GAE)."""
    clip: Positive = 0.2
    """The probability ratio is clipped to between 1 − clip and 1 + clip."""
    value_clip: Positive | None = None
    """The clip range of the value loss, in the critic's units. Null turns the clipping off."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: NonNegative | None = None
    """The weight of the entropy bonus. If null, it is 0.01, or self_play_entropy in self-play."""
    self_play_entropy: Annotated[NonNegative, IgnoredBy.LABELS, IgnoredBy.REUSE] = 0.2
    """The default entropy_weight in self-play. With too little, both sides repeat one game."""
    kl_limit: Positive | None = None
    """A gradient step is skipped if its minibatch's KL from the collecting policy reaches this."""
    standardise_values: bool = True
    """If true, the critic predicts returns that are standardised by running statistics."""
    encode_state: Annotated[bool, StoredRunOnly] = True
    """If true, MAPPO's critic encodes each agent's images when there is no global state."""

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.num_envs % self.minibatches:
            smaller_counts = range(1, min(self.minibatches, 4096))
            divisor = max(count for count in smaller_counts if self.num_envs % count == 0)
            raise InputError(
                f"algo.minibatches: {self.minibatches} does not divide algo.num_envs "
                f"({self.num_envs}), and a minibatch holds whole sequences. Try {divisor}."
            )
        return self

    def idle(self) -> dict[str, str]:
        unused = super().idle() | unused_unless(self.name != "ppo", "mappo", "encode_state")
        if self.name == "ppo":
            return unused
        # A separate critic has the built-in layers, even if the actor comes from a factory.
        needs_no_factory = NetworkConfig.WITHOUT_FACTORY
        return {name: needs for name, needs in unused.items() if needs != needs_no_factory}

    def with_defaults(self, spec: "EnvSpec", *, self_play: bool = False) -> Self:
        config = super().with_defaults(spec)
        if config.entropy_weight is not None:
            return config
        weight = self.self_play_entropy if self_play else DEFAULT_ENTROPY_WEIGHT
        return config.model_copy(update={"entropy_weight": weight})

    @property
    def divisible(self) -> dict[str, int]:
        sizes = {"algo.num_envs / algo.minibatches": self.num_envs // self.minibatches}
        return sizes | super().divisible
