"""The search space of a sweep or a grid: for each setting, a list of choices or a range."""

import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from covey.config.loading import read_yaml
from covey.config.yaml_text import parse
from covey.core.errors import InputError
from covey.core.settings import flatten
from covey.core.unquoted import read_unquoted

_RANGE = re.compile(r"(log:)?\s*([-+]?[\d.][\d.e+-]*?)\s*\.\.\s*([-+]?[\d.][\d.e+-]*)", re.I)

MAX_GRID_POINTS = 10_000
"""The most combinations that a grid may have."""
_TEXT_SETTINGS = ("init_from", "algo.pool.members", "log.project")
"""The settings whose values stay text, even if they look like numbers."""


class Range(NamedTuple):
    """The values from `low` to `high`, which are sampled on a log scale if `log` is set."""

    low: float
    high: float
    log: bool


Space = dict[str, Range | list[str]]
"""The range or the choices of each setting. A choice is JSON text, which `key=value` accepts."""


def parse_space(
    overrides: Sequence[str], space: Mapping[str, Any] | str | Path | None
) -> tuple[list[str], Space]:
    """Return the overrides that fix one value, and the space that the rest and `space` span.

    `space` is a dictionary or a YAML file. An override replaces its entry for the same setting.
    """
    if isinstance(overrides, str):
        overrides = [overrides]
    if isinstance(space, str | Path):
        space = read_yaml(Path(os.path.expanduser(space)))
    # The order of the settings decides how a grid's trials are numbered.
    searched = dict(sorted(flatten(dict(space or {})).items()))
    fixed = []
    for override in overrides:
        key, _, text = override.partition("=")
        searched.pop(key, None)
        choices = parse_choices(key, text) if "," in text else []
        if _RANGE.fullmatch(text):
            searched[key] = text
        elif len(choices) > 1:
            searched[key] = choices
        else:
            fixed.append(override)
    if not searched:
        raise InputError(
            "Give something to search, as in algo.lr=log:1e-4..1e-2 or algo.gamma=.9,.99 "
            "(with no brackets)."
        )
    return fixed, {key: _read_dimension(key, value) for key, value in searched.items()}


def count_points(space: Space) -> float:
    """Return the number of combinations, which is infinite if any setting has a range."""
    return math.prod(math.inf if isinstance(axis, Range) else len(axis) for axis in space.values())


def grid_points(
    axes: Mapping[str, Sequence[Any]], option: str = "--grid", limit: int = MAX_GRID_POINTS
) -> list[dict[str, Any]]:
    """Return every combination of the settings' choices. `option` is for the error message."""
    for key, values in axes.items():
        if isinstance(values, Range):
            raise InputError(f"{key}: a grid needs choices, as in {key}=1,2,3, not a range.")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"{key}: a grid needs a list of one value or more, not {values!r}.")
    sizes = [len(values) for values in axes.values()]
    if math.prod(sizes) > limit:
        raise InputError(
            f"{option}: {' × '.join(map(str, sizes))} values make {math.prod(sizes):,} "
            f"combinations, and the limit is {limit:,}. Give fewer values."
        )
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def parse_choices(key: str, text: str) -> list[Any]:
    """Return the values in `A,B,C`. Each is read like the value of an override."""
    try:
        return read_choices(key, parse(f"[{text}]"))
    except ValueError as error:
        raise InputError(f"{key}: cannot read '{text}'. Check brackets and quotes.") from error


def parse_grid(axes: list[str]) -> dict[str, list]:
    """Return the choices of each setting in the options `--grid KEY=A,B,...`."""
    grid: dict[str, list] = {}
    for axis in axes:
        name, _, text = axis.partition("=")
        message = f"--grid: cannot read '{axis}'. Write as in env.options.delay=1,2,4."
        if not name or not text:
            raise InputError(message)
        try:
            grid[name] = grid.get(name, []) + parse_choices(name, text)
        except InputError as error:
            raise InputError(message) from error
    return grid


def read_choices(key: str, choices: Any) -> list[Any]:
    """Return a setting's choices as a list, with unquoted numbers and booleans read as such."""
    if not isinstance(choices, list | tuple):
        choices = [choices]
    if key in _TEXT_SETTINGS:
        return list(choices)
    return [read_unquoted(choice) for choice in choices]


def _read_dimension(key: str, value: Any) -> Range | list[str]:
    if isinstance(value, list | tuple) and value:
        texts = [json.dumps(choice, ensure_ascii=False) for choice in read_choices(key, value)]
        return list(dict.fromkeys(texts))
    span = _parse_range(str(value))
    if span is None:
        raise InputError(
            f"{key}: should be a list of choices, LOW..HIGH or log:LOW..HIGH, not {value!r}."
        )
    floor = 0 if span.log else -math.inf
    if not floor < span.low < span.high < math.inf:
        raise InputError(
            f"{key}: LOW must be below HIGH, and above 0 in a log range, but the range is {value}."
        )
    return span


def _parse_range(text: str) -> Range | None:
    match = _RANGE.fullmatch(text)
    if match is None:
        return None
    log, low, high = match.groups()
    try:
        return Range(_parse_number(low), _parse_number(high), bool(log))
    except ValueError:
        return None


def _parse_number(text: str) -> float:
    """Keep a whole number as an int, so that a range between two is searched over integers."""
    return int(text) if text.lstrip("+-").isdigit() else float(text)
