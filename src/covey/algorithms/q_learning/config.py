"""The settings of Q-learning: IQL, VDN, QMIX and TransfQMix."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    Positive,
    Word,
    unused_unless,
)
from covey.learning.config import LearnerConfig, OptimiserName
from covey.learning.replay_config import ReplayConfig
from covey.multiagent.config import WithPool
from covey.networks.config import MixerConfig, NetworkConfig


class QConfig(WithPool, LearnerConfig):
    """Q-learning's settings, which users write under `algo.`.

    `LearnerConfig` (learning/config.py) has the settings that every algorithm shares, and explains
    them. The other base class only adds settings for a wrapper in multiagent/.
    """

    # Nearer 1, the actions' values differ by less than their errors, and sparse rewards are lost.
    HIGHEST_DEFAULT_GAMMA: ClassVar[float] = 0.97

    name: Annotated[str, Word] = "qmix"

    # These are Q-learning's defaults for the main settings of LearnerConfig.
    lr: Positive = 3e-3
    network: NetworkConfig = NetworkConfig(layer_norm=True)

    batch_size: Count = 16
    """The number of replayed sequences in each gradient step."""
    updates: Annotated[Count, Field(le=100_000)] = 2
    """The number of gradient steps after each rollout."""
    warmup_steps: CountOrZero = 2000
    """The number of environment steps that are taken before learning starts."""
    td_lambda: Fraction = 0.6
    """The λ of the TD(λ) target. With 0, the target is the one-step target."""
    double_q: bool = True
    """If true, the online network picks the next action and the target network values it."""
    target_network: bool = True
    """If false, the online network supplies its own targets, as in PQN."""
    target_period: Count = 25
    """The number of gradient steps between updates of the target network."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 1.0
    """How far each update moves the target network: 1 is a hard copy, less is Polyak averaging."""
    exploration: Annotated[Literal["epsilon", "boltzmann"], Word] = "epsilon"
    """How to explore: epsilon is ε-greedy, and boltzmann samples from softmax(Q / ε)."""
    epsilon_start: Fraction = 1.0
    """The exploration rate ε at the start of the run."""
    epsilon_end: Fraction = 0.05
    """The exploration rate ε after it has decayed."""
    epsilon_decay: Fraction = 0.5
    """The fraction of the run's steps over which ε decays linearly."""
    rescale_rewards: bool = True
    """If true and reward_scale is 1, rewards are rescaled when the largest is outside 0.1..100."""
    standardise_values: bool = True
    """If true, the model predicts values that are standardised by statistics of recent targets."""
    replay: ReplayConfig = ReplayConfig()
    mixer: MixerConfig = MixerConfig()

    @model_validator(mode="after")
    def _check_every_environment_is_used(self) -> Self:
        if self.replay.kind == "none" and self.updates * self.batch_size < self.num_envs:
            raise InputError(
                f"algo.updates: with no replay, {self.updates} × {self.batch_size} sequences would "
                f"leave some of the {self.num_envs} environments unused. "
                f"Raise it to {math.ceil(self.num_envs / self.batch_size)} or more."
            )
        return self

    def idle(self) -> dict[str, str]:
        unused = super().idle() | unused_unless(
            self.target_network, "algo.target_network=true", "target_period target_tau double_q"
        )
        # A factory replaces the algorithm's mixer, and reads none of the mixer's settings.
        mixer = self.name if self.mixer.factory is None else "factory"
        if mixer.startswith("py:"):  # A user's algorithm may read any of them.
            return unused
        unused |= unused_unless(
            mixer == "qmix", "the mixer of qmix", "mixer.width mixer.hypernet_width"
        )
        unused |= unused_unless(
            mixer == "transfqmix", "the mixer of transfqmix", "mixer.through_memory"
        )
        unused |= unused_unless(
            mixer in ("qmix", "transfqmix"),
            "the mixer of qmix or transfqmix",
            "mixer.init_scale mixer.monotonic mixer.softmax_weights",
        )
        unused |= unused_unless(
            self.mixer.monotonic, "algo.mixer.monotonic=true", "mixer.softmax_weights"
        )
        return unused

    def meaning(self) -> dict[str, Any]:
        meaning = super().meaning()
        if self.name in ("qmix", "transfqmix"):
            meaning["mixer.softmax_weights"] = self.mixer.softmax_weights
        return meaning

    def as_data(self) -> dict[str, float | int]:
        return super().as_data() | {"target_period": self.target_period}

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}


class TransfQMixConfig(QConfig):
    """Q-learning's settings, with transformer agents and Muon by default."""

    # With Adam, a team of five or more takes many times as long to learn.
    optimiser: OptimiserName = "muon"
    network: NetworkConfig = NetworkConfig(memory="transformer", memory_width=32)
    # The replay buffer does not store the mixer's recurrent tokens, so a burn-in rebuilds them.
    replay: ReplayConfig = ReplayConfig(burn_in=4)

    @model_validator(mode="after")
    def _check_agents_are_transformers(self) -> Self:
        if not self.network.reads_entities:
            raise InputError(
                "algo.network.memory: transfqmix mixes with the tokens of transformer agents. "
                "Set it to transformer, or use qmix."
            )
        return self
