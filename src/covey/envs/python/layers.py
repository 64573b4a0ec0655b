"""The chain of wrappers around a Python environment."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, conversions

_ENVIRONMENTS = (gymnasium.Env, pettingzoo.ParallelEnv, pettingzoo.AECEnv)
_WRAPPERS = (gymnasium.Wrapper, BaseWrapper, BaseParallelWrapper)
_PASSIVE_MODULES = {
    conversions.__name__,
    "covey.envs.python.gym",
    "covey.envs.python.turns",
    "gymnasium.wrappers.common",
    "pettingzoo.utils.wrappers.assert_out_of_bounds",
    "pettingzoo.utils.wrappers.capture_stdout",
    "pettingzoo.utils.wrappers.clip_out_of_bounds",
    "pettingzoo.utils.wrappers.order_enforcing",
    "pettingzoo.utils.wrappers.terminate_illegal",
}


def layers(env: Any) -> Iterator[Any]:
    """Yield `env` and each environment inside it, from the outside in."""
    while env is not None:
        yield env
        env = inside(env)


def inside(env: Any) -> Any:
    """Return the environment that `env` holds, or None."""
    attributes = getattr(env, "__dict__", {})
    inner = attributes.get("env", attributes.get("aec_env"))
    return inner if isinstance(inner, _ENVIRONMENTS) else None


def is_passive(layer: Any) -> bool:
    """Return whether a layer only checks or converts, as those that the libraries add do."""
    return type(layer).__module__ in _PASSIVE_MODULES


def is_wrapper(layer: Any) -> bool:
    """Return whether a layer is a wrapper, and not an environment that is built on another."""
    return is_passive(layer) or isinstance(layer, _WRAPPERS)


def active_layers(env: Any) -> list[Any]:
    """Return the layers that may change what passes through them, from the outside in."""
    return [layer for layer in layers(env) if inside(layer) is not None and not is_passive(layer)]
