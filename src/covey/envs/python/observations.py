"""From observations in Gymnasium's spaces, which may differ from agent to agent, to arrays."""

import functools
import itertools
import math
import operator
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from covey.core.errors import InputError
from covey.core.spec import Entities, Grid, Image, ObservationSpec, Vector
from covey.envs.parts import as_picture, check_names, in_words, kind_at, layout_as, name_of
from covey.envs.python.spaces import BreachError, Path, checked, leaves, shrink

VECTOR = "vector"
"""The part of an observation that joins all but its pictures, boards and tables."""
WORD_SLOTS = 128


class Leaf:
    """One array of an observation. `part` names where it goes, and `layout` what it becomes."""

    def __init__(self, path: Path, space: Any, kind: str | None, image_size: int | None) -> None:
        self.path, self.space, self.image_size = path, space, image_size
        self.kind = kind = kind or _usual_kind(path, space)
        self.layout, self.words = self._describe()
        family = "table" if isinstance(self.layout, Entities) else "picture"
        flat = isinstance(self.layout, Vector)
        self.part = VECTOR if flat else ".".join(map(str, (family, *path)))

    def _describe(self) -> tuple[ObservationSpec, str]:
        space, kind = self.space, self.kind
        if kind == "text":
            return Vector(WORD_SLOTS), "text, as counts of its words and pairs"
        if kind == "one_hot":
            sizes = self._sizes
            codes = f"one of {sizes[0]}" if len(sizes) == 1 else f"{len(sizes)} codes"
            return Vector(int(sizes.sum())), f"{codes}, one-hot"
        if isinstance(space, spaces.OneOf) and space.is_np_flattenable:
            return Vector(spaces.flatdim(space)), "which of OneOf, and its value"
        if space.shape is None:
            raise _unreadable(self.path, space)
        high = (
            space.nvec + space.start - 1 if hasattr(space, "nvec") else getattr(space, "high", None)
        )
        layout = layout_as(name_of(self.path), kind, space.shape, space.dtype, high)
        if self._white:
            shape = self._shrunk(np.zeros(space.shape, "uint8")).shape
            layout = Image(*shape) if kind == "image" else Vector(math.prod(shape), "uint8")
        return layout, in_words(layout)

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        return np.ravel(self.space.nvec if hasattr(self.space, "nvec") else self.space.n)

    @functools.cached_property
    def _white(self) -> float:
        """A bright pixel's value; 0 if these are no pixels. Those read as a vector shrink too."""
        as_vector = self.kind == "vector" and _usual_kind(self.path, self.space) == "image"
        high = np.max(getattr(self.space, "high", 1))
        return (high if 0 < high <= 255 else 1) if self.kind == "image" or as_vector else 0

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        return shrink(as_picture("image", pixels, self._white), self.image_size)

    def read(self, observation: Any, agent: Any) -> np.ndarray:
        where = f"the observation of {agent}" + (f" at {list(self.path)}" if self.path else "")
        try:
            found = functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError):
            raise BreachError(f"{where} is missing, though its space declares it.") from None
        if self.kind == "text":
            return _word_counts(str(found))
        if isinstance(self.space, spaces.OneOf):
            return np.asarray(spaces.flatten(self.space, found))
        value = checked(found, self.space.shape, where)
        if self.kind == "one_hot":
            return self._one_hot(value, where)
        value = self._shrunk(value) if self._white else value
        if not isinstance(self.layout, Grid):
            return value.reshape(self.layout.shape)
        value = as_picture(self.kind, value)
        if (symbols := self.layout.symbols) and ((value < 0) | (value >= symbols)).any():
            raise BreachError(
                f"{where} holds codes from {value.min()} to {value.max()}, and is read as "
                f"{list(symbols)} symbols. Say what it is, as in "
                f"env.parts.{name_of(self.path)}=symbols:{int(value.max()) + 1}, or =image."
            )
        return value

    def _one_hot(self, value: np.ndarray, where: str) -> Float[np.ndarray, " slot"]:
        index = (value.astype(int) - self.space.start).ravel()
        if ((index < 0) | (index >= self._sizes)).any():
            raise BreachError(f"{where} is {value}, which is outside {self.space}.")
        hot = np.zeros(self.layout.shape, np.float32)
        hot[self._sizes.cumsum() - self._sizes + index] = 1
        return hot


