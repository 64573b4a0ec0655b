"""Turning observations in Gymnasium's spaces, which may differ between agents, into arrays.

An observation may nest many arrays. Each picture, board or table among them becomes a named part,
and all the others are joined into one vector. The "kind" of an array is one of the values of
`env.parts`, such as "image" or "table", or else "one_hot".
"""

import functools
import itertools
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from covey.core.errors import InputError
from covey.core.spec import Entities, Grid, Image, ObservationSpec, Vector
from covey.envs.parts import (
    as_picture,
    check_part_names,
    describe_layout,
    layout_as,
    part_kind,
    part_name,
)
from covey.envs.python.spaces import InterfaceError, SpacePath, checked_array, leaf_spaces, shrink

VECTOR = "vector"
"""The name of the part that joins everything except pictures, boards and tables."""

WORD_SLOTS = 128
"""The length of the vector that a text becomes."""


class ObservationCodec:
    """The conversion of one agent's observations into named parts.

    Args:
        chosen_kinds: The setting `env.parts`.
        known_kinds: The kinds that covey knows for this environment, where the setting is silent.

    Attributes:
        paths: The path of each array in the observation, including the dropped ones.
        descriptions: A few words on how each array is read, by its name in `env.parts`.
        parts: The layout of each part, by name.
    """

    def __init__(
        self,
        space: Any,
        image_size: int | None,
        chosen_kinds: Mapping[str, str],
        known_kinds: Mapping[str, str],
    ) -> None:
        self.paths: list[SpacePath] = []
        self.descriptions: dict[str, str] = {}
        self._arrays: list[ArrayCodec] = []
        for path, leaf_space in leaf_spaces(space):
            if path == ("action_mask",):
                continue
            self.paths.append(path)
            kind = part_kind(path, chosen_kinds) or part_kind(path, known_kinds)
            if kind == "drop":
                self.descriptions[part_name(path)] = "dropped"
                continue
            array = ArrayCodec(path, leaf_space, kind, image_size)
            self._arrays.append(array)
            self.descriptions[part_name(path)] = array.description

        self.parts = {array.part: array.layout for array in self._arrays}
        vectors = [array.layout for array in self._arrays if array.part == VECTOR]
        if vectors:
            dtype = np.result_type(*(layout.dtype for layout in vectors)).name
            self.parts[VECTOR] = Vector(sum(layout.shape[0] for layout in vectors), dtype)

        # A flat `Box`, which is the usual case, has a quick path.
        self._flat_shape = None
        if isinstance(space, spaces.Box) and len(space.shape) == 1 and VECTOR in self.parts:
            self._flat_shape = space.shape

    def write(self, observation: Any, out: Mapping[str, np.ndarray], agent: Any) -> None:
        """Write each part into the start of its array in `out`.

        The rest of that array is padding, for agents whose observations are larger.
        """
        if self._flat_shape:
            value = checked_array(observation, self._flat_shape, f"the observation of {agent}")
            out[VECTOR][: len(value)] = value
            return
        start = 0
        for array in self._arrays:
            value = array.read(observation, agent)
            if array.part == VECTOR:
                end = start + len(value)
                out[VECTOR][start:end] = value
                start = end
            else:
                corner = tuple(map(slice, value.shape))
                out[array.part][corner] = value


class ArrayCodec:
    """The conversion of one array in an observation.

    Attributes:
        layout: What the array becomes.
        description: The same in a few words, for `covey check`.
        part: The name of the part that the array goes into.
    """

    def __init__(
        self, path: SpacePath, space: Any, kind: str | None, image_size: int | None
    ) -> None:
        self.path = path
        self.space = space
        self.kind = kind or _default_kind(path, space)
        self.image_size = image_size
        self.layout, self.description = self._describe()
        if isinstance(self.layout, Vector):
            self.part = VECTOR
        else:
            prefix = "table" if isinstance(self.layout, Entities) else "picture"
            self.part = ".".join([prefix, *map(str, path)])

    def read(self, observation: Any, agent: Any) -> np.ndarray:
        """Take this array out of a whole observation, check it, and return it in its layout."""
        where = f"the observation of {agent}"
        if self.path:
            where += f" at {list(self.path)}"
        value = observation
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError):
            raise InterfaceError(f"{where} is missing, though its space declares it.") from None

        if self.kind == "text":
            return _word_counts(str(value))
        if isinstance(self.space, spaces.OneOf):
            return np.asarray(spaces.flatten(self.space, value))
        value = checked_array(value, self.space.shape, where)
        if self.kind == "one_hot":
            return self._one_hot(value, where)
        if self._white_level:
            value = self._shrink(value)
        if not isinstance(self.layout, Grid):
            return value.reshape(self.layout.shape)

        board = as_picture(self.kind, value)
        symbols = self.layout.symbols
        if symbols and ((board < 0) | (board >= symbols)).any():
            raise InterfaceError(
                f"{where} holds codes from {board.min()} to {board.max()}, and is read as "
                f"{list(symbols)} symbols. Say what it is, as in "
                f"env.parts.{part_name(self.path)}=symbols:{int(board.max()) + 1}, or =image."
            )
        return board

    def _describe(self) -> tuple[ObservationSpec, str]:
        space = self.space
        if self.kind == "text":
            return Vector(WORD_SLOTS), "text, as counts of its words and pairs"
        if self.kind == "one_hot":
            sizes = self._one_hot_sizes
            codes = f"one of {sizes[0]}" if len(sizes) == 1 else f"{len(sizes)} codes"
            return Vector(int(sizes.sum())), f"{codes}, one-hot"
        if isinstance(space, spaces.OneOf) and space.is_np_flattenable:
            return Vector(spaces.flatdim(space)), "the index of the OneOf space, and its value"
        if space.shape is None:
            raise _unsupported_space(self.path, space)

        if hasattr(space, "nvec"):
            high = space.nvec + space.start - 1
        else:
            high = getattr(space, "high", None)
        layout = layout_as(part_name(self.path), self.kind, space.shape, space.dtype, high)
        if self._white_level:
            shape = self._shrink(np.zeros(space.shape, "uint8")).shape
            layout = Image(*shape) if self.kind == "image" else Vector(math.prod(shape), "uint8")
        return layout, describe_layout(layout)

    @functools.cached_property
    def _one_hot_sizes(self) -> np.ndarray:
        return np.ravel(self.space.nvec if hasattr(self.space, "nvec") else self.space.n)

    @functools.cached_property
    def _white_level(self) -> float:
        """The value of a white pixel, or 0 if the array does not hold pixels.

        A picture that is read as a vector still holds pixels, and so is shrunk too.
        """
        is_flat_picture = self.kind == "vector" and _default_kind(self.path, self.space) == "image"
        high = np.max(getattr(self.space, "high", 1))
        if self.kind != "image" and not is_flat_picture:
            return 0
        return high if 0 < high <= 255 else 1

    def _shrink(self, pixels: np.ndarray) -> np.ndarray:
        return shrink(as_picture("image", pixels, self._white_level), self.image_size)

    def _one_hot(self, value: np.ndarray, where: str) -> Float[np.ndarray, " slot"]:
        sizes = self._one_hot_sizes
        indices = (value.astype(int) - self.space.start).ravel()
        if ((indices < 0) | (indices >= sizes)).any():
            raise InterfaceError(f"{where} is {value}, which is outside {self.space}.")
        offsets = sizes.cumsum() - sizes
        one_hot = np.zeros(self.layout.shape, np.float32)
        one_hot[offsets + indices] = 1
        return one_hot


