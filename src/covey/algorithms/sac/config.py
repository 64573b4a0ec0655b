"""The settings of soft actor-critic."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, Positive
from covey.learning.config import LearnerConfig
from covey.learning.replay_config import ReplayConfig
from covey.networks.config import NetworkConfig


class SACConfig(LearnerConfig):
    network: NetworkConfig = NetworkConfig(layers=(64, 64), memory="none")
    replay: ReplayConfig = ReplayConfig(capacity=200_000, window=1)
    batch_size: Count = 128
    """Sequences in each gradient step."""
    updates: Annotated[Count, Field(le=100_000)] = 16
    """Gradient steps after each rollout."""
    warmup_steps: CountOrZero = 2000
    """Environment steps, with uniformly random actions, that are taken before learning starts."""
    critic_lr: Positive = 2e-3
    """The critics' learning rate, at its highest. It follows the schedule of lr."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 0.02
    """How far each gradient step moves the target critics."""
    temperature: Positive = 0.1
    """The weight of each agent's entropy at the start: α. It is then tuned, at the rate lr."""
    target_entropy: float = -1.0
    """The entropy that α is tuned to keep, for each number of an action, on a range of ±1."""

    gamma: Fraction = 0.98

    @model_validator(mode="after")
    def _parts_suit(self) -> Self:
        if self.network.reads_entities:
            raise InputError(f"algo.network.memory: {self.name} takes no transformer.")
        if self.replay.kind == "none":
            raise InputError(f"algo.replay.kind: {self.name} needs windows or episodes.")
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | {"network.scale_actions": "an algorithm that does not squash them"}

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}
