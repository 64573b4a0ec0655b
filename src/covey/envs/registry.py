"""Building an environment from an `env.id`, or from an object that the user passes."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from covey.core.errors import InputError
from covey.core.plugins import call_with_options, import_extra, load_factory
from covey.core.settings import explain_validation_error
from covey.envs.checks.conformance import check_shapes
from covey.envs.config import (
    BUILT_IN,
    PYTHON_SUITES,
    SUITES,
    EnvConfig,
    PythonEnvConfig,
    parse_env_id,
)
from covey.envs.options import check_exact_types, is_traced
from covey.envs.protocol import Env
from covey.envs.python.env import (
    PythonEnv,
    is_python_env,
    named_factory,
    open_factory,
    open_object,
    reopen,
)
from covey.envs.python.vector_forms import find_vector_form
from covey.envs.suites.interfaces import adapt
from covey.envs.wrappers import Wrapper


def make_env(
    env_id: str, options: Mapping[str, Any] | None = None, host: PythonEnvConfig | None = None
) -> Env:
    """Build the environment named by a built-in's name, `SUITE:NAME` or `py:MODULE:FACTORY`."""
    settings = {"id": env_id, "options": dict(options or {}), "host": host or PythonEnvConfig()}
    return open_env(EnvConfig().model_copy(update=settings))


def open_env(config: EnvConfig, source: Any = None) -> Env:
    """Return the environment that `config` describes, in covey's protocol.

    Args:
        source: An environment, or a function or class that makes one, to use instead of `env.id`.
    """
    if source is None:
        env = _from_id(config)
    elif isinstance(source, type) or (callable(source) and not hasattr(source, "step")):
        env = _from_factory(source, config)
    else:
        env = _from_object(source, config)
    return _with_format_2_rules(env) if config.uses_format_2_rules else env


def _from_object(env: Any, config: EnvConfig) -> Env:
    if not config.uses_format_2_rules:  # Format 2 ignored such options, and its runs must open.
        _check_options_agree(config.options, env)
    if isinstance(env, PythonEnv):
        return reopen(env, config)
    if is_python_env(env):
        return open_object(env, config)
    return adapt(env, config)


def _check_options_agree(options: Mapping[str, Any], env: Any) -> None:
    """Raise an error if an option differs from the attribute of an environment already made."""
    for name, value in options.items():
        actual = getattr(env, name, None)
        if not isinstance(actual, int | float | str) or actual != value:
            raise InputError(
                f"env.options.{name}: this cannot change an environment that is already made. "
                "Leave it out, or pass the environment's class, or a function that makes it."
            )


def _with_format_2_rules(env: Any) -> Env:
    """Return the environment as run formats 1 and 2 read it, inside the same wrappers.

    An adapter that behaves differently for those runs has a method `in_format_2`.
    """
    if isinstance(env, Wrapper):
        inner = _with_format_2_rules(env.env)
        return env if inner is env.env else env.rewrap(inner)
    return env.in_format_2() if hasattr(type(env), "in_format_2") else env


def _from_id(config: EnvConfig) -> Env:
    prefix, name = parse_env_id(config.id)
    if prefix in PYTHON_SUITES:
        factory, options = named_factory(prefix, name, config.options)
        env = open_factory(factory, options, config)
        return replace(env, vector_form=find_vector_form(config))
    if prefix in SUITES:
        suite = import_extra(f"covey.envs.suites.{prefix}", SUITES[prefix], f"env.id: {config.id}")
        return suite.make(name, dict(config.options))
    if prefix == "py":
        return _from_factory(load_factory(config.id, "env.id"), config)
    return _from_factory(pkgutil.resolve_name(BUILT_IN[prefix]), config)


def _from_factory(factory: Callable[..., Any], config: EnvConfig) -> Env:
    """Call `factory` with `env.options`. If it fails, blame any option of an unexpected type."""
    try:
        env = _call_factory(factory, config)
        if _has_mistyped_option(factory, config.options) and not isinstance(env, PythonEnv):
            check_shapes(env)  # Such an option may first be used in a step.
    except InputError:
        raise
    except Exception:
        check_exact_types(factory, config.options)
        raise
    return env


def _has_mistyped_option(factory: Callable[..., Any], options: Mapping[str, Any]) -> bool:
    try:
        check_exact_types(factory, options)
    except InputError:
        return True
    return False


def _call_factory(factory: Callable[..., Any], config: EnvConfig) -> Env:
    """Call `factory` with `env.options`, and adapt its result to covey's protocol."""
    if any(map(is_traced, config.options.values())):
        factory = getattr(factory, "raw_function", factory)  # This undoes `validate_call`.
    try:
        env = call_with_options(factory, config.options, "env.options")
    except ValidationError as error:
        raise InputError(explain_validation_error(error, prefix="env.options.")) from error
    except TypeError as error:  # PettingZoo's factories accept any keyword, and pass it on.
        for name in config.options:
            if f"unexpected keyword argument '{name}'" in str(error):
                raise InputError(f"env.options.{name}: unknown option ({error}).") from error
        raise
    if isinstance(env, PythonEnv):
        return reopen(env, config)
    if not is_python_env(env):
        return adapt(env, config)
    env.close()  # The worker processes call the factory again to make their environments.
    return open_factory(factory, config.options, config)
