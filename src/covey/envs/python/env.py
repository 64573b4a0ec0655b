"""Opening a Python environment: pickling its factory, and having a worker find its spec."""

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
from covey.envs.config import PYTHON_SUITES, EnvConfig, PythonEnvConfig
from covey.envs.parts import metric_name
from covey.envs.python.processes import Workers
from covey.envs.python.protocol import (
    DEFAULT_OPTIONS,
    AdapterOptions,
    InspectionReport,
    record_type,
)
from covey.envs.python.vector_forms import VectorForm
from covey.envs.task import Task

BUILD_TIMEOUT_FACTOR = 10
"""Making an environment may take this many times `env.host.timeout`."""

_ALGORITHMS_WITHOUT_STATE = ("ppo", "iql", "vdn", "isac", "pqn", "pqn-vdn")
"""The algorithms that never read the global state."""

_PACKAGES_OF_EXTRA = {
    "pettingzoo": ("pettingzoo", "gymnasium", "cloudpickle"),
    "atari": ("pettingzoo", "gymnasium", "cloudpickle", "multi_agent_ale_py", "ale_py", "pygame"),
}


@dataclass(frozen=True)
class PythonEnv:
    """The description of a Python environment, from which workers make instances.

    It stands where an `Env` would, but only a `VectorEnv` or an `Adapter` can step it.

    Attributes:
        recipe: The pickled pair of a factory and its arguments. It is never written to a file.
        config: The settings under `env.host`.
        limit: The greatest length of an episode, if the environment declares one.
        vector_form: A function that makes so many environments for training in this process, if
            the environment's library has such a form of it.
    """

    recipe: bytes
    config: PythonEnvConfig
    spec: EnvSpec
    limit: int | None
    adapter_options: AdapterOptions
    inspection: InspectionReport
    vector_form: Callable[[int], VectorForm] | None = None

    def refuse_to_compile(self, *arguments: Any) -> NoReturn:
        raise InputError(
            "env: this needs an environment written in JAX. PettingZoo and Gymnasium environments "
            "run in worker processes, and cannot be compiled."
        )

    reset = refuse_to_compile
    step = refuse_to_compile


@dataclass(frozen=True)
class PythonTask(Task):
    """A `Task` whose environment runs in worker processes.

    Attributes:
        rule: The setting `env.team_reward`.
    """

    env: PythonEnv
    rule: str = "declared"
    packages = ("pettingzoo", "gymnasium")

    def __post_init__(self) -> None:
        if self.rule == "declared" and not self.env.inspection.team_reward_known:
            raise InputError(
                "env.team_reward: the environment does not say whether its agents are a team, and "
                "random play did not show it. Set env.team_reward=opposed if they compete (with "
                "groups.NAME.seats for any teammates), shared if each receives the team's reward, "
                "or sum if the team's reward is the sum of the agents' rewards."
            )

    def for_algorithms(self, algos: Sequence[Any]) -> "PythonTask":
        """Return the task that asks its environment only for what these `algo` settings need.

        Raise an error if one of them needs something that the environment cannot give.
        """
        report = self.env.inspection
        sees_rewards = any(algo.network.previous_reward for algo in algos)
        if report.stateful_reward_wrapper and sees_rewards:
            raise InputError(
                f"algo.network.previous_reward: the rewards of {report.stateful_reward_wrapper} "
                "depend on earlier episodes, so a policy that sees them would act differently once "
                "reloaded. Leave out either the setting or the wrapper."
            )
        state_readers = [algo.name for algo in algos if algo.name not in _ALGORITHMS_WITHOUT_STATE]
        if not state_readers:
            return self.without_state()
        if report.state_error:
            raise InputError(
                f"env.global_state: {state_readers[0]} reads the environment's state(), which "
                f"failed with {report.state_error}. To use the agents' observations instead, set "
                "env.global_state=false."
            )
        return self

    def without_state(self) -> "PythonTask":
        """Return a task with the same spec that leaves the global state at zero, to save time."""
        options = self.env.adapter_options._replace(global_state=False)
        return replace(self, env=replace(self.env, adapter_options=options))

    @property
    def metric_names(self) -> list[str]:
        return sorted(map(metric_name, self.env.adapter_options.metrics))

    @property
    def record_type(self) -> np.dtype:
        return record_type(self.spec, self.env.adapter_options)


