"""The environment's own rewards, read from beneath the wrappers that change them for learning."""

import itertools
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from jaxtyping import Float

from covey.envs.python.layers import inside, is_passive, is_wrapper, layers


class RewardTap:
    """It takes the place of a layer's `step`, and keeps the rewards that the layer pays."""

    def __init__(self, layer: Any) -> None:
        self.paid: list[Any] = []
        self._layer = layer
        self._step = layer.step
        layer.step = self

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        if not isinstance(self._layer, pettingzoo.AECEnv):
            self.paid.append(_copied(result[1]))
        elif action is not None:  # A step with no action only removes an agent that is done.
            self.paid.append(dict(self._layer.rewards))
        return result


class OwnRewards:
    """It adds up what the environment inside the wrappers pays during one step of the outermost."""

    def __init__(self, env: Any, task_wrapper: str | None) -> None:
        self._env = env
        self._agents = list(env.possible_agents)
        self._taps = [RewardTap(layer) for layer in beneath_wrappers(env, task_wrapper)]

    def clear(self) -> None:
        for tap in self._taps:
            tap.paid.clear()

    def since_cleared(self) -> Float[np.ndarray, " agent"] | None:
        """Return each agent's reward from the innermost layer that pays these agents, if any does.

        A wrapper that makes one reward out of several, or the reverse, defines the task.
        """
        for tap in reversed(self._taps):
            rows = [self._by_seat(reward) for reward in tap.paid]
            if all(row is not None for row in rows):
                return np.array(rows, float).reshape(-1, len(self._agents)).sum(0)
        return None

    def _by_seat(self, reward: Any) -> list[Any] | None:
        several = isinstance(reward, Mapping) or np.size(reward) > 1
        if several == getattr(self._env, "pays_one_reward", False):
            return None
        if isinstance(reward, Mapping):
            return [reward.get(agent, 0) for agent in self._agents]
        if not several:
            return [np.squeeze(reward)] * len(self._agents)
        return list(np.ravel(reward)) if np.size(reward) == len(self._agents) else None


def beneath_wrappers(env: Any, task_wrapper: str | None) -> list[Any]:
    """Return the layer directly inside each wrapper that may change these agents' rewards.

    The wrapper whose class is named `task_wrapper` counts as the environment itself.
    """
    found = []
    for wrapper in itertools.takewhile(is_wrapper, layers(env)):
        if type(wrapper).__name__ == task_wrapper:
            break
        inner = inside(wrapper)
        if inner is None or is_passive(wrapper):
            continue
        if isinstance(inner, gymnasium.Env) or {*env.possible_agents} <= {*inner.possible_agents}:
            found.append(inner)
    return found


def _copied(reward: Any) -> Any:
    """A wrapper may go on to change a dictionary or a list in place."""
    return dict(reward) if isinstance(reward, Mapping) else np.array(reward)
