"""Reading the parts of other libraries' observations, and the keys of their `info`.

A *part* is one array of an observation, and its *path* is the sequence of keys that leads to it.
Its *kind*, such as "image", says how to read it, and gives it a *layout*, such as `Image`, in the
spec. Both JAX and Python environments are read with these functions.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.core.errors import InputError, suggest
from covey.core.spec import Entities, Grid, Image, ObservationSpec, Vector

WHOLE = "observation"
"""The name by which `env.parts` refers to the whole observation."""
DEFAULT_SYMBOL_COUNT = 32
"""The number of symbols assumed in a channel, if neither its space nor the user gives one."""
RESERVED_METRICS = ("return", "episode_length", "episodes")
"""The metrics that covey itself logs. An environment's metrics cannot have these names."""


def part_name(path: Sequence[Any]) -> str:
    """Return the dotted name by which `env.parts` refers to the part at `path`."""
    return ".".join(map(str, path)) or WHOLE


def part_kind(path: Sequence[Any], kinds: Mapping[str, str]) -> str | None:
    """Return the kind that `env.parts` gives to a part, or else to its nearest enclosing part."""
    for depth in range(len(path), -1, -1):
        name = part_name(path[:depth])
        if name in kinds:
            return kinds[name]
    return None


def check_part_names(kinds: Mapping[str, str], paths: Iterable[Sequence[Any]]) -> None:
    """Raise an error if `env.parts` names a part that the observation does not have."""
    names = dict.fromkeys(
        part_name(path[:depth]) for path in paths for depth in range(len(path) + 1)
    )
    for name in kinds:
        if name not in names:
            raise InputError(
                f"env.parts.{name}: the observation has no such part. {suggest(name, names)}"
            )


def layout_as(
    name: str, kind: str, shape: tuple[int, ...], dtype: Any, high: Any = None
) -> ObservationSpec:
    """Return the layout of an array that is read as `kind`.

    Args:
        name: The part's name, for error messages.
        high: The upper bounds of the array's values, if its space declares them.
    """
    kind, _, counts_text = kind.partition(":")
    if kind == "vector":
        return Vector(math.prod(shape), "uint8" if dtype == "uint8" else "float32")
    if kind == "table" and len(shape) >= 2:
        return Entities(math.prod(shape[:-1]), shape[-1])
    if kind in ("table", "text") or len(shape) not in (2, 3, 4):
        raise InputError(f"env.parts.{name}: an array of shape {shape} cannot be read as {kind}.")
    height, width, channels = as_picture(kind, np.zeros(shape, dtype)).shape
    if kind == "image":
        return Image(height, width, channels)
    if kind != "symbols":
        return Grid(height, width, channels, "float32")

    if counts_text:
        counts = [int(count) for count in counts_text.split(",")]
    elif high is not None and np.max(high) < 255:  # A bound of 255 is only the limit of a byte.
        counts = [int(np.max(high)) + 1]
    else:
        counts = [DEFAULT_SYMBOL_COUNT]
    if len(counts) not in (1, channels):
        raise InputError(
            f"env.parts.{name}: give one count of symbols, or all {channels}: one per channel."
        )
    symbols = tuple(np.resize(counts, channels).tolist())
    return Grid(height, width, channels, "uint8" if max(counts) <= 256 else "int32", symbols)


def describe_layout(layout: ObservationSpec) -> str:
    """Describe a layout in a few words, such as "a 64 × 64 × 3 picture"."""
    size = " × ".join(map(str, layout.shape))
    if isinstance(layout, Grid):
        contents = f"{list(layout.symbols)} symbols" if layout.symbols else "numbers"
        return f"a {size} board of {contents}"
    if isinstance(layout, Vector):
        return f"{size} numbers" if layout.size > 1 else f"{size} number"
    if isinstance(layout, Image):
        return f"a {size} picture"
    return f"a {size} table"


def as_picture(kind: str, array: Any, white: float = 1) -> Any:
    """Return an array as [height, width, channel]. A stack of frames becomes more channels.

    Args:
        white: The value of the brightest pixel, if an image is made of floats.
    """
    if kind == "image" and array.dtype.kind == "f":
        array = (255 / white * array.clip(0, white)).round().astype("uint8")
    if array.ndim == 4:
        return array.transpose(1, 2, 0, 3).reshape(*array.shape[1:3], -1)
    if array.ndim == 2:
        return array[..., None]
    channels_first = kind == "planes" or (kind == "image" and array.shape[0] <= 4 < array.shape[2])
    return array.transpose(1, 2, 0) if channels_first else array


def info_value(info: Any, key: str) -> Any:
    """Return the value of `key` in `info`, or None. Dots in the key lead into nested dicts."""
    if not isinstance(info, Mapping):
        return None
    if key in info:
        return info[key]
    outer_key, dot, inner_key = key.partition(".")
    return info_value(info.get(outer_key), inner_key) if dot else None


def metric_name(key: str) -> str:
    """Return the name under which a key of `info` is logged."""
    if key in RESERVED_METRICS:
        return f"info_{key}"
    return key.replace("/", "_")
