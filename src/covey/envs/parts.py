"""Reading other libraries' environments, in JAX or not: observations and `info`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from covey.core.errors import InputError, suggest
from covey.core.spec import Entities, Grid, Image, ObservationSpec, Vector

WHOLE = "observation"
"""What `env.parts` calls the whole of an observation."""
SYMBOLS = 32
"""How many codes a channel is taken to have, if neither its space nor the user says."""
RESERVED_METRICS = ("return", "episode_length", "episodes")


def name_of(path: Sequence[Any]) -> str:
    return ".".join(map(str, path)) or WHOLE


def kind_at(path: Sequence[Any], kinds: Mapping[str, str]) -> str | None:
    """What `env.parts` says of the array at `path`, or else of the nearest group that holds it."""
    names = (name_of(path[:depth]) for depth in range(len(path), -1, -1))
    return next((kinds[name] for name in names if name in kinds), None)


def check_names(kinds: Mapping[str, str], paths: Iterable[Sequence[Any]]) -> None:
    known = {name_of(path[:depth]): None for path in paths for depth in range(len(path) + 1)}
    if name := next((name for name in kinds if name not in known), None):
        raise InputError(
            f"env.parts.{name}: the observation has no such part. {suggest(name, known)}"
        )


def layout_as(
    name: str, kind: str, shape: tuple[int, ...], dtype: Any, high: Any = None
) -> ObservationSpec:
    """What an array becomes when it is read as `kind`. `high` are its upper bounds, if known."""
    kind, _, counts = kind.partition(":")
    if kind == "vector":
        return Vector(math.prod(shape), "uint8" if dtype == "uint8" else "float32")
    if kind == "table" and len(shape) >= 2:
        return Entities(math.prod(shape[:-1]), shape[-1])
    if kind in ("table", "text") or len(shape) not in (2, 3, 4):
        raise InputError(f"env.parts.{name}: an array of shape {shape} cannot be read as {kind}.")
    height, width, channels = as_picture(kind, np.zeros(shape, dtype)).shape
    if kind != "symbols":
        return (
            Image(height, width, channels)
            if kind == "image"
            else Grid(height, width, channels, "float32")
        )
    declared = high is not None and np.max(high) < 255
    sizes = (
        [int(n) for n in counts.split(",")]
        if counts
        else [int(np.max(high)) + 1 if declared else SYMBOLS]
    )
    if len(sizes) not in (1, channels):
        raise InputError(f"env.parts.{name}: give one count of symbols, or all {channels}.")
    symbols = tuple(np.resize(sizes, channels).tolist())
    return Grid(height, width, channels, "uint8" if max(sizes) <= 256 else "int32", symbols)


def in_words(layout: ObservationSpec) -> str:
    size = " × ".join(map(str, layout.shape))
    if isinstance(layout, Grid):
        return f"a {size} board of " + (
            f"{list(layout.symbols)} symbols" if layout.symbols else "numbers"
        )
    if isinstance(layout, Vector):
        return f"{size} number{'s' * (layout.size > 1)}"
    return f"a {size} {'picture' if isinstance(layout, Image) else 'table'}"


def as_picture(kind: str, array: Any, white: float = 1) -> Any:
    """With its channels last. A stack of pictures becomes more channels.

    Args:
        white: The value of a bright pixel, if they are floats.
    """
    if kind == "image" and array.dtype.kind == "f":
        array = (255 / white * array.clip(0, white)).round().astype("uint8")
    if array.ndim == 4:
        return array.transpose(1, 2, 0, 3).reshape(*array.shape[1:3], -1)
    if array.ndim == 2:
        return array[..., None]
    first = kind == "planes" or (kind == "image" and array.shape[0] <= 4 < array.shape[2])
    return array.transpose(1, 2, 0) if first else array


def info_value(info: Any, key: str) -> Any:
    """What an info holds under `key`, whose dots may lead into dictionaries; or None."""
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = key.partition(".")
    return info[key] if key in info else info_value(info.get(outer), inner) if dot else None


def metric_name(key: str) -> str:
    """What a key of `info` is logged as."""
    return "info_" * (key in RESERVED_METRICS) + key.replace("/", "_")
