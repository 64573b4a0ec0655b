"""What the readers of Gymnasium's spaces share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
from gymnasium import spaces
from jaxtyping import UInt8

Path = tuple[str | int, ...]


class BreachError(ValueError):
    """The environment returned something that its own spaces rule out."""


def leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each space that is not a Dict or a Tuple, and its place among those."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in inner:
            yield from leaves(part, (*path, key))
    else:
        yield path, space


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
    picture, box = picture.astype(np.uint8, copy=False), PIL.Image.Resampling.BOX
    if picture.shape[2] == 3:  # Several times quicker than plane by plane.
        return np.asarray(PIL.Image.fromarray(picture).resize(target, box))
    planes: Any = map(PIL.Image.fromarray, picture.transpose(2, 0, 1))
    return np.stack([plane.resize(target, box) for plane in planes], axis=-1)
