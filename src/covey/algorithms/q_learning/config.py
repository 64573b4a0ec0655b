"""The settings of Q-learning and its replay."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, Word, unless
from covey.learning.replay_config import ReplayConfig
from covey.multiagent.config import PooledConfig
from covey.networks.config import MixerConfig, NetworkConfig


class QConfig(PooledConfig):
    name: Annotated[str, Word] = "qmix"
    batch_size: Count = 32
    """Sequences in each gradient step."""
    updates: Annotated[Count, Field(le=100_000)] = 1
    """Gradient steps after each rollout."""
    warmup_steps: CountOrZero = 2000
    """Environment steps taken before learning starts."""
    td_lambda: Fraction = 0.6
    """λ of the TD(λ) target; 0 is the one-step target."""
    double_q: bool = True
    """The online network picks the next action that the target network values."""
    target_network: bool = True
    """If off, the online network supplies its own targets, as in PQN."""
    target_period: Count = 100
    """Gradient steps between updates of the target network."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 1.0
    """How far each of those moves it: 1 is a hard copy, less is Polyak averaging."""
    exploration: Annotated[Literal["epsilon", "boltzmann"], Word] = "epsilon"
    """epsilon (ε-greedy), or boltzmann: sampling from softmax(Q / ε), with ε as the temperature."""
    epsilon_start: Fraction = 1.0
    """ε at the start."""
    epsilon_end: Fraction = 0.05
    """ε after it has fallen."""
    epsilon_decay: Fraction = 0.2
    """The share of the run's steps over which ε falls, linearly."""
    rescale_rewards: bool = True
    """With reward_scale at 1, rewards are rescaled if the largest is under 0.1 or over 100."""
    replay: ReplayConfig = ReplayConfig()
    mixer: MixerConfig = MixerConfig()

    # Nearer 1, values can run away in a task that only ever ends by its time limit.
    gamma: Fraction = 0.95

    @model_validator(mode="after")
    def _no_replay_uses_every_environment(self) -> Self:
        if self.replay.kind == "none" and self.updates * self.batch_size < self.num_envs:
            raise InputError(
                f"algo.updates: with no replay, {self.updates} × {self.batch_size} sequences would "
                f"leave some of the {self.num_envs} environments unused. "
                f"Raise it to {-(-self.num_envs // self.batch_size)} or more."
            )
        return self

    def idle(self) -> dict[str, str]:
        # An algorithm of the user's own may read any of the mixer's settings.
        mixer = self.name if self.mixer.factory is None else "vdn"
        own, sizes = mixer.startswith("py:"), "mixer.width mixer.hypernet_width"
        return (
            super().idle()
            | unless(
                self.target_network, "algo.target_network=true", "target_period target_tau double_q"
            )
            | unless(own or mixer == "qmix", "the mixer of qmix", sizes)
            | unless(
                own or mixer == "transfqmix", "the mixer of transfqmix", "mixer.through_memory"
            )
            | unless(
                own or "qmix" in mixer,
                "the mixer of qmix or transfqmix",
                "mixer.init_scale mixer.monotonic",
            )
        )

    def as_data(self) -> dict[str, float | int]:
        return super().as_data() | {"target_period": self.target_period}

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}


class TransfQMixConfig(QConfig):
    network: NetworkConfig = NetworkConfig(memory="transformer", memory_width=32)
    # Replay has no stored tokens for the mixer, so its windows need a burn-in.
    replay: ReplayConfig = ReplayConfig(burn_in=4)

    @model_validator(mode="after")
    def _has_tokens(self) -> Self:
        if not self.network.reads_entities:
            raise InputError(
                "algo.network.memory: transfqmix mixes with the tokens of transformer agents. "
                "Set it to transformer, or use qmix."
            )
        return self
