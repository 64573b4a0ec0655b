"""Recognising other libraries' environments by their methods, whatever class they are of."""

import importlib
import inspect
from typing import Any

from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.envs.protocol import Env
from covey.envs.suites.gymnax_any import Gymnax
from covey.envs.suites.jaxmarl_any import MultiAgent, library_class


def adapt(given: Any, run_format: int) -> Env:
    """Return `given` in covey's protocol. gymnax's and XLand's may be a pair with parameters."""
    env, *parameters = given if isinstance(given, tuple) and len(given) == 2 else (given,)
    if isinstance(getattr(env, "spec", None), EnvSpec):
        return given
    if _has(env, "reset_env", "step_env", "action_space"):
        _refuse_wrapper("gymnax", _forwards(env, "step_env"))
        return Gymnax(env, *parameters)
    if _has(env, "agents", "reset", "action_space") and _steps_by_key(env):
        _refuse_wrapper("JaxMARL", _forwards(env, "step_env"))
        # Format 2 read every JaxMARL object as it did a user's own.
        if run_format < 3 or not library_class(env):
            return MultiAgent(env)
        return _suite("jaxmarl").adapt(env)
    if _has(env, "reset", "step", "observation_spec", "action_spec"):
        _refuse_wrapper("Jumanji", getattr(env, "unwrapped", env) is not env)
        return _suite("jumanji_any").adapt(env)
    if _has(env, "init", "step", "num_players", "observation_shape"):
        return _suite("pgx_any").Pgx(env)
    if _has(env, "reset", "step", "default_params", "num_actions", "observation_shape"):
        return _suite("xland").adapt(env, *parameters)
    return given


def _has(env: Any, *names: str) -> bool:
    """Say whether `env` has all of these, without running a property that may be unimplemented."""
    return all(hasattr(type(env), name) or hasattr(env, name) for name in names)


def _steps_by_key(env: Any) -> bool:
    """JaxMARL's step takes a key, a state and actions. PettingZoo's takes actions alone."""
    if hasattr(env, "step_env"):
        return True
    return hasattr(env, "step") and len(inspect.signature(env.step).parameters) >= 3


def _forwards(env: Any, name: str) -> bool:
    """Say whether a method comes through `__getattr__`, from an environment inside `env`."""
    return hasattr(env, name) and inspect.getattr_static(env, name, None) is None


def _refuse_wrapper(library: str, wrapped: bool) -> None:
    if wrapped:
        raise InputError(
            f"env: {library}'s wrappers change a step that also resets, which covey does not "
            "call. Pass the bare environment, and wrap it with a covey.Wrapper in env.wrappers."
        )


def _suite(name: str) -> Any:
    return importlib.import_module(f"covey.envs.suites.{name}")