def is_python_env(env: Any) -> bool:
    """Return whether `env` is a Gymnasium or PettingZoo environment, without importing either."""
    libraries = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    return bool(libraries & {"gym", "gymnasium", "pettingzoo"})


def adapter_options_of(config: EnvConfig, agents: int | None = None) -> AdapterOptions:
    return AdapterOptions(
        image_size=config.host.image_size,
        parts=config.parts,
        wrappers=config.wrappers,
        metrics=config.metrics,
        global_state=config.global_state,
        masks=config.host.masks,
        agents=agents or config.host.agents,
        detects_opponents=config.sides and not config.team_reward_resolved,
        format_2_rules=config.uses_format_2_rules,
    )


def named_factory(suite: str, name: str, options: Mapping[str, Any]) -> tuple[Callable, Mapping]:
    """Return the function that makes the environment `suite:name`, and its keyword arguments."""
    _require_extra(PYTHON_SUITES[suite])
    if suite == "atari":
        from covey.envs.python import atari

        game, options = atari.parse(name, options)
        return partial(atari.make, game), options
    if suite == "ale":
        from covey.envs.python import ale

        rom, options = ale.parse(name, options)
        return partial(ale.make, rom), options

    from covey.envs.python import making

    make = making.make_gym if suite == "gym" else making.make_pettingzoo
    return partial(make, name), options


def open_object(env: Any, config: EnvConfig) -> PythonEnv:
    """Open an environment object that the user has already made. The workers will clone it."""
    with _pickling() as pickling:
        factory = pickling.cloner(env)
    return open_factory(factory, {}, config)


def reopen(env: PythonEnv, config: EnvConfig) -> PythonEnv:
    """Open `env` again if `config` has settings that change how it is adapted."""
    if adapter_options_of(config) == DEFAULT_OPTIONS:
        return env
    if config.host == PythonEnvConfig():
        config = config.model_copy(update={"host": env.config})
    factory, arguments = pickle.loads(env.recipe)
    return open_factory(factory, arguments, config)


def open_factory(
    factory: Callable[..., Any], arguments: Mapping[str, Any], config: EnvConfig
) -> PythonEnv:
    """Open the environment that `factory(**arguments)` makes.

    One instance is inspected in a worker, where a crash or a hang cannot harm this process.
    """
    with _pickling() as pickling:
        recipe = pickling.dumps((factory, dict(arguments)))
    timeout = BUILD_TIMEOUT_FACTOR * config.host.timeout
    options = adapter_options_of(config)._replace(
        registrations=pickling.pickled_registrations(config.wrappers),
        detection_seconds=timeout / 2,
    )

    workers = Workers(1, "Inspected environment")
    spec, report = workers.ask("describe", np.arange(1), [recipe], options, timeout=timeout)
    workers.stop()
    for message in report.warnings:
        warnings.warn(message, stacklevel=1)

    limit = spec.horizon or None
    spec = replace(spec, horizon=limit or DEFAULT_HORIZON)
    options = options._replace(
        agents=spec.agents,
        ignored_masks=report.ignored_masks,
        reads_raw_rewards=report.reads_raw_rewards,
        task_wrapper=report.task_wrapper,
    )
    return PythonEnv(recipe, config.host, spec, limit, options, report)


def inspect_option(env: PythonEnv, name: str, values: tuple) -> tuple[type | None, bool]:
    """Return an option's declared type, and whether its `values` all make the same environment."""
    workers = Workers(1, "Inspected environment")
    arguments = (env.recipe, env.adapter_options, name, values)
    timeout = BUILD_TIMEOUT_FACTOR * env.config.timeout
    answer = workers.ask("inspect_option", np.arange(1), None, *arguments, timeout=timeout)
    workers.stop()
    return answer


@contextmanager
def _pickling() -> Iterator[Any]:
    """Import the module that pickles environments, and report its failures as the user's errors."""
    _require_extra("pettingzoo")
    from covey.envs.python import pickling

    try:
        yield pickling
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"env: the environment cannot be sent to a worker process ({error}). Pass a function "
            "that creates the environment and everything that the environment holds."
        ) from error


def _require_extra(extra: str) -> None:
    """Raise an error if a package of this extra is missing, without importing any of them."""
    for package in _PACKAGES_OF_EXTRA[extra]:
        if importlib.util.find_spec(package) is None:
            raise missing_extra(extra, "env: this environment", f"No module named '{package}'")
