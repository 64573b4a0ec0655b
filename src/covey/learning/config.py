"""The settings that every algorithm has. They can be read without importing JAX."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from covey.core.errors import InputError
from covey.core.policy_reference import PolicyReference, split_reference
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
    unused_unless,
)
from covey.networks.config import NetworkConfig, read_memory_options

if TYPE_CHECKING:
    from covey.core.spec import EnvSpec

OptimiserName = Annotated[str, Word, built_in_or_factory("adam", "radam", "adamw", "muon")]


class OptimiserConfig(Settings):
    """The settings of an optimiser and of its learning-rate schedule."""

    optimiser: OptimiserName = "adam"
    """The optimiser: adam, radam, adamw, muon, or one of Optax's as in py:optax:lion."""
    optimiser_options: JsonDict = Field(default_factory=dict)
    """The keyword arguments of an optimiser's factory, besides learning_rate."""
    weight_decay: NonNegative | None = None
    """The decoupled weight decay of adamw or of a factory. If null, adamw uses 0.01."""
    lr: Positive = 1e-3
    """The learning rate, at its highest."""
    lr_schedule: Annotated[Literal["constant", "linear", "exponential", "cosine"], Word] = "linear"
    """How the learning rate decays over the run: constant, linear, exponential or cosine."""
    lr_final: NonNegative | None = None
    """The learning rate at the end of the run. If null, it is 0, or lr / 100 if exponential."""
    lr_warmup: Fraction = 0.05
    """The fraction of the gradient steps over which the cosine schedule first rises to lr."""
    adam_eps: Positive = 1e-8
    """The small number that is added to Adam's denominator."""
    max_grad_norm: Positive = 10.0
    """A gradient with a larger global norm is scaled down to this norm."""

    @property
    def uses_adam(self) -> bool:
        return self.optimiser in ("adam", "radam", "adamw")

    @property
    def uses_optimiser_factory(self) -> bool:
        return self.optimiser.startswith("py:")

    @model_validator(mode="after")
    def _check_optimiser_settings(self) -> Self:
        if self.lr_schedule == "exponential" and self.lr_final == 0:
            raise InputError("algo.lr_final: an exponential schedule never reaches 0. Raise it.")
        if self.weight_decay and self.optimiser in ("adam", "radam", "muon"):
            raise InputError("algo.weight_decay: this needs algo.optimiser=adamw.")
        if self.optimiser_options and not self.uses_optimiser_factory:
            raise InputError("algo.optimiser_options: these need algo.optimiser=py:MODULE:FACTORY.")
        return self

    def idle(self) -> dict[str, str]:
        return (
            super().idle()
            | unused_unless(self.lr_schedule == "cosine", "algo.lr_schedule=cosine", "lr_warmup")
            | unused_unless(self.lr_schedule != "constant", "another algo.lr_schedule", "lr_final")
            | unused_unless(
                not self.uses_optimiser_factory, "a built-in algo.optimiser", "adam_eps"
            )
        )


class PolicySource(PolicyReference):
    """A policy of another run that this run trains with, and how that policy plays."""

    policy: Annotated[Literal["final", "best", "stages"], Word] | Count = "final"  # type: ignore[assignment]
    """Which policy: final, best, a snapshot's step, or stages (first, halfway and last)."""
    setting: dict[str, float | None] = Field(default_factory=dict)
    """The settings of its seat, as in {delay: 2}; null is random. By default, as it was trained."""
    greedy: bool = False
    """If true, the policy takes its likeliest action. Q-learning's policies always do."""
    lineage: str | None = None
    """The policy's id, which covey fills in. It identifies the policy after its folder moves."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        """Read text as a reference, such as RUN:SEED@best. A `Path` or a `Run` is the folder."""
        if isinstance(value, dict | PolicySource):
            return value
        if isinstance(value, str):
            return split_reference(value)
        return {"run": value}

    @property
    def name(self) -> str:
        return f"{self.run} (seed {self.seed}, {self.policy})"


PolicySources = Annotated[tuple[PolicySource, ...], Listed]
"""The type of a setting that names other runs. A new run hands their policies to `inherit`."""


class LearnerConfig(OptimiserConfig):
    """The base of an algorithm's settings, which users write under `algo.`."""

    HIGHEST_DEFAULT_GAMMA: ClassVar[float] = 0.99

    name: Annotated[str, Word] = ""
    """The algorithm: one that `covey list` shows, or your own as py:MODULE:NAME."""
    gamma: Fraction | None = None
    """The discount. If null, it is 1 − 2.5 / horizon, but at least 0.9 and at most 0.99 (0.98 in
    SAC, and 0.97 in Q-learning with replay). A turn-based game gets the most."""
    num_envs: Count = 16
    """The number of parallel environments for each seed."""
    rollout_steps: Count = 8
    """The number of steps that each environment takes between two rounds of learning."""
    reward_scale: Positive = 1.0
    """Rewards are multiplied by this for learning. Reported returns are not scaled."""
    network: NetworkConfig = NetworkConfig()

    def __hash__(self) -> int:
        return hash(self.name)  # Some settings are dictionaries, which cannot be hashed.

    @property
    def rollout_size(self) -> int:
        """The number of environment steps in one rollout, over all parallel environments."""
        return self.num_envs * self.rollout_steps

    @property
    def divisible(self) -> dict[str, int]:
        """The sizes that the number of shards must divide, by the settings that fix them."""
        return {"algo.num_envs": self.num_envs}

    def as_data(self) -> dict[str, float | int]:
        """Return the settings to compile as arguments, so that one program serves any values."""
        return {name: value for name, value in self if isinstance(value, float)}

    def with_defaults(self, spec: "EnvSpec", *, self_play: bool = False) -> Self:
        """Fill in the defaults that depend on the task, or on whether the learner plays itself."""
        if self.gamma is not None:
            return self
        return self.model_copy(update={"gamma": self.default_gamma(spec)})

    def default_gamma(self, spec: "EnvSpec") -> float:
        """Return a discount that suits the task's horizon.

        At a time limit, a value bootstraps from a state that is never played, so nothing corrects
        it. With 1 − 2.5 / horizon, under a tenth of an episode's first value comes from that state.
        A turn-based game ends by its rules, so it needs no such care.
        """
        if spec.turns:
            return self.HIGHEST_DEFAULT_GAMMA
        gamma = round(1 - 2.5 / int(spec.horizon), 3)
        return min(max(gamma, 0.9), self.HIGHEST_DEFAULT_GAMMA)

    def meaning(self) -> JsonDict:
        """Return the settings that change what weights compute, but not their shapes.

        `init_from` refuses weights that were trained with other values of these.
        """
        network = self.network
        names = ["activation", "layer_norm"]
        if network.reads_entities:
            names += ["transformer.heads", "transformer.attention", "transformer.embedding_relu"]
        values = {f"network.{name}": value for name, value in dotted(network) if name in names}
        if network.factory is not None:
            return values | {"network.factory": network.factory, "network.options": network.options}
        if network.memory.startswith("py:"):  # Only the factory knows its options' defaults.
            return values | {"network.memory_options": network.memory_options}
        options = read_memory_options(network.memory, network.memory_options)
        return values | dict(dotted(options, "network.memory_options."))

    def sources(self) -> dict[str, tuple[PolicySource, ...]]:
        """Return the policies that are needed from other runs, by their settings' dotted names."""
        return {
            name: value
            for name, value in dotted(self)
            if isinstance(value, tuple) and value and isinstance(value[0], PolicySource)
        }
