"""Helpers for Gymnasium's spaces and the values in them, which observations and actions share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
from gymnasium import spaces
from jaxtyping import UInt8

SpacePath = tuple[str | int, ...]
"""The keys and indices that lead through nested `Dict` and `Tuple` spaces."""


class InterfaceError(ValueError):
    """The environment returned something that its spaces or its library's interface rule out.

    The message completes the sentence "Environment 3 broke its interface: ...".
    """


def leaf_spaces(space: Any, path: SpacePath = ()) -> Iterator[tuple[SpacePath, Any]]:
    """Yield the path and the space of everything in `space` that is not a `Dict` or a `Tuple`."""
    if isinstance(space, spaces.Dict):
        for key, inner in space.items():
            yield from leaf_spaces(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaf_spaces(inner, (*path, index))
    else:
        yield path, space


def checked_array(value: Any, shape: tuple[int, ...], description: str) -> np.ndarray:
    """Return `value` as an array. Raise an error unless it holds finite numbers in this shape."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InterfaceError(f"{description} is {value!r:.100}, which is not made of numbers.")
    if array.shape != shape:
        raise InterfaceError(f"{description} has shape {array.shape}, not {shape}.")
    # On a small array, searching the bytes for a False is quicker than calling `.all()`.
    if array.dtype.kind == "f" and 0 in np.isfinite(array).tobytes():
        raise InterfaceError(f"{description} holds NaN or infinity.")
    return array


def shrink(
    picture: UInt8[np.ndarray, "height width channel"], size: int | None
) -> UInt8[np.ndarray, "new_height new_width channel"]:
    """Shrink a picture to at most `size` pixels each way, by averaging the pixels that merge."""
    height, width, channels = picture.shape
    if size is None or max(height, width) <= size:
        return picture
    target = (min(size, width), min(size, height))
    picture = picture.astype(np.uint8, copy=False)
    averaging = PIL.Image.Resampling.BOX
    if channels == 3:  # This is several times quicker than resizing each channel.
        return np.asarray(PIL.Image.fromarray(picture).resize(target, averaging))
    planes: Any = map(PIL.Image.fromarray, picture.transpose(2, 0, 1))
    return np.stack([plane.resize(target, averaging) for plane in planes], axis=-1)
