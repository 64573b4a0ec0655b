"""The settings of soft actor-critic."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey import extend


class SACConfig(extend.LearnerConfig):
    network: extend.NetworkConfig = extend.NetworkConfig(layers=(64, 64), memory="none")
    replay: extend.ReplayConfig = extend.ReplayConfig(capacity=200_000, window=1)
    batch_size: extend.Count = 128
    """Sequences in each gradient step."""
    updates: Annotated[extend.Count, Field(le=100_000)] = 16
    """Gradient steps after each rollout."""
    warmup_steps: extend.CountOrZero = 2000
    """Environment steps, with uniformly random actions, that are taken before learning starts."""
    critic_lr: extend.Positive = 2e-3
    """The critics' learning rate, at its highest. It follows the schedule of lr."""
    target_tau: Annotated[extend.Fraction, Field(gt=0)] = 0.02
    """How far each gradient step moves the target critics."""
    temperature: extend.Positive = 0.1
    """The weight of each agent's entropy at the start: α. It is then tuned, at the rate lr."""
    target_entropy: float = -1.0
    """The entropy that α is tuned to keep, for each number of an action, on a range of ±1."""

    gamma: extend.Fraction = 0.98

    @model_validator(mode="after")
    def _parts_suit(self) -> Self:
        if self.network.reads_entities:
            raise extend.InputError(f"algo.network.memory: {self.name} takes no transformer.")
        if self.replay.kind == "none":
            raise extend.InputError(f"algo.replay.kind: {self.name} needs windows or episodes.")
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | {"network.scale_actions": "an algorithm that does not squash them"}

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}
