"""From an `env.id`, or an object of the user's, to an environment."""

import importlib
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from covey.core.errors import InputError
from covey.core.plugins import call_with_options, import_extra, load_factory
from covey.core.settings import explain
from covey.envs.config import BUILT_IN, HOST_SUITES, SUITES, EnvConfig, HostConfig, read_id
from covey.envs.host.env import HostEnv, is_host, named_factory, open_clones, open_factory, reopen
from covey.envs.protocol import Env


def make_env(
    env_id: str, options: Mapping[str, Any] | None = None, host: HostConfig | None = None
) -> Env:
    """Build the environment named by a built-in's name, `SUITE:NAME` or `py:MODULE:FACTORY`."""
    settings = {"id": env_id, "options": dict(options or {}), "host": host or HostConfig()}
    return open_env(EnvConfig().model_copy(update=settings))


def open_env(config: EnvConfig, given: Any = None) -> Env:
    """The environment that `config` names; or else `given`, which may be a factory."""
    if given is None:
        return _named(config)
    if isinstance(given, type) or (callable(given) and not hasattr(given, "step")):
        return _from_factory(given, config)
    if config.options:
        warnings.warn(
            "env.options have no effect on an environment that is already made. To use them, "
            "pass its class, or a function that makes it.",
            stacklevel=1,
        )
    if isinstance(given, HostEnv):
        return reopen(given, config)
    return open_clones(given, config) if is_host(given) else _adapted(given)


def _named(config: EnvConfig) -> Env:
    prefix, name = read_id(config.id)
    if prefix in HOST_SUITES:
        return open_factory(*named_factory(prefix, name, config.options), config)
    if prefix in SUITES:
        suite = import_extra(f"covey.envs.suites.{prefix}", SUITES[prefix], f"env.id: {config.id}")
        return suite.make(name, dict(config.options))
    if prefix == "py":
        return _from_factory(load_factory(config.id, "env.id"), config)
    return _from_factory(pkgutil.resolve_name(BUILT_IN[prefix]), config)


def _from_factory(factory: Callable[..., Any], config: EnvConfig) -> Env:
    """What `factory` makes. If that is a PettingZoo or Gymnasium environment, workers make more."""
    try:
        env = call_with_options(factory, config.options, "env.options")
    except ValidationError as error:
        raise InputError(explain(error, prefix="env.options.")) from error
    except TypeError as error:  # PettingZoo's factories take any name, and pass it on.
        for name in config.options:
            if f"unexpected keyword argument '{name}'" in str(error):
                raise InputError(f"env.options.{name}: unknown option ({error}).") from error
        raise
    if isinstance(env, HostEnv):
        return reopen(env, config)
    if not is_host(env):
        return _adapted(env)
    env.close()
    return open_factory(factory, config.options, config)


def _adapted(env: Any) -> Env:
    """One of gymnax's or JaxMARL's, in covey's protocol. gymnax's may come with its parameters."""
    inner, *parameters = env if isinstance(env, tuple) and env else (env,)
    libraries = {kind.__module__.partition(".")[0] for kind in type(inner).__mro__}
    for library in () if hasattr(inner, "spec") else libraries & {"gymnax", "jaxmarl"}:
        return importlib.import_module(f"covey.envs.suites.{library}").adapt(inner, *parameters)
    return env
