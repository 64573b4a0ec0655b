"""The settings that every algorithm has."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from covey.core.settings import (
    Count,
    CountOrZero,
    Folder,
    Fraction,
    Listed,
    Positive,
    Settings,
    Word,
    dotted,
)
from covey.learning.optimiser import OptimiserConfig
from covey.networks.bodies import NetworkConfig


class PolicySource(Settings):
    """A policy of another run, and how it plays."""

    run: Annotated[str, Folder]
    """A run folder, of any algorithm."""
    seed: CountOrZero | None = None
    """One of its seeds. By default, each of them is a source."""
    policy: Annotated[Literal["final", "best"], Word] | Count = "final"
    """final, best, or the step of a snapshot (see log.snapshots)."""
    setting: dict[str, float | None] = Field(default_factory=dict)
    """What its seat takes, as in {delay: 2}; null is random. By default, what it trained with."""
    greedy: bool = False
    """It takes its likeliest action. Q-learning's policies always do."""
    lineage: str | None = None
    """Filled in by covey: what identifies the policy once its folder has moved."""

    @model_validator(mode="before")
    @classmethod
    def _just_a_folder(cls, given: Any) -> Any:
        return given if isinstance(given, dict | PolicySource) else {"run": given}

    @property
    def name(self) -> str:
        return f"{self.run} (seed {self.seed}, {self.policy})"


PolicySources = Annotated[tuple[PolicySource, ...], Listed]
"""A setting of this type names other runs, whose policies a new run hands to `Learner.inherit`."""


class LearnerConfig(OptimiserConfig):
    """The base of an algorithm's settings, which lie under `algo.`."""

    name: Annotated[str, Word] = ""
    """iql, vdn, qmix, transfqmix, ppo, mappo, or your own as py:MODULE:NAME."""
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
    def couples_seeds(self) -> bool:
        """The seeds learn from each other, so none can go on once one has failed."""
        return False

    def as_data(self) -> dict[str, float | int]:
        """The settings to compile as data, so that one program serves all their values."""
        return {name: value for name, value in self if isinstance(value, float)}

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