class ObservationCodec:
    """Turns one agent's observations into named `parts`: its pictures and tables, and a vector.

    Args:
        kinds: What its arrays are, as `env.parts` says. The first that knows prevails.
    """

    def __init__(self, space: Any, image_size: int | None, *kinds: Mapping[str, str]) -> None:
        self.leaves, self.words = [], {}
        self.paths = [path for path, _ in leaves(space) if path != ("action_mask",)]
        for path, part in leaves(space):
            kind = next(filter(None, (kind_at(path, given) for given in kinds)), None)
            if path in self.paths and kind != "drop":
                self.leaves.append(Leaf(path, part, kind, image_size))
            if path in self.paths:
                self.words[name_of(path)] = "dropped" if kind == "drop" else self.leaves[-1].words
        self.parts = {leaf.part: leaf.layout for leaf in self.leaves}
        if flat := [leaf.layout for leaf in self.leaves if leaf.part == VECTOR]:
            dtype = np.result_type(*(layout.dtype for layout in flat)).name
            self.parts[VECTOR] = Vector(sum(layout.shape[0] for layout in flat), dtype)
        plain = isinstance(space, spaces.Box) and len(space.shape) == 1 and VECTOR in self.parts
        self._plain = plain and space.shape

    def write(self, observation: Any, out: Mapping[str, np.ndarray], agent: Any) -> None:
        """Fill the start of each part in `out`. Other agents may need it to be larger."""
        if self._plain:
            value = checked(observation, self._plain, f"the observation of {agent}")
            out[VECTOR][: len(value)] = value
            return
        start = 0
        for leaf in self.leaves:
            value = leaf.read(observation, agent)
            if leaf.part == VECTOR:
                out[VECTOR][start : (start := start + len(value))] = value
            else:
                out[leaf.part][tuple(map(slice, value.shape))] = value


def joint_observation(
    observers: Sequence[ObservationCodec], kinds: Mapping[str, str]
) -> ObservationSpec | dict[str, ObservationSpec]:
    """A layout with room for any agent's observation. With nothing to see, that is one zero."""
    check_names(kinds, [path for observer in observers for path in observer.paths])
    joint: dict[str, ObservationSpec] = {}
    for name in sorted({name for observer in observers for name in observer.parts}):
        parts: list[Any] = [each.parts[name] for each in observers if name in each.parts]
        if len({(type(part), getattr(part, "symbols", None)) for part in parts}) > 1:
            raise InputError(
                f"env: '{name}' is of one kind for some agents only. Make them alike, or say what "
                "it is with env.parts."
            )
        shape = np.max([part.shape for part in parts], axis=0).tolist()
        kind, dtype = type(parts[0]), np.result_type(*(part.dtype for part in parts)).name
        symbols = [parts[0].symbols] if kind is Grid else []
        joint[name] = Entities(*shape) if kind is Entities else kind(*shape, dtype, *symbols)
    if not any(observer.paths for observer in observers):
        raise InputError("env: the observation space is empty.")
    return joint if len(joint) > 1 else next(iter(joint.values()), Vector(1))


def flat_state(state: Any, image_size: int | None) -> Float[np.ndarray, "*row column"]:
    """What `state()` gave, as a table or a vector. Its space is optional, so goes unused."""
    if not isinstance(state, np.ndarray) and isinstance(state, Mapping | tuple):
        parts = state.values() if isinstance(state, Mapping) else state
        return np.concatenate([flat_state(part, image_size) for part in parts], axis=None)
    state = np.asarray(state)
    if state.ndim == 3 and state.dtype == "uint8":
        state = shrink(state, image_size)
    return state if state.ndim == 2 else state.ravel()


def _usual_kind(path: Path, space: Any) -> str:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return "one_hot"
    if isinstance(space, spaces.MultiBinary | spaces.OneOf):
        return "vector"
    if isinstance(space, spaces.Box):
        pixels = space.dtype == "uint8" and space.high.item(0) == 255
        kinds = {2: "image", 3: "image"} if pixels else {2: "table", 3: "grid"}
        return kinds.get(len(space.shape), "vector")
    if isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U":
        return "text"
    raise _unreadable(path, space)


def _unreadable(path: Path, space: Any) -> InputError:
    return InputError(
        f"env: the observation space {space!r:.200} is not supported, as it has no fixed shape. "
        "Observations may be Box (images too), Discrete, MultiDiscrete, MultiBinary, OneOf or "
        f"Text, or a Tuple or Dict of those. Leave it out with env.parts.{name_of(path)}=drop, or "
        "pad it to a Box with a wrapper in env.wrappers."
    )


@functools.lru_cache(maxsize=4096)
def _word_counts(text: str) -> Float[np.ndarray, " slot"]:
    """Words, and pairs of neighbours, hashed to slots (Weinberger et al. 2009)."""
    words = re.findall(r"\w+", text.lower())
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    slots = [zlib.crc32(term.encode()) % WORD_SLOTS for term in terms]
    return np.bincount(np.array(slots, int), minlength=WORD_SLOTS).astype(np.float32)
