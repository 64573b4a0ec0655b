"""From an `env.id`, or an object of the user's, to an environment."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from covey.core.errors import InputError
from covey.core.plugins import call_with_options, import_extra, load_factory
from covey.core.settings import explain
from covey.envs.checks.conformance import check_shapes
from covey.envs.config import BUILT_IN, PYTHON_SUITES, SUITES, EnvConfig, HostConfig, read_id
from covey.envs.options import check_exact_types
from covey.envs.protocol import Env
from covey.envs.python.env import (
    PythonEnv,
    is_host,
    named_factory,
    open_clones,
    open_factory,
    reopen,
)
from covey.envs.suites.interfaces import adapt
from covey.envs.wrappers import Wrapper


def make_env(
    env_id: str, options: Mapping[str, Any] | None = None, host: HostConfig | None = None
) -> Env:
    """Build the environment named by a built-in's name, `SUITE:NAME` or `py:MODULE:FACTORY`."""
    settings = {"id": env_id, "options": dict(options or {}), "host": host or HostConfig()}
    return open_env(EnvConfig().model_copy(update=settings))


def open_env(config: EnvConfig, given: Any = None) -> Env:
    """The environment that `config` names; or else `given`, which may be a factory."""
    env = _open(config, given)
    return _in_format_2(env) if config.format < 3 else env


def _open(config: EnvConfig, given: Any) -> Env:
    if given is None:
        return _named(config)
    if isinstance(given, type) or (callable(given) and not hasattr(given, "step")):
        return _from_factory(given, config)
    if config.format >= 3:  # Format 2 ignored them, and its runs must still open.
        _refuse_options(config.options, given)
    if isinstance(given, PythonEnv):
        return reopen(given, config)
    return open_clones(given, config) if is_host(given) else adapt(given, config.format)


def _refuse_options(options: Mapping[str, Any], env: Any) -> None:
    """An option cannot change an environment that is already made. It may only agree with it."""
    for name, value in options.items():
        actual = getattr(env, name, None)
        if not isinstance(actual, int | float | str) or actual != value:
            raise InputError(
                f"env.options.{name}: this cannot change an environment that is already made. "
                "Leave it out, or pass the environment's class, or a function that makes it."
            )


def _in_format_2(env: Any) -> Env:
    """Return the environment as formats 1 and 2 read it, if its adapter has changed since."""
    if isinstance(env, Wrapper):
        inner = _in_format_2(env.env)
        return env if inner is env.env else env.rewrap(inner)
    return env.in_format_2() if hasattr(type(env), "in_format_2") else env


def _named(config: EnvConfig) -> Env:
    prefix, name = read_id(config.id)
    if prefix in PYTHON_SUITES:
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
        env = _call(factory, config)
        if _has_odd_options(factory, config.options) and not isinstance(env, PythonEnv):
            check_shapes(env)  # Such an option may first be used in a step.
    except InputError:
        raise
    except Exception:
        check_exact_types(factory, config.options)
        raise
    return env


def _has_odd_options(factory: Callable[..., Any], options: Mapping[str, Any]) -> bool:
    try:
        check_exact_types(factory, options)
    except InputError:
        return True
    return False


def _call(factory: Callable[..., Any], config: EnvConfig) -> Env:
    try:
        env = call_with_options(factory, config.options, "env.options")
    except ValidationError as error:
        raise InputError(explain(error, prefix="env.options.")) from error
    except TypeError as error:  # PettingZoo's factories take any name, and pass it on.
        for name in config.options:
            if f"unexpected keyword argument '{name}'" in str(error):
                raise InputError(f"env.options.{name}: unknown option ({error}).") from error
        raise
    if isinstance(env, PythonEnv):
        return reopen(env, config)
    if not is_host(env):
        return adapt(env, config.format)
    env.close()
    return open_factory(factory, config.options, config)
