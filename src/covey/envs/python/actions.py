"""Turning covey's actions into elements of Gymnasium's spaces, and finding the action masks."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Shaped

from covey.envs.action_spaces import action_space_of, assemble_action
from covey.envs.python.spaces import checked_array
from covey.envs.python.wrappers import layer_with_attribute

STANDARD_MASK_KEY = "action_mask"
"""The key that must hold a mask. Every other source counts only if its value fits the actions."""

MASK_KEYS = (STANDARD_MASK_KEY, "action_masks", "avail_actions", "available_actions")
"""The keys under which an observation or an info may hold a mask."""

MASK_ATTRIBUTES = (
    "action_masks",
    "action_mask",
    "get_action_mask",
    "valid_action_mask",
    "get_avail_agent_actions",
    "get_avail_actions",
)
"""The attributes and methods of an environment that may give one agent's mask, or all masks."""


class ActionCodec:
    """The conversion between covey's arrays and one agent's action space.

    Attributes:
        layout: The number of choices in each action head, or the bounds of continuous actions.
    """

    def __init__(self, space: Any) -> None:
        self.space = space
        self.layout = action_space_of(space)
        self._discrete_start = int(space.start) if self.layout.single else None

    def decode(self, action: Shaped[np.ndarray, "..."]) -> Any:
        """Return `action` as an element of the agent's action space."""
        if self._discrete_start is not None:  # This is a quick path for a `Discrete` space.
            return action.item(0) + self._discrete_start
        return assemble_action(self.space, iter(action.ravel().tolist()))

    def fits(self, mask: Any) -> bool:
        """Return whether `mask` holds a 0 or a 1 for each choice.

        A list of the legal actions, or of their names, does not.
        """
        row = self._flatten(mask)
        if len(row) != sum(self.layout.sizes) or row.dtype.kind not in "biuf":
            return False
        return row.dtype == bool or bool(((row == 0) | (row == 1)).all())

    def write_legal(self, mask: Any, out: Bool[np.ndarray, "head choice"], agent: Any) -> None:
        """Write into `out` which choices are legal. A `mask` of None allows all of them.

        As in Gymnasium, a mask that allows nothing means the first choice. The caller has already
        marked that choice as legal in `out`.
        """
        sizes = self.layout.sizes
        if mask is None:
            for head, size in enumerate(sizes):
                out[head, :size] = True
            return
        row = checked_array(self._flatten(mask), (sum(sizes),), f"the action mask of {agent}")
        start = 0
        for head, size in enumerate(sizes):
            allowed = row[start : start + size]
            if allowed.any():
                out[head, :size] = allowed
            start += size

    def _flatten(self, mask: Any) -> np.ndarray:
        if isinstance(mask, np.ndarray):
            return mask.ravel()
        return _flatten_nested(mask, self.space)


def _flatten_nested(mask: Any, space: Any) -> np.ndarray:
    """Return a mask, which may be nested as its space is, as one row."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        rows = [_flatten_nested(mask.get(key), inner) for key, inner in space.items()]
        return np.concatenate(rows)
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        inner_spaces = space if isinstance(space, spaces.Tuple) else [None] * len(mask)
        pairs = zip(mask, inner_spaces, strict=False)
        return np.concatenate([_flatten_nested(part, inner) for part, inner in pairs])
    if mask is None and space is not None:
        return np.ones(sum(action_space_of(space).sizes), bool)
    return np.ravel(mask)


class MaskFinder:
    """The search for an agent's action mask, in every place that some library uses for one.

    The observation is searched first, then the info, and then the environment's attributes. A
    source is named in words, as "action_mask in info" or "its action_masks()".

    Args:
        setting: The setting `env.host.masks`.
        ignored: The sources, and the names of attributes, from which no mask is read.

    Attributes:
        source: The source of the latest mask.
        rejected_source: A source that was named like a mask, but held something else.
    """

    def __init__(
        self, env: Any, codecs: list[ActionCodec], setting: str, ignored: tuple[str, ...]
    ) -> None:
        self.source: str | None = None
        self.rejected_source: str | None = None
        self._env = env
        self._codecs = codecs
        self._agents = list(env.possible_agents)
        self._ignored = ignored
        self._keys: tuple[str, ...] = ()
        self._attribute_readers: dict[str, Callable[[Any], Any]] | None = {}
        if setting == "anywhere":
            self._keys = MASK_KEYS
            self._attribute_readers = None  # They are found later, as some need a reset to exist.
        elif setting == STANDARD_MASK_KEY:
            self._keys = (STANDARD_MASK_KEY,)

    def find(self, seat: int, observation: Any, info: Any) -> Any:
        """Return the mask of the agent in `seat`, or None if it has none."""
        for source, value in self._candidates(seat, observation, info):
            if source in self._ignored:
                continue
            mask = self._mask_of_seat(seat, value)
            is_standard = source.startswith(f"{STANDARD_MASK_KEY} in")
            if is_standard or (mask is not None and self._codecs[seat].fits(mask)):
                self.source = source
                return mask
            if mask is not None:
                self.rejected_source = source
        return None

    def _candidates(self, seat: int, observation: Any, info: Any) -> Iterator[tuple[str, Any]]:
        """Yield the source and the value of everything that is named like a mask."""
        for place, container in (("the observation", observation), ("info", info)):
            if isinstance(container, dict) and container:
                for key in self._keys:
                    if key in container:
                        yield f"{key} in {place}", container[key]
        if self._attribute_readers is None:
            readers = map(self._attribute_reader, MASK_ATTRIBUTES)
            self._attribute_readers = dict(reader for reader in readers if reader)
        for source, read in self._attribute_readers.items():
            yield source, read(self._agents[seat])

    def _attribute_reader(self, name: str) -> tuple[str, Callable[[Any], Any]] | None:
        """Return the attribute's source and a function that reads it for an agent, or None."""
        layer = layer_with_attribute(self._env, name)
        if layer is None or name in self._ignored:
            return None
        method = getattr(layer, name)
        if not callable(method):
            return f"its {name}", lambda agent: getattr(layer, name)
        signature = inspect.signature(method)
        needs_agent = len(self._agents) > 1 or not _accepts(signature)
        if needs_agent and _accepts(signature, "an agent"):
            return f"its {name}()", method
        return f"its {name}()", lambda agent: method()

    def _mask_of_seat(self, seat: int, masks: Any) -> Any:
        """Return one agent's mask from `masks`, which is either that mask or every agent's."""
        agents = self._agents
        if isinstance(masks, Mapping):
            return masks.get(agents[seat], masks)
        has_row_per_agent = hasattr(masks, "__len__") and 1 < len(agents) == len(masks)
        if has_row_per_agent and not self._codecs[seat].fits(masks):
            return masks[seat]
        return masks


def _accepts(signature: inspect.Signature, *arguments: Any) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True
