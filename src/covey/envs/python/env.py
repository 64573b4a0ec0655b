"""An opened PettingZoo or Gymnasium environment: how to make copies of it, and its spec."""

import importlib.util
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from covey.core.errors import InputError
from covey.core.plugins import missing_extra
from covey.core.spec import DEFAULT_HORIZON, EnvSpec
from covey.envs.config import PYTHON_SUITES, EnvConfig, HostConfig
from covey.envs.parts import metric_name
from covey.envs.python.adapter_options import PLAINLY, AdapterOptions, Facts, record_type_of
from covey.envs.python.processes import Workers
from covey.envs.python.registrations import registered_here
from covey.envs.task import Task

BUILDING = 10
"""Making a copy may take this many times `timeout`."""

_WITHOUT_STATE = ("ppo", "iql", "vdn", "isac")
"""The algorithms that never read the global state."""

_PACKAGES = {
    "pettingzoo": ("pettingzoo", "gymnasium", "cloudpickle"),
    "atari": ("pettingzoo", "gymnasium", "cloudpickle", "multi_agent_ale_py", "ale_py", "pygame"),
}


@dataclass(frozen=True)
class PythonEnv:
    """It stands where an `Env` would, but only a `VectorEnv` or an `Adapter` can step it.

    Attributes:
        recipe: The pickled pair of a factory and its options. It is never written to a file.
        limit: The longest episode, if the environment says.
    """

    recipe: bytes
    config: HostConfig
    spec: EnvSpec
    limit: int | None
    reading: AdapterOptions
    facts: Facts

    def refuse(self, *arguments: Any) -> NoReturn:
        raise InputError(
            "env: this needs an environment written in JAX. PettingZoo and Gymnasium environments "
            "run in worker processes, and cannot be compiled."
        )

    reset = step = refuse


@dataclass(frozen=True)
class PythonTask(Task):
    """`rule` is the setting `env.team_reward`."""

    env: PythonEnv
    rule: str = "declared"
    packages = ("pettingzoo", "gymnasium")

    def __post_init__(self) -> None:
        if self.rule == "declared" and not self.env.facts.sides_known:
            raise InputError(
                "env.team_reward: the environment does not say whether its agents are a team, and "
                "random play did not show it. Set env.team_reward=opposed if they compete (with "
                "groups.NAME.seats for any who share a side), shared if each receives the team's "
                "reward, or sum if the team's is the sum of theirs."
            )

    def for_algorithms(self, algos: Sequence[Any]) -> "PythonTask":
        """Return the task that asks its environment only for what these `algo` settings need."""
        facts = self.env.facts
        if facts.running_rewards and any(algo.network.previous_reward for algo in algos):
            raise InputError(
                f"algo.network.previous_reward: the rewards of {facts.running_rewards} depend on "
                "earlier episodes, so a policy that sees them would act differently once reloaded. "
                "Leave out one or the other."
            )
        readers = [algo.name for algo in algos if algo.name not in _WITHOUT_STATE]
        if not readers:
            return self.without_state()
        if facts.state_fault:
            raise InputError(
                f"env.global_state: {readers[0]} reads the environment's state(), which failed "
                f"with {facts.state_fault}. To use the agents' observations instead, set "
                "env.global_state=false."
            )
        return self

    def without_state(self) -> "PythonTask":
        """Return the task with the same spec, whose global state is left at zero."""
        reading = self.env.reading._replace(global_state=False)
        return replace(self, env=replace(self.env, reading=reading))

    @property
    def metric_names(self) -> list[str]:
        return sorted(map(metric_name, self.env.reading.metrics))

    @property
    def record_type(self) -> np.dtype:
        return record_type_of(self.spec, self.env.reading)


def is_host(env: Any) -> bool:
    """Whether `env` is an environment of either library, which need not be installed."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    return bool(libraries & {"gym", "gymnasium", "pettingzoo"})


def reading_of(config: EnvConfig, agents: int | None = None) -> AdapterOptions:
    return AdapterOptions(
        image_size=config.host.image_size,
        parts=config.parts,
        wrappers=config.wrappers,
        metrics=config.metrics,
        global_state=config.global_state,
        masks=config.host.masks,
        agents=agents or config.host.agents,
        finds_sides=config.sides and not config.team_reward_settled,
        format=config.format,
    )


def named_factory(suite: str, name: str, options: Mapping[str, Any]) -> tuple[Callable, Mapping]:
    """What makes a suite's environment, and its options."""
    _require(PYTHON_SUITES[suite])
    if suite == "atari":
        from covey.envs.python import atari

        name, options = atari.parse(name, options)
        return partial(atari.Atari, name), options
    from covey.envs.python import making as sources

    return partial(sources.make_gym if suite == "gym" else sources.make_pettingzoo, name), options


def open_clones(env: Any, config: EnvConfig) -> PythonEnv:
    with _pickling() as pickling:
        factory = pickling.cloner(env)
    return open_factory(factory, {}, config)


def reopen(env: PythonEnv, config: EnvConfig) -> PythonEnv:
    """An environment that is already open, to be read as `config` says."""
    if reading_of(config) == PLAINLY:
        return env
    host = env.config if config.host == HostConfig() else config.host
    factory, options = pickle.loads(env.recipe)
    return open_factory(factory, options, config.model_copy(update={"host": host}))


def open_factory(
    factory: Callable[..., Any], options: Mapping[str, Any], config: EnvConfig
) -> PythonEnv:
    """Learn the spec from one copy, in a process of its own so that it can do this one no harm."""
    with _pickling() as pickling:
        recipe = pickling.dumps((factory, dict(options)))
    patience = BUILDING * config.host.timeout
    reading = reading_of(config)._replace(
        registrations=registered_here(config.wrappers), seconds_for_sides=patience / 2
    )
    workers = Workers(1, "Trial copy")
    spec, facts = workers.ask("describe", np.arange(1), [recipe], reading, patience=patience)
    workers.stop()
    for doubt in facts.doubts:
        warnings.warn(doubt, stacklevel=1)
    limit, spec = spec.horizon or None, replace(spec, horizon=spec.horizon or DEFAULT_HORIZON)
    reading = reading._replace(
        agents=spec.agents,
        ignored_masks=facts.ignored_masks,
        own_rewards=facts.own_rewards,
        task_wrapper=facts.task_wrapper,
    )
    return PythonEnv(recipe, config.host, spec, limit, reading, facts)


@contextmanager
def _pickling() -> Iterator[Any]:
    """Give the module that pickles environments, and report its failures as the user's errors."""
    _require("pettingzoo")
    from covey.envs.python import pickling

    try:
        yield pickling
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"env: it cannot be sent to a worker process ({error}). Pass a function that makes "
            "the environment, and all that it holds, afresh."
        ) from error


def _require(extra: str) -> None:
    """Look for the packages without importing them: only the workers need to."""
    for package in _PACKAGES[extra]:
        if importlib.util.find_spec(package) is None:
            raise missing_extra(extra, "env: this environment", f"No module named '{package}'")