def joint_observation(
    codecs: Sequence[ObservationCodec], chosen_kinds: Mapping[str, str]
) -> ObservationSpec | dict[str, ObservationSpec]:
    """Return a layout with room for any agent's observation.

    A single part needs no name. If every array is dropped, the observation is one zero.
    """
    check_part_names(chosen_kinds, [path for codec in codecs for path in codec.paths])
    names = sorted({name for codec in codecs for name in codec.parts})
    joint = {
        name: _joint_layout(name, [codec.parts[name] for codec in codecs if name in codec.parts])
        for name in names
    }
    if not any(codec.paths for codec in codecs):
        raise InputError("env: the observation space is empty.")
    if len(joint) > 1:
        return joint
    return joint[names[0]] if joint else Vector(1)


def _joint_layout(name: str, layouts: list[Any]) -> ObservationSpec:
    """Return the smallest layout that holds each agent's layout of one part."""
    if len({(type(layout), getattr(layout, "symbols", None)) for layout in layouts}) > 1:
        raise InputError(
            f"env: the part '{name}' of the observation is not of the same kind for all agents. "
            "Make their spaces alike, or say what the part is with env.parts."
        )
    shape = np.max([layout.shape for layout in layouts], axis=0).tolist()
    dtype = np.result_type(*(layout.dtype for layout in layouts)).name
    layout_class = type(layouts[0])
    if layout_class is Entities:
        return Entities(*shape)
    if layout_class is Grid:
        return layout_class(*shape, dtype, layouts[0].symbols)
    return layout_class(*shape, dtype)


def flat_state(state: Any, image_size: int | None) -> Float[np.ndarray, "*row column"]:
    """Return the result of `state()` as a table or a vector.

    Only the value is used, because an environment need not declare a space for its state.
    """
    # The first test is much quicker than the second, and usually decides.
    if not isinstance(state, np.ndarray) and isinstance(state, Mapping | tuple):
        parts = state.values() if isinstance(state, Mapping) else state
        return np.concatenate([flat_state(part, image_size) for part in parts], axis=None)
    state = np.asarray(state)
    if state.ndim == 3 and state.dtype == "uint8":
        state = shrink(state, image_size)
    return state if state.ndim == 2 else state.ravel()


def _default_kind(path: SpacePath, space: Any) -> str:
    """Return how an array in `space` is read if `env.parts` does not say."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return "one_hot"
    if isinstance(space, spaces.MultiBinary | spaces.OneOf):
        return "vector"
    if isinstance(space, spaces.Box):
        holds_pixels = space.dtype == "uint8" and space.high.item(0) == 255
        if len(space.shape) not in (2, 3):
            return "vector"
        if holds_pixels:
            return "image"
        return "table" if len(space.shape) == 2 else "grid"
    if isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U":
        return "text"
    raise _unsupported_space(path, space)


def _unsupported_space(path: SpacePath, space: Any) -> InputError:
    return InputError(
        f"env: the observation space {space!r:.200} is not supported, as it has no fixed shape. "
        "Observations may be Box (images too), Discrete, MultiDiscrete, MultiBinary, OneOf or "
        f"Text, or a Tuple or Dict of those. Leave it out with env.parts.{part_name(path)}=drop, "
        "or pad it to a Box with a wrapper in env.wrappers."
    )


@functools.lru_cache(maxsize=4096)
def _word_counts(text: str) -> Float[np.ndarray, " slot"]:
    """Count the words and pairs of neighbouring words, by hashing (Weinberger et al. 2009)."""
    words = re.findall(r"\w+", text.lower())
    pairs = [" ".join(pair) for pair in itertools.pairwise(words)]
    slots = [zlib.crc32(term.encode()) % WORD_SLOTS for term in words + pairs]
    return np.bincount(np.array(slots, int), minlength=WORD_SLOTS).astype(np.float32)
