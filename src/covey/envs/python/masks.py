"""Finding an agent's legal actions, wherever a library has taught people to put them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from covey.envs.python.actions import ActionCodec

USUAL = "action_mask"
"""In an observation or an info, this must be a mask. Other places count only if they hold one."""
KEYS = (USUAL, "action_masks", "avail_actions", "available_actions")
MEMBERS = (
    *("action_masks", "action_mask", "get_action_mask", "valid_action_mask"),
    *("get_avail_agent_actions", "get_avail_actions"),
)
"""Of the environment. One may take the agent, or give all agents' masks."""


class Masks:
    """`where` is the setting `env.host.masks`. No mask is read from a place that is `ignored`.

    Attributes:
        source: Where the latest mask was found.
        passed_over: A place with a mask's name that held something else.
    """

    def __init__(
        self, env: Any, movers: list[ActionCodec], where: str, ignored: tuple[str, ...]
    ) -> None:
        self._ignored = ignored
        self.source: str | None = None
        self.passed_over: str | None = None
        self._env, self._movers, self._agents = env, movers, list(env.possible_agents)
        self._keys = {"anywhere": KEYS, USUAL: (USUAL,)}.get(where, ())
        self._members: dict[str, Callable[[Any], Any]] | None = None if where == "anywhere" else {}

    def of(self, seat: int, observation: Any, info: Any) -> Any:
        for source, found in self._candidates(seat, observation, info):
            if source in self._ignored:
                continue
            mask = self._own(seat, found)
            if source.startswith(f"{USUAL} in") or (
                mask is not None and self._movers[seat].fits(mask)
            ):
                self.source = source
                return mask
            self.passed_over = self.passed_over if mask is None else source
        return None

    def _candidates(self, seat: int, observation: Any, info: Any) -> Iterator[tuple[str, Any]]:
        for place, holder in (("the observation", observation), ("info", info)):
            if isinstance(holder, dict) and holder:
                yield from (
                    (f"{key} in {place}", holder[key]) for key in self._keys if key in holder
                )
        if self._members is None:  # Some are only there after a reset.
            self._members = dict(filter(None, map(self._reader, MEMBERS)))
        for source, read in self._members.items():
            yield source, read(self._agents[seat])

    def _reader(self, name: str) -> tuple[str, Callable[[Any], Any]] | None:
        holder = owner(self._env, name)
        if holder is None or name in self._ignored:
            return None
        if not callable(method := getattr(holder, name)):
            return f"its {name}", lambda _: getattr(holder, name)
        takes = partial(_accepts, inspect.signature(method))
        by_agent = takes(0) and (len(self._agents) > 1 or not takes())
        return f"its {name}()", method if by_agent else lambda _: method()

    def _own(self, seat: int, masks: Any) -> Any:
        """`masks` may be the agent's own, or hold everyone's."""
        if isinstance(masks, Mapping) and self._agents[seat] in masks:
            return masks[self._agents[seat]]
        listed = not isinstance(masks, Mapping) and hasattr(masks, "__len__")
        if listed and 1 < len(self._agents) == len(masks) and not self._movers[seat].fits(masks):
            return masks[seat]
        return masks


def member(env: Any, name: str) -> Any:
    """An attribute of the environment or of any that it wraps, or else None."""
    return getattr(owner(env, name), name, None)


def owner(env: Any, name: str) -> Any:
    """Return the outermost layer that has this attribute, or None."""
    while env is not None and name not in dir(env):
        own = getattr(env, "__dict__", {})
        env = own.get("env", own.get("aec_env"))
    return env


def _accepts(signature: inspect.Signature, *arguments: Any) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True
