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
    Listed,
    Number,
    Positive,
    Settings,
    Word,
    flatten,
    unless,
)
from covey.envs.config import EnvConfig
from covey.evaluation.config import EvalConfig
from covey.learning.config import LearnerConfig


class LogConfig(Settings):
    points: Count = 100
    """Lines of metrics.jsonl for each seed, evenly spaced. Evaluations also make one."""
    checkpoint_seconds: Positive = 15.0
    """The time between checkpoints. It stretches to keep them under 5% of the run's time."""
    snapshots: bool = False
    """Also keep the policy of every evaluation, for pools of partners."""
    trackers: Annotated[tuple[Annotated[Literal["tensorboard", "wandb"], Word], ...], Listed] = ()
    """Also log to these, as in [tensorboard, wandb]."""
    project: str = "covey"
    """The Weights & Biases project."""

    def idle(self) -> dict[str, str]:
        return unless("wandb" in self.trackers, "wandb in log.trackers", "project")


class Experiment(Settings):
    """Every setting of a run. `covey config PRESET` lists them with their meanings."""

    env: EnvConfig = EnvConfig()
    algo: SerializeAsAny[LearnerConfig] = QConfig()
    groups: GroupSettings = Field(default_factory=dict)
    """Sides that learn apart, as in groups.NAME.algo.name=qmix or groups.NAME.play=random.

    A group also has `seats` and `team_reward`. Opposed agents get the environment's own groups.
    """
    total_steps: Annotated[int, Field(ge=1), Number] = 500_000
    """Environment steps for each seed, rounded up to whole rollouts."""
    seed: CountOrZero = 0
    """The root of all randomness. Runs with different values share no seed."""
    seeds: Annotated[Count, Field(le=100_000)] = 1
    """Independent agents to train side by side, numbered from 0."""
    shards: Count | None = None
    """Parts that each seed is split into. By default, as many as there are devices to spare."""
    init_from: Annotated[str | None, FolderOrNone] = None
    """A run folder whose weights this run starts from, seed for seed."""
    init_weights: Annotated[Literal["all", "final", "best"], Word] = "all"
    """Which: all (mixer or critic too), or only the agents' final or best policy."""
    eval: EvalConfig = EvalConfig()
    log: LogConfig = LogConfig()

    @field_validator("algo", mode="before")
    @classmethod
    def _by_name(cls, algo: Any, info: ValidationInfo) -> Any:
        return read_config(algo, info.context)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        own = [
            str(x).lower() for group in self.groups.values() for x in flatten(group.algo).values()
        ]
        if self.algo.network.reads_entities or {"transfqmix", "transformer"} & {*own}:
            object.__setattr__(self, "env", self.env.model_copy(update={"entities": True}))
        if self.init_from is None and self.init_weights != "all":
            raise InputError("init_weights: name the run to take them from, as init_from=RUN.")
        self.algo.check_seeds(self.seeds)
        return self

    @property
    def total_rollouts(self) -> int:
        return -(-self.total_steps // self.algo.rollout_size)
