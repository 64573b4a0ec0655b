"""Recognising another library's environment by its methods, whatever its class is."""

import importlib
import inspect
from typing import Any

from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.envs.config import EnvConfig
from covey.envs.protocol import Env
from covey.envs.suites.gymnax_any import GymnaxAdapter
from covey.envs.suites.jaxmarl_any import JaxMarlAdapter, library_class


def adapt(source: Any, config: EnvConfig) -> Env:
    """Wrap an environment in the adapter for its library, or return it as it is if none fits.

    Args:
        source: An environment. For gymnax and XLand, it may also be a pair (env, params).
    """
    if isinstance(source, tuple) and len(source) == 2:
        env, parameters = source
    else:
        env = source
        parameters = None
    if isinstance(getattr(env, "spec", None), EnvSpec):
        return source
    if _has(env, "reset_env", "step_env", "action_space"):
        if _is_forwarded(env, "step_env"):
            raise _wrapper_error("gymnax")
        return GymnaxAdapter(env, parameters)
    if _has(env, "agents", "reset", "action_space") and _has_jaxmarl_step(env):
        if _is_forwarded(env, "step_env"):
            raise _wrapper_error("JaxMARL")
        # Format 2 used the general adapter for every JaxMARL object.
        if config.uses_format_2_rules or not library_class(env):
            return JaxMarlAdapter(env)
        return _import_suite("jaxmarl").adapt(env)
    if _has(env, "reset", "step", "observation_spec", "action_spec"):
        if getattr(env, "unwrapped", env) is not env:
            raise _wrapper_error("Jumanji")
        return _import_suite("jumanji_any").adapt(env)
    if _has(env, "init", "step", "num_players", "observation_shape"):
        return _import_suite("pgx_any").Pgx(env)
    if _has(env, "reset", "step", "default_params", "num_actions", "observation_shape"):
        return _import_suite("xland").adapt(env, parameters)
    return source


def _has(env: Any, *names: str) -> bool:
    """Return whether `env` has all these attributes, without running a property that may fail."""
    return all(hasattr(type(env), name) or hasattr(env, name) for name in names)


def _has_jaxmarl_step(env: Any) -> bool:
    """Return whether `step` takes a key, a state and actions. PettingZoo's takes only actions."""
    if hasattr(env, "step_env"):
        return True
    return hasattr(env, "step") and len(inspect.signature(env.step).parameters) >= 3


def _is_forwarded(env: Any, name: str) -> bool:
    """Return whether a method comes through `__getattr__`, from an environment inside `env`."""
    return hasattr(env, name) and inspect.getattr_static(env, name, None) is None


def _wrapper_error(library: str) -> InputError:
    return InputError(
        f"env: {library}'s wrappers work through its auto-resetting step, which covey does not "
        "call. Pass the bare environment, and wrap it with a covey.Wrapper in env.wrappers."
    )


def _import_suite(name: str) -> Any:
    return importlib.import_module(f"covey.envs.suites.{name}")
