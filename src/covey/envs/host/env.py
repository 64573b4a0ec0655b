"""An opened PettingZoo or Gymnasium environment: how to make copies of it, and its spec."""

import importlib.util
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from covey.core.errors import InputError
from covey.core.plugins import missing_extra
from covey.core.spec import EnvSpec
from covey.envs.config import HOST_SUITES, HostConfig
from covey.envs.host.processes import Workers
from covey.envs.task import Task

DEFAULT_HORIZON = 10_000
"""Where episodes are cut if nobody says how long they last, so that an evaluation always ends."""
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
        return []


def is_host(env: Any) -> bool:
    """Whether `env` is an environment of either library, which need not be installed."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    return bool(libraries & {"gymnasium", "pettingzoo"})


def open_named(suite: str, name: str, options: Mapping[str, Any], config: HostConfig) -> HostEnv:
    _require(HOST_SUITES[suite])
    if suite == "atari":
        from covey.envs.host import atari

        name, options = atari.parse(name, options)
        return open_factory(partial(atari.Atari, name), options, config)
    from covey.envs.host import sources

    make = sources.make_gym if suite == "gym" else sources.make_pettingzoo
    return open_factory(partial(make, name), options, config)


def open_clones(env: Any, config: HostConfig) -> HostEnv:
    return open_factory(partial(pickle.loads, _pickle(env)), {}, config)


def open_factory(
    factory: Callable[..., Any], options: Mapping[str, Any], config: HostConfig
) -> HostEnv:
    """Learn the spec from one copy, in a process of its own so that it can do this one no harm."""
    recipe, workers = _pickle((factory, dict(options))), Workers(1, "Trial copy")
    patience = BUILDING * config.timeout
    spec = workers.ask("describe", np.arange(1), [recipe], config.image_size, patience=patience)
    workers.stop()
    limit = spec.horizon or None
    return HostEnv(recipe, config, replace(spec, horizon=limit or DEFAULT_HORIZON), limit)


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
