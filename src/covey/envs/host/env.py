"""An opened PettingZoo or Gymnasium environment: how to make copies of it, and its spec."""

import importlib.util
import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from covey.core.errors import InputError
from covey.core.plugins import missing_extra
from covey.core.spec import EnvSpec
from covey.envs.config import HOST_SUITES, EnvConfig, HostConfig
from covey.envs.host.processes import Workers
from covey.envs.host.reading import PLAINLY, Facts, Reading
from covey.envs.host.records import record_type
from covey.envs.parts import metric_name
from covey.envs.task import DEFAULT_HORIZON, Task

BUILDING = 10
"""Making a copy may take this many times `timeout`."""

_PACKAGES = {
    "pettingzoo": ("pettingzoo", "gymnasium", "cloudpickle"),
    "atari": ("pettingzoo", "gymnasium", "cloudpickle", "multi_agent_ale_py", "ale_py", "pygame"),
}


@dataclass(frozen=True)
class HostEnv:
    """It stands where an `Env` would, but only a `VectorEnv` or an `Adapter` can step it.

    Attributes:
        recipe: The pickled pair of a factory and its options. It is never written to a file.
        limit: The longest episode, if the environment says.
    """

    recipe: bytes
    config: HostConfig
    spec: EnvSpec
    limit: int | None
    reading: Reading
    facts: Facts

    def refuse(self, *arguments: Any) -> NoReturn:
        raise InputError(
            "env: this needs an environment written in JAX. PettingZoo and Gymnasium environments "
            "run in worker processes, and cannot be compiled."
        )

    reset = step = refuse


@dataclass(frozen=True)
class HostTask(Task):
    """`rule` is the setting `env.team_reward`."""

    env: HostEnv
    rule: str = "declared"
    packages = ("pettingzoo", "gymnasium")

    @property
    def metric_names(self) -> list[str]:
        return sorted(map(metric_name, self.env.reading.metrics))

    @property
    def record_type(self) -> np.dtype:
        return record_type(self.spec, len(self.env.reading.metrics))


def is_host(env: Any) -> bool:
    """Whether `env` is an environment of either library, which need not be installed."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    return bool(libraries & {"gym", "gymnasium", "pettingzoo"})


def reading_of(config: EnvConfig, agents: int | None = None) -> Reading:
    shown = config.parts, config.wrappers, config.metrics, config.global_state
    host, unknown = config.host, config.sides and config.team_reward == "declared"
    return Reading(host.image_size, *shown, host.masks, agents or host.agents, unknown)


def named_factory(suite: str, name: str, options: Mapping[str, Any]) -> tuple[Callable, Mapping]:
    """What makes a suite's environment, and its options."""
    _require(HOST_SUITES[suite])
    if suite == "atari":
        from covey.envs.host import atari

        name, options = atari.parse(name, options)
        return partial(atari.Atari, name), options
    from covey.envs.host import sources

    return partial(sources.make_gym if suite == "gym" else sources.make_pettingzoo, name), options


def open_clones(env: Any, config: EnvConfig) -> HostEnv:
    return open_factory(partial(pickle.loads, _pickle(env)), {}, config)


def reopen(env: HostEnv, config: EnvConfig) -> HostEnv:
    """An environment that is already open, to be read as `config` says."""
    if reading_of(config) == PLAINLY:
        return env
    host = env.config if config.host == HostConfig() else config.host
    factory, options = pickle.loads(env.recipe)
    return open_factory(factory, options, config.model_copy(update={"host": host}))


def open_factory(
    factory: Callable[..., Any], options: Mapping[str, Any], config: EnvConfig
) -> HostEnv:
    """Learn the spec from one copy, in a process of its own so that it can do this one no harm."""
    recipe, workers = _pickle((factory, dict(options))), Workers(1, "Trial copy")
    spec, facts = workers.ask(
        "describe",
        np.arange(1),
        [recipe],
        reading_of(config),
        patience=BUILDING * config.host.timeout,
    )
    workers.stop()
    for doubt in facts.doubts:
        warnings.warn(doubt, stacklevel=1)
    limit, spec = spec.horizon or None, replace(spec, horizon=spec.horizon or DEFAULT_HORIZON)
    return HostEnv(recipe, config.host, spec, limit, reading_of(config, spec.agents), facts)


def _pickle(value: Any) -> bytes:
    _require("pettingzoo")
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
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
