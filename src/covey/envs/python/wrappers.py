"""Looking through the wrappers around a Python environment.

A "layer" is a wrapper, or the environment at the centre. This module walks through the layers,
switches off running normalisers among them, and reads the rewards from beneath them.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.wrappers import NormalizeObservation, TransformObservation
from jaxtyping import Float
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, conversions

_ENVIRONMENT_TYPES = (gymnasium.Env, pettingzoo.ParallelEnv, pettingzoo.AECEnv)
_WRAPPER_TYPES = (gymnasium.Wrapper, BaseWrapper, BaseParallelWrapper)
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


# Walking through the layers.


def layers(env: Any) -> Iterator[Any]:
    """Yield `env` and each environment inside it, from the outside in."""
    while env is not None:
        yield env
        env = inner_env(env)


def innermost(env: Any) -> Any:
    return list(layers(env))[-1]


def inner_env(layer: Any) -> Any:
    """Return the environment directly inside `layer`, or None."""
    inner = _wrapped_object(layer)
    return inner if isinstance(inner, _ENVIRONMENT_TYPES) else None


def _wrapped_object(layer: Any) -> Any:
    attributes = getattr(layer, "__dict__", {})
    return attributes.get("env", attributes.get("aec_env"))


def is_passive(layer: Any) -> bool:
    """Return whether a layer only checks or converts, like those that the libraries add."""
    return type(layer).__module__ in _PASSIVE_MODULES


def is_wrapper(layer: Any) -> bool:
    """Return whether a layer is a wrapper, and not an environment that is built on another."""
    return is_passive(layer) or isinstance(layer, _WRAPPER_TYPES)


def active_layers(env: Any) -> list[Any]:
    """Return the layers that may change what passes through them, from the outside in."""
    return [
        layer for layer in layers(env) if inner_env(layer) is not None and not is_passive(layer)
    ]


def layer_with_attribute(env: Any, name: str) -> Any:
    """Return the outermost layer that has this attribute itself, or None."""
    while env is not None and name not in dir(env):
        env = _wrapped_object(env)
    return env


def find_attribute(env: Any, name: str) -> Any:
    """Return an attribute of the outermost layer that has it, or None."""
    return getattr(layer_with_attribute(env, name), name, None)


# Running normalisers.


def switch_off_normalisers(env: Any, *, frozen_too: bool = False) -> None:
    """Make each running `NormalizeObservation`, and any clipping outside it, change nothing.

    That wrapper's statistics belong to one instance of the environment and are lost with it, so a
    policy that was trained on them could not be reloaded. The policy standardises its inputs
    itself, by statistics that are saved and exported with its weights.

    A normaliser whose statistics are frozen is a fixed function, and stays on unless `frozen_too`.
    """
    outer_layers: list[Any] = []
    for layer in layers(env):
        method = getattr(type(layer), "observation", None)
        is_normaliser = method is NormalizeObservation.observation
        if is_normaliser and (frozen_too or layer.update_running_mean):
            clipping_layers = [outer for outer in outer_layers if _only_clips(outer)]
            for wrapper in [layer, *clipping_layers]:
                wrapper.observation = _as_floats
        outer_layers.append(layer)


def is_switched_off(layer: Any) -> bool:
    """Return whether `switch_off_normalisers` has switched this layer off."""
    return vars(layer).get("observation") is _as_floats


def _only_clips(layer: Any) -> bool:
    """Return whether a layer cuts off outliers, as is often done to normalised observations."""
    if type(layer) is not TransformObservation:
        return False
    shape = layer.env.observation_space.shape
    if shape is None:
        return False
    small_values = [np.full(shape, value, np.float32) for value in (-0.9, 0.1, 0.9)]
    if not all(np.array_equal(layer.func(value.copy()), value) for value in small_values):
        return False
    huge = np.full(shape, 1e6, np.float32)
    return np.array_equal(layer.func(2 * huge), layer.func(huge))


def _as_floats(observation: Any) -> np.ndarray:
    return np.asarray(observation, np.float32)


# Raw rewards.


class RawRewards:
    """The rewards that the environment pays beneath its wrappers, summed over one outer step.

    Wrappers clip or normalise rewards for learning, but scores should be in the task's own units.
    """

    def __init__(self, env: Any, task_wrapper: str | None) -> None:
        self._env = env
        self._agents = list(env.possible_agents)
        self._recorders = [RewardRecorder(layer) for layer in raw_reward_layers(env, task_wrapper)]

    def clear(self) -> None:
        for recorder in self._recorders:
            recorder.rewards.clear()

    def since_cleared(self) -> Float[np.ndarray, " agent"] | None:
        """Return each agent's reward from the innermost layer that pays these agents, if any does.

        A wrapper that makes one reward out of several, or the reverse, defines the task. The layers
        beneath such a wrapper are passed over.
        """
        for recorder in reversed(self._recorders):
            rows = [self._by_seat(reward) for reward in recorder.rewards]
            if all(row is not None for row in rows):
                return np.array(rows, float).reshape(-1, len(self._agents)).sum(0)
        return None

    def _by_seat(self, reward: Any) -> list[Any] | None:
        """Return a layer's reward by seat, or None if its form is not that of the outer reward."""
        is_single = not isinstance(reward, Mapping) and np.size(reward) <= 1
        if is_single != getattr(self._env, "pays_one_reward", False):
            return None
        if is_single:
            return [np.squeeze(reward)] * len(self._agents)
        if isinstance(reward, Mapping):
            return [reward.get(agent, 0) for agent in self._agents]
        return list(np.ravel(reward)) if np.size(reward) == len(self._agents) else None


class RewardRecorder:
    """A replacement for a layer's `step` that keeps the rewards which the layer pays."""

    def __init__(self, layer: Any) -> None:
        self.rewards: list[Any] = []
        self._layer = layer
        self._original_step = layer.step
        layer.step = self

    def __call__(self, action: Any) -> Any:
        result = self._original_step(action)
        # The rewards are copied, because a wrapper may go on to change them in place.
        if not isinstance(self._layer, pettingzoo.AECEnv):
            reward = result[1]
            self.rewards.append(dict(reward) if isinstance(reward, Mapping) else np.array(reward))
        elif action is not None:  # A step with no action only removes an agent that is done.
            self.rewards.append(dict(self._layer.rewards))
        return result


def raw_reward_layers(env: Any, task_wrapper: str | None) -> list[Any]:
    """Return the layer directly inside each wrapper that may change these agents' rewards.

    The wrapper whose class is named `task_wrapper` counts as the environment itself.
    """
    agents = set(env.possible_agents)
    inner_layers = []
    for wrapper in itertools.takewhile(is_wrapper, layers(env)):
        if type(wrapper).__name__ == task_wrapper:
            break
        inner = inner_env(wrapper)
        if inner is None or is_passive(wrapper):
            continue
        if isinstance(inner, gymnasium.Env) or agents.issubset(inner.possible_agents):
            inner_layers.append(inner)
    return inner_layers
