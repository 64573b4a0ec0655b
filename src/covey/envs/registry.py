"""From an `env.id` to an environment."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from covey.core.errors import InputError
from covey.core.plugins import call_with_options, import_extra, load_factory
from covey.core.settings import explain
from covey.envs.config import BUILT_IN, HOST_SUITES, SUITES, HostConfig, read_id
from covey.envs.host.env import is_host, open_factory, open_named
from covey.envs.protocol import Env


def make_env(
    env_id: str, options: Mapping[str, Any] | None = None, host: HostConfig | None = None
) -> Env:
    """Build the environment named by a built-in's name, `SUITE:NAME` or `py:MODULE:FACTORY`."""
    (prefix, name), options, host = read_id(env_id), dict(options or {}), host or HostConfig()
    if prefix in HOST_SUITES:
        return open_named(prefix, name, options, host)
    if prefix in SUITES:
        suite = import_extra(f"covey.envs.suites.{prefix}", SUITES[prefix], f"env.id: {env_id}")
        return suite.make(name, options)
    if prefix == "py":
        return from_factory(load_factory(env_id, "env.id"), options, host)
    return from_factory(importlib.import_module(BUILT_IN[prefix]).make, options, host)


def from_factory(factory: Callable[..., Any], options: Mapping[str, Any], host: HostConfig) -> Env:
    """What `factory` makes. If that is a PettingZoo or Gymnasium environment, workers make more."""
    try:
        env = call_with_options(factory, options, "env.options")
    except ValidationError as error:
        raise InputError(explain(error, prefix="env.options.")) from error
    except TypeError as error:  # PettingZoo's factories take any name, and pass it on.
        for name in options:
            if f"unexpected keyword argument '{name}'" in str(error):
                raise InputError(f"env.options.{name}: unknown option ({error}).") from error
        raise
    if not is_host(env):
        return env
    env.close()
    return open_factory(factory, options, host)
