"""The settings that every algorithm has."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.policy_reference import (
    PolicyReference,
    split_reference,
)
from covey.core.settings import (
    Count,
    Fraction,
    JsonDict,
    Listed,
    NonNegative,
    Positive,
    Settings,
    Word,
    built_in_or_factory,
    dotted,
    unless,
)
from covey.networks.config import NetworkConfig


class OptimiserConfig(Settings):
    optimiser: Annotated[str, Word, built_in_or_factory("adam", "radam", "adamw")] = "adam"
    """adam, radam, adamw, or py:MODULE:FACTORY for any of Optax's, as in py:optax:lion."""
    optimiser_options: JsonDict = Field(default_factory=dict)
    """A factory's arguments, besides learning_rate."""
    weight_decay: NonNegative | None = None
    """adamw or a factory: a step shrinks the weights by this times its rate. adamw's is 0.01."""
    lr: Positive = 1e-3
    """The learning rate, at its highest."""
    lr_schedule: Annotated[Literal["constant", "linear", "exponential", "cosine"], Word] = "linear"
    """constant, linear, exponential or cosine, over the run's gradient steps."""
    lr_final: NonNegative | None = None
    """The rate that the schedule ends at. By default 0, or lr / 100 if exponential."""
    lr_warmup: Fraction = 0.05
    """Cosine only: the share of the gradient steps over which the rate first rises to lr."""
    adam_eps: Positive = 1e-8
    """The term added to Adam's denominator."""
    max_grad_norm: Positive = 10.0
    """A gradient with a larger global norm is scaled down to this."""

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if self.lr_schedule == "exponential" and self.lr_final == 0:
            raise InputError("algo.lr_final: an exponential schedule never reaches 0. Raise it.")
        if self.weight_decay and self.optimiser in ("adam", "radam"):
            raise InputError("algo.weight_decay: this needs algo.optimiser=adamw.")
        if self.optimiser_options and not self.optimiser.startswith("py:"):
            raise InputError("algo.optimiser_options: these need algo.optimiser=py:MODULE:FACTORY.")
        return self

    def idle(self) -> dict[str, str]:
        return (
            super().idle()
            | unless(self.lr_schedule == "cosine", "algo.lr_schedule=cosine", "lr_warmup")
            | unless(self.lr_schedule != "constant", "another algo.lr_schedule", "lr_final")
            | unless(self.optimiser[:3] != "py:", "a built-in algo.optimiser", "adam_eps")
        )


class PolicySource(PolicyReference):
    """A stored policy that a run trains with, and how it plays."""

    policy: Annotated[Literal["final", "best", "stages"], Word] | Count = "final"  # type: ignore[assignment]
    """final, best, the step of a snapshot (see log.snapshots), or stages: three of those."""
    setting: dict[str, float | None] = Field(default_factory=dict)
    """What its seat takes, as in {delay: 2}; null is random. By default, what it trained with."""
    greedy: bool = False
    """It takes its likeliest action. Q-learning's policies always do."""
    lineage: str | None = None
    """Filled in by covey: what identifies the policy once its folder has moved."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        """Read text as a reference, such as RUN:SEED@best. A `Path` or a `Run` is the folder."""
        if isinstance(value, dict | PolicySource):
            return value
        return split_reference(value) if isinstance(value, str) else {"run": value}

    @property
    def name(self) -> str:
        return f"{self.run} (seed {self.seed}, {self.policy})"


PolicySources = Annotated[tuple[PolicySource, ...], Listed]
"""A setting of this type names other runs, whose policies a new run hands to `Learner.inherit`."""


class LearnerConfig(OptimiserConfig):
    """The base of an algorithm's settings, which lie under `algo.`."""

    name: Annotated[str, Word] = ""
    """One of those that `covey list` shows, or your own as py:MODULE:NAME."""
    gamma: Fraction = 0.99
    """The discount."""
    num_envs: Count = 16
    """Copies of the environment, for each seed."""
    rollout_steps: Count = 8
    """Steps that each copy takes between two rounds of learning."""
    reward_scale: Positive = 1.0
    """Rewards are multiplied by this for learning. Reports are unscaled."""
    network: NetworkConfig = NetworkConfig()

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def rollout_size(self) -> int:
        """Environment steps in one rollout, all copies together."""
        return self.num_envs * self.rollout_steps

    @property
    def divisible(self) -> dict[str, int]:
        """The sizes that the number of shards must divide, by the settings that fix them."""
        return {"algo.num_envs": self.num_envs}

    @property
    def own_seat(self) -> int | None:
        """The seat that learns, if there is only one."""
        return None

    @property
    def has_partners(self) -> bool:
        """It trains with others in some seats, so it is judged by `Learner.with_partners`."""
        return False

    @property
    def has_league(self) -> bool:
        """It trains with its earlier selves in some seats."""
        return False

    @property
    def couples_seeds(self) -> bool:
        """The seeds learn from each other, so none can go on once one has failed."""
        return False

    def as_data(self) -> dict[str, float | int]:
        """The settings to compile as data, so that one program serves all their values."""
        return {name: value for name, value in self if isinstance(value, float)}

    def with_defaults(self, *, self_play: bool = False) -> Self:
        """Fill in the settings whose defaults depend on whether the learner plays itself."""
        return self

    def meaning(self) -> JsonDict:
        """The settings that change what weights mean, though not their shapes."""
        names = ["activation", "layer_norm"]
        if self.network.reads_entities:
            names += ["transformer.heads", "transformer.attention", "transformer.embedding_relu"]
        return {f"network.{name}": x for name, x in dotted(self.network) if name in names}

    def check_seeds(self, seeds: int) -> None:
        """Refuse a number of seeds that these settings cannot work with."""

    def sources(self) -> dict[str, tuple[PolicySource, ...]]:
        """The policies that are wanted from other runs, by the dotted names of their settings."""
        lists = {name: x for name, x in dotted(self) if isinstance(x, tuple) and x}
        return {name: x for name, x in lists.items() if isinstance(x[0], PolicySource)}

    def settled(self, networks: Mapping[str, NetworkConfig]) -> Self:
        """With what `init` must know of the sources' networks, given by folder. A resumed run
        opens no other."""
        return self
