"""Between Gymnasium's spaces, which may differ from agent to agent, and covey's fixed arrays."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
from gymnasium import spaces
from jaxtyping import Bool, Float, Shaped, UInt8

from covey.core.errors import InputError
from covey.core.spec import (
    Actions,
    Continuous,
    Discrete,
    Entities,
    Grid,
    Image,
    MultiDiscrete,
    ObservationSpec,
    Vector,
)

MASK = "action_mask"
VECTOR = "vector"
"""The part of an observation that joins all but its pictures, boards and tables."""

Path = tuple[str | int, ...]


class BreachError(ValueError):
    """The environment returned something that its own spaces rule out."""


class Observer:
    """Turns one agent's observations into named `parts`: its pictures and tables, and a vector."""

    def __init__(self, space: spaces.Space, image_size: int | None) -> None:
        self.image_size, self.leaves = image_size, list(_leaves(space))
        self.parts: dict[str, ObservationSpec] = {}
        self._plain = isinstance(space, spaces.Box) and len(space.shape) == 1 and space.shape
        flat = [leaf for name, _, leaf in self.leaves if name == VECTOR]
        if flat:
            in_bytes = all(isinstance(leaf, spaces.Box) and leaf.dtype == "uint8" for leaf in flat)
            size = sum(map(spaces.flatdim, flat))
            self.parts[VECTOR] = Vector(size, "uint8" if in_bytes else "float32")
        for name, _, leaf in self.leaves:
            if name.startswith("table"):
                self.parts[name] = Entities(*leaf.shape)
            elif name != VECTOR:
                kind, dtype = (Image, "uint8") if _is_image(leaf) else (Grid, "float32")
                height, width, depth = self._picture(leaf, np.zeros(leaf.shape, dtype)).shape
                self.parts[name] = kind(height, width, depth, dtype)

    def write(self, observation: Any, out: Mapping[str, np.ndarray], agent: Any) -> None:
        """Fill the start of each part in `out`. Other agents may need it to be larger."""
        start = 0
        if self._plain:
            value = checked(observation, self._plain, f"the observation of {agent}")
            out[VECTOR][: len(value)] = value
            return
        for name, path, leaf in self.leaves:
            where = f"the observation of {agent}" + (f" at {list(path)}" if path else "")
            try:
                found = functools.reduce(operator.getitem, path, observation)
            except (LookupError, TypeError):
                raise BreachError(f"{where} is missing, though its space declares it.") from None
            value = checked(found, leaf.shape, where)
            if name != VECTOR:
                value = self._picture(leaf, value)
                out[name][tuple(map(slice, value.shape))] = value
                continue
            if hasattr(leaf, "start"):  # Discrete or MultiDiscrete, which become one-hot.
                sizes: Any = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
                if ((value < leaf.start) | (value >= leaf.start + sizes)).any():
                    raise BreachError(f"{where} is {value}, which is outside {leaf}.")
                value = np.asarray(spaces.flatten(leaf, value.astype(int)))
            out[name][start : start + value.size] = value.ravel()
            start += value.size

    def _picture(self, leaf: spaces.Box, value: np.ndarray) -> np.ndarray:
        if not _is_image(leaf):
            return value
        if value.ndim == 2:
            value = value[..., None]
        elif value.shape[0] <= 4 < value.shape[2]:
            value = value.transpose(1, 2, 0)  # Channels, or stacked frames, came first.
        return shrink(value, self.image_size)


