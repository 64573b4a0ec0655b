"""The settings of soft actor-critic."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, Positive
from covey.learning.config import LearnerConfig
from covey.learning.replay_config import ReplayConfig
from covey.networks.config import NetworkConfig


class SACConfig(LearnerConfig):
    HIGHEST_DEFAULT_GAMMA: ClassVar[float] = 0.98

    network: NetworkConfig = NetworkConfig(layers=(64, 64), memory="none")
    replay: ReplayConfig = ReplayConfig(capacity=200_000, window=1)
    batch_size: Count = 128
    """The number of sequences that each gradient step samples from the replay buffer."""
    updates: Annotated[Count, Field(le=100_000)] = 16
    """The number of gradient steps after each rollout."""
    warmup_steps: CountOrZero = 2000
    """The number of environment steps, with uniformly random actions, before learning starts."""
    critic_lr: Positive = 2e-3
    """The critics' peak learning rate. It follows the same schedule as lr, which is the actor's."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 0.02
    """The fraction of the way that the target critics move towards the critics after each gradient
    step (Polyak averaging)."""
    temperature: Positive = 0.1
    """The initial value of α, the weight of each agent's entropy bonus. α is then tuned
    automatically, with the learning rate lr."""
    target_entropy: float = -1.0
    """The entropy that the tuning of α aims for, per dimension of an action scaled to [−1, 1]."""

    @model_validator(mode="after")
    def _check_network_and_replay(self) -> Self:
        reason = (
            f"{self.name}'s critics are made from the same settings, and take actions as inputs"
        )
        self.network.refuse("communication", "factory", reason=reason)
        if self.network.reads_entities:
            raise InputError(
                f"algo.network.memory: {self.name} cannot use a transformer. Choose another memory."
            )
        if self.replay.kind == "none":
            raise InputError(
                f"algo.replay.kind: {self.name} learns from a replay buffer, so it needs windows "
                "or episodes."
            )
        return self

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}
