"""Finding an agent's legal actions, wherever a library has taught people to put them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from covey.envs.host.actions import Mover

KEYS = ("action_mask", "action_masks", "avail_actions", "available_actions")
"""In an observation or an info. All but the first count only if they have a mask's size."""
METHODS = (
    *("action_masks", "action_mask", "get_action_mask", "valid_action_mask"),
    *("get_avail_agent_actions", "get_avail_actions"),
)
"""Of the environment. One may take the agent, or give all agents' masks."""


class Masks:
    """`source` says where the latest mask was found."""

    def __init__(self, env: Any, movers: list[Mover]) -> None:
        self.source: str | None = None
        self._movers, self._agents = movers, list(env.possible_agents)
        self._name = next((name for name in METHODS if member(env, name) is not None), "")
        self._method = member(env, self._name)
        self._takes_agent = callable(self._method) and _needs_argument(self._method)
        self._env = env

    def of(self, seat: int, observation: Any, info: Any) -> Any:
        for place, holder in (("the observation", observation), ("info", info)):
            for key in KEYS if isinstance(holder, dict) and holder else ():
                if key in holder and (key == KEYS[0] or self._fits(seat, holder[key])):
                    self.source = f"{key} in {place}"
                    return self._own(seat, holder[key])
        if self._method is None:
            return None
        self.source = f"its {self._name}" + "()" * callable(self._method)
        if self._takes_agent:
            return self._method(self._agents[seat])
        return self._own(seat, self._method() if callable(self._method) else self._attribute())

    def _attribute(self) -> Any:
        return member(self._env, self._name)

    def _fits(self, seat: int, masks: Any) -> bool:
        return self._movers[seat].fits(self._own(seat, masks))

    def _own(self, seat: int, masks: Any) -> Any:
        """`masks` may be the agent's own, or hold everyone's."""
        if isinstance(masks, Mapping) and self._agents[seat] in masks:
            return masks[self._agents[seat]]
        several = len(self._agents) > 1 and hasattr(masks, "__len__")
        if several and len(masks) == len(self._agents) and not self._movers[seat].fits(masks):
            return masks[seat]
        return masks


def member(env: Any, name: str) -> Any:
    """An attribute of the environment or of any that it wraps, or else None."""
    while env is not None:
        if name in dir(env):
            return getattr(env, name)
        env = vars(env).get("env", vars(env).get("aec_env")) if hasattr(env, "__dict__") else None
    return None


def _needs_argument(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return True
    return False