class Mover:
    """Turns covey's actions into one agent's own. `sizes` is empty if they are continuous."""

    def __init__(self, space: spaces.Space) -> None:
        self.space: Any = space
        self.sizes: list[int] = []
        if isinstance(space, spaces.Discrete):
            self.sizes = [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete):
            self.sizes = space.nvec.ravel().tolist()
        elif not (isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f"):
            raise InputError(
                f"env: the action space {space} is not supported. Actions may be Discrete, "
                "MultiDiscrete, or a Box of floats."
            )
        self.count = math.prod(space.shape or ())
        self._start = int(space.start) if isinstance(space, spaces.Discrete) else None

    def action(self, chosen: Shaped[np.ndarray, "..."]) -> Any:
        space = self.space
        if self._start is not None:
            return chosen.item(0) + self._start
        own = chosen.ravel()[: self.count].reshape(space.shape)
        own = own + space.start if self.sizes else own.clip(space.low, space.high)
        return own.astype(space.dtype)

    def write_legal(self, mask: Any, out: Bool[np.ndarray, "k choice"], agent: Any) -> None:
        """Set what `mask` allows. As in Gymnasium, one that allows nothing means the first."""
        if mask is not None:
            rows = mask if isinstance(mask, tuple | list) else [mask]
            mask = checked(
                np.concatenate(rows, axis=None), (sum(self.sizes),), f"the action mask of {agent}"
            )
        start = 0
        for head, size in enumerate(self.sizes):
            if mask is None:
                out[head, :size] = True
            elif (allowed := mask[start : start + size]).any():
                out[head, :size] = allowed
            start += size


def joint_observation(
    observers: Sequence[Observer],
) -> ObservationSpec | dict[str, ObservationSpec]:
    """A layout with room for any agent's observation."""
    joint: dict[str, ObservationSpec] = {}
    for name in sorted({name for observer in observers for name in observer.parts}):
        parts = [observer.parts[name] for observer in observers if name in observer.parts]
        if len(set(map(type, parts))) > 1:
            raise InputError(f"env: '{name}' is pixels for some agents only. Make them alike.")
        shape = np.max([part.shape for part in parts], axis=0).tolist()
        kind: Any = type(parts[0])
        dtype = np.result_type(*(part.dtype for part in parts)).name
        joint[name] = Entities(*shape) if kind is Entities else kind(*shape, dtype)
    if not joint:
        raise InputError("env: the observation space is empty.")
    return joint if len(joint) > 1 else joint.popitem()[1]


def joint_actions(movers: Sequence[Mover]) -> Actions:
    """Actions that include every agent's."""
    if not any(mover.sizes for mover in movers):
        low = min(mover.space.low.min() for mover in movers)
        high = max(mover.space.high.max() for mover in movers)
        return Continuous(max(mover.count for mover in movers), float(low), float(high))
    if not all(mover.sizes for mover in movers):
        raise InputError(
            "env: some agents have Box actions and others choices. Either all must have Box "
            "actions, or all Discrete or MultiDiscrete."
        )
    heads = range(max(mover.count for mover in movers))
    sizes = tuple(max(mover.sizes[k] for mover in movers if k < mover.count) for k in heads)
    single = all(isinstance(mover.space, spaces.Discrete) for mover in movers)
    return Discrete(sizes[0]) if single else MultiDiscrete(sizes)


def flat_state(state: Any, image_size: int | None) -> Float[np.ndarray, "*row column"]:
    """What `state()` gave, as a table or a vector. Its space is optional, so goes unused."""
    if not isinstance(state, np.ndarray) and isinstance(state, Mapping | tuple):
        parts = state.values() if isinstance(state, Mapping) else state
        return np.concatenate([flat_state(part, image_size) for part in parts], axis=None)
    state = np.asarray(state)
    if state.ndim == 3 and state.dtype == "uint8":
        state = shrink(state, image_size)
    return state if state.ndim == 2 else state.ravel()


def checked(value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise BreachError(f"{what} is {value!r:.100}, which is not made of numbers.")
    if array.shape != shape:
        raise BreachError(f"{what} has shape {array.shape}, not {shape}.")
    if array.dtype.kind == "f" and 0 in np.isfinite(array).tobytes():  # Quicker than .all().
        raise BreachError(f"{what} holds NaN or infinity.")
    return array


def shrink(
    picture: UInt8[np.ndarray, "height width channel"], size: int | None
) -> UInt8[np.ndarray, "new_height new_width channel"]:
    """At most `size` pixels each way. Each is the mean of those that it covers."""
    if size is None or max(picture.shape[:2]) <= size:
        return picture
    target = min(size, picture.shape[1]), min(size, picture.shape[0])
    planes: Any = map(PIL.Image.fromarray, picture.astype(np.uint8, copy=False).transpose(2, 0, 1))
    return np.stack([plane.resize(target, PIL.Image.Resampling.BOX) for plane in planes], axis=-1)


def _is_image(space: spaces.Box) -> bool:
    """Pixels, as opposed to a board of small counts or a table."""
    return space.dtype == "uint8" and len(space.shape) in (2, 3) and space.high.item(0) == 255


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[str, Path, Any]]:
    """Each array in an observation: the part that it goes to, its place, and its space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in inner:
            if (*path, key) != (MASK,):
                yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Box) and (len(space.shape) == 3 or _is_image(space)):
        yield ".".join(map(str, ("picture", *path))), path, space
    elif isinstance(space, spaces.Box) and len(space.shape) == 2:
        yield ".".join(map(str, ("table", *path))), path, space
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield VECTOR, path, space
    else:
        raise InputError(
            f"env: the observation space {space} is not supported. Observations may be Box "
            "(images too), Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
        )
