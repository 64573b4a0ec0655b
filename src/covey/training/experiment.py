"""The settings of an experiment, and the task and learner that they describe."""

import warnings
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from covey.core.averages import Shards
from covey.core.errors import InputError, suggest
from covey.core.settings import (
    Count,
    CountOrZero,
    FolderOrNone,
    Listed,
    Number,
    Positive,
    Settings,
    Word,
)
from covey.core.spec import EnvSpec, TeamReward
from covey.envs.conformance import check_shapes
from covey.envs.host.env import HostConfig, HostEnv, HostTask, is_host, open_clones
from covey.envs.protocol import Env
from covey.envs.registry import from_factory, make_env
from covey.envs.task import Task
from covey.envs.trials import Trials
from covey.envs.views import entity_view
from covey.learners.pool import PoolLearner
from covey.learners.ppo import PPOConfig, PPOLearner
from covey.learners.protocol import Learner, LearnerConfig
from covey.learners.q import QConfig, QLearner
from covey.training.evaluation import EvalConfig

ALGORITHMS: dict[str, type[LearnerConfig]] = {
    **dict.fromkeys(("iql", "vdn", "qmix", "transfqmix"), QConfig),
    **dict.fromkeys(("ppo", "mappo"), PPOConfig),
}
OBJECT_ID = "object"
"""The `env.id` of a run whose environment was passed from Python."""


class EnvConfig(Settings):
    id: str = "spread"
    """A built-in task, SUITE:NAME, or py:MODULE:FACTORY. `covey list` shows them."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The environment's own settings."""
    max_steps: Count | None = None
    """Truncate episodes that reach this many steps."""
    team_reward: Annotated[Literal["declared"] | TeamReward, Word] = "declared"
    """How rewards make the team's: as declared by the environment, shared, or sum."""
    episodes_per_trial: Count = 1
    """Meta-RL: memory and return run on through this many episodes of one task."""
    host: HostConfig = HostConfig()
    entities: bool = False
    """Observe a row for each entity, in place of one vector. A transformer turns this on."""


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


class Experiment(Settings):
    """Every setting of a run. `covey config PRESET` lists them with their meanings."""

    env: EnvConfig = EnvConfig()
    algo: SerializeAsAny[LearnerConfig] = QConfig()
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
    def _by_name(cls, algo: Any) -> Any:
        algo = {} if algo is None else algo
        return algo_class(algo).model_validate(algo) if isinstance(algo, dict) else algo

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.algo.network.reads_entities:
            object.__setattr__(self, "env", self.env.model_copy(update={"entities": True}))
        if self.init_from is None and self.init_weights != "all":
            raise InputError("init_weights: name the run to take them from, as init_from=RUN.")
        if isinstance(self.algo, PPOConfig) and self.algo.population_entropy and self.seeds < 2:
            raise InputError("algo.population_entropy: the population is the seeds. Raise seeds.")
        return self

    @property
    def total_rollouts(self) -> int:
        return -(-self.total_steps // self.algo.rollout_size)


def algo_class(settings: dict[str, Any]) -> type[LearnerConfig]:
    name = str(settings.get("name", "qmix")).lower()
    if name not in ALGORITHMS:
        raise InputError(f"algo.name: unknown algorithm '{name}'. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name]


def make_task(config: EnvConfig, env: Env | None = None) -> Task:
    """The environment that `config` names, or else `env`, checked and under `config`'s rules."""
    if env is None and config.id == OBJECT_ID:
        raise InputError(
            "env.id: this run's environment was a Python object. "
            "Pass it again from Python, as in covey.resume(RUN, env=...)."
        )
    env = _open(config, env)
    if isinstance(env, HostEnv):
        return _host_task(config, env)
    check_shapes(env)
    if config.entities:
        check_shapes(env := entity_view(env, config.id))
    task = Task(env, _under_rules(config, env.spec, env.spec.horizon))
    if config.episodes_per_trial == 1:
        return task
    trials = Trials(task, config.episodes_per_trial)
    return Task(trials, trials.spec)


def _open(config: EnvConfig, given: Any) -> Env:
    if given is None:
        return make_env(config.id, config.options, config.host)
    if isinstance(given, type) or (callable(given) and not hasattr(given, "step")):
        return from_factory(given, config.options, config.host)
    if config.options:
        warnings.warn(
            "env.options have no effect on an environment that is already made. To use them, "
            "pass its class, or a function that makes it.",
            stacklevel=1,
        )
    return open_clones(given, config.host) if is_host(given) else given


def _host_task(config: EnvConfig, env: HostEnv) -> HostTask:
    if config.entities:
        entity_view(env, config.id)  # This only checks that it observes a table.
    if config.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: trials need an environment written in JAX.")
    return HostTask(env, _under_rules(config, env.spec, env.limit))


def _under_rules(config: EnvConfig, spec: EnvSpec, limit: int | None) -> EnvSpec:
    """`spec` with the config's time limit and team reward. `limit` is the environment's own."""
    horizon = min(filter(None, (limit, config.max_steps)), default=spec.horizon)
    rule = spec.team_reward if config.team_reward == "declared" else config.team_reward
    return replace(spec, horizon=horizon, team_reward=rule)


def make_learner(config: LearnerConfig, spec: EnvSpec, shards: Shards) -> Learner:
    if isinstance(config, PPOConfig):
        learner = PPOLearner(config, spec, shards)
        return PoolLearner(learner) if config.pool.members else learner
    assert isinstance(config, QConfig)
    return QLearner(config, spec, shards)
