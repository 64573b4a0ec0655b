"""The settings of PQN and PQN-VDN."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, Positive, Word, unused_unless
from covey.learning.config import LearnerConfig, OptimiserName
from covey.multiagent.config import WithPool
from covey.networks.config import NetworkConfig


class PQNConfig(WithPool, LearnerConfig):
    """PQN's settings, which users write under `algo.`.

    `LearnerConfig` (learning/config.py) has the settings that every algorithm shares, and explains
    them. The other base class only adds settings for a wrapper in multiagent/.
    """

    name: Annotated[str, Word] = "pqn"

    # These are PQN's defaults for the main settings of LearnerConfig.
    optimiser: OptimiserName = "radam"
    lr: Positive = 1e-3
    num_envs: Count = 32
    rollout_steps: Count = 32
    # The layer norm is what keeps the values stable without a target network.
    network: NetworkConfig = NetworkConfig(layers=(64, 64), layer_norm=True)

    epochs: Annotated[Count, Field(le=10_000)] = 2
    """The number of passes over each rollout."""
    minibatches: Count = 8
    """The number of gradient steps in each epoch. A minibatch holds whole sequences if the network
    has a memory, and single steps if it has none."""
    td_lambda: Fraction = 0.9
    """The λ of the Q(λ) target. With 0, the target is the one-step target."""
    window: Annotated[CountOrZero, Field(le=100_000)] = 4
    """The number of the previous rollout's last steps that are put in front of each sequence, and
    learned from again. At most `rollout_steps` are used."""
    duelling: bool = False
    """If true, the network has a duelling head: Q = v + A − mean A."""
    epsilon_start: Fraction = 1.0
    """The exploration rate ε at the start of the run."""
    epsilon_end: Fraction = 0.1
    """The exploration rate ε after it has decayed."""
    epsilon_decay: Fraction = 0.2
    """The fraction of the run's steps over which ε decays linearly."""
    normalise_rewards: bool = True
    """If true, rewards are scaled to a running root mean square of 0.1, before `reward_scale`."""

    @property
    def recurrent(self) -> bool:
        return self.network.memory != "none" or self.network.factory is not None

    @property
    def window_steps(self) -> int:
        """The number of steps that are kept from one rollout for the next."""
        return min(self.window, self.rollout_steps) if self.recurrent else 0

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        source, size = self._shuffled()
        if size % self.minibatches:
            smaller_counts = range(1, min(self.minibatches, 4096))
            divisor = max(count for count in smaller_counts if size % count == 0)
            raise InputError(
                f"algo.minibatches: {self.minibatches} does not divide {source} ({size}). "
                f"Try {divisor}."
            )
        return self

    def idle(self) -> dict[str, str]:
        return super().idle() | unused_unless(self.recurrent, "a memory", "window")

    @property
    def divisible(self) -> dict[str, int]:
        source, size = self._shuffled()
        return {f"{source} / algo.minibatches": size // self.minibatches} | super().divisible

    def _shuffled(self) -> tuple[str, int]:
        """Return the settings that count what an epoch shuffles, and that count."""
        if self.recurrent:
            return "algo.num_envs", self.num_envs
        return "algo.num_envs × algo.rollout_steps", self.rollout_size
