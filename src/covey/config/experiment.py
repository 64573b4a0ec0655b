"""The settings of an experiment."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from covey.algorithms.q_learning.config import QConfig
from covey.config.registry import read_config
from covey.core.errors import InputError
from covey.core.groups import GroupSettings
from covey.core.settings import (
    Count,
    CountOrZero,
    FolderOrNone,
    IgnoredBy,
    Listed,
    Number,
    Positive,
    Settings,
    Word,
    flatten,
    unused_unless,
)
from covey.envs.config import EnvConfig
from covey.evaluation.config import EvalConfig
from covey.learning.config import LearnerConfig
from covey.multiagent.config import check_population_size


class LogConfig(Settings):
    """The settings of logs and checkpoints, which lie under `log.`."""

    points: Count = 100
    """The number of evenly spaced lines in metrics.jsonl for each seed.

    Each evaluation also writes a line.
    """
    checkpoint_seconds: Positive = 15.0
    """The time between checkpoints. covey lengthens it to keep them under 5% of the run's time."""
    snapshots: bool = False
    """Whether to keep the policy from every evaluation, for use in pools of partners."""
    trackers: Annotated[tuple[Annotated[Literal["tensorboard", "wandb"], Word], ...], Listed] = ()
    """The experiment trackers that also receive the metrics, as in [tensorboard, wandb]."""
    project: str = "covey"
    """The name of the Weights & Biases project."""

    def idle(self) -> dict[str, str]:
        return unused_unless("wandb" in self.trackers, "wandb in log.trackers", "project")


class Experiment(Settings):
    """Every setting of a run. `covey config PRESET` lists the settings with their meanings."""

    env: EnvConfig = EnvConfig()
    algo: SerializeAsAny[LearnerConfig] = QConfig()
    groups: GroupSettings = Field(default_factory=dict)
    """Groups of agents with separate policies, as in groups.NAME.algo.name=qmix.

    groups.NAME.play=random gives a group a fixed policy. A group also has `seats` and
    `team_reward`. In a competitive game, the environment supplies the groups by default.
    """
    # A longer run continues the same policy, and compiled programs take the total as an argument.
    total_steps: Annotated[int, Field(ge=1), Number, IgnoredBy.POLICY_ID, IgnoredBy.CACHE_KEY] = (
        500_000
    )
    """The number of environment steps for each seed, rounded up to whole rollouts."""
    seed: Annotated[CountOrZero, IgnoredBy.LABELS, IgnoredBy.CACHE_KEY] = 0
    """The root of all randomness. Runs with different values have no seed in common."""
    seeds: Annotated[Count, Field(le=100_000), IgnoredBy.POLICY_ID, IgnoredBy.LABELS] = 1
    """The number of independent repeats to train in parallel. They are numbered from 0."""
    shards: Annotated[Count | None, IgnoredBy.POLICY_ID, IgnoredBy.LABELS, IgnoredBy.REUSE] = None
    """The number of parts that each seed's work is split into. By default, spare devices decide."""
    init_from: Annotated[str | None, FolderOrNone] = None
    """A run folder to take the initial weights from. Each seed starts from the matching seed."""
    init_weights: Annotated[Literal["all", "final", "best"], Word] = "all"
    """The weights to take from init_from.

    all includes the mixer or critic. final and best take only the agents' policy.
    """
    eval: Annotated[EvalConfig, IgnoredBy.POLICY_ID] = EvalConfig()
    log: Annotated[
        LogConfig, IgnoredBy.POLICY_ID, IgnoredBy.LABELS, IgnoredBy.REUSE, IgnoredBy.CACHE_KEY
    ] = LogConfig()

    @field_validator("algo", mode="before")
    @classmethod
    def _read_algo(cls, algo: Any, info: ValidationInfo) -> Any:
        """Validate the `algo` section with the config class of the algorithm that it names."""
        return read_config(algo, info.context)

    @model_validator(mode="after")
    def _reconcile_sections(self) -> Self:
        if self._uses_transformer():
            # The model is frozen, and a validator cannot return a copy from `__init__`.
            object.__setattr__(self, "env", self.env.model_copy(update={"entities": True}))
        if self.init_from is None and self.init_weights != "all":
            raise InputError("init_weights: name the run to take them from, as init_from=RUN.")
        check_population_size(self.algo, self.seeds)
        return self

    def _uses_transformer(self) -> bool:
        """Return whether any learner has a transformer, which must observe entities."""
        for group in self.groups.values():  # A group's `algo` is not validated until it is built.
            for value in flatten(group.algo).values():
                if str(value).lower() in ("transfqmix", "transformer"):
                    return True
        return self.algo.network.reads_entities

    @property
    def total_rollouts(self) -> int:
        """The number of rollouts that covers `total_steps`."""
        rollout_size = self.algo.rollout_size
        return (self.total_steps + rollout_size - 1) // rollout_size
