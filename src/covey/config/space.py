"""What a sweep or a cross-play grid covers: for each setting, a list of choices or a range."""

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

MOST_POINTS = 10_000
"""The most combinations that a grid may have."""
_NAMING = ("init_from", "algo.pool.members", "log.project")
"""Settings whose values stay text, though they may look like numbers."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool


Space = dict[str, Range | list[str]]
"""A choice is held as JSON text, which is also a value that `key=value` accepts."""


def parse_space(
    overrides: Sequence[str], more: Mapping[str, Any] | str | Path | None
) -> tuple[list[str], Space]:
    """The overrides that are fixed, and the space that the others and `more` span."""
    tree = (
        read_yaml(Path(os.path.expanduser(more)))
        if isinstance(more, str | Path)
        else dict(more or {})
    )
    given = dict(sorted(flatten(tree).items()))  # It numbers a grid's trials.
    fixed = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, _, text = override.lstrip("+").partition("=")
        given.pop(key, None)
        if _RANGE.fullmatch(text):
            given[key] = text
        elif "," in text and len(choices := parse_choices(key, text)) > 1:
            given[key] = choices
        else:
            fixed.append(override)
    if not given:
        raise InputError(
            "Give something to search, as in algo.lr=log:1e-4..1e-2 or algo.gamma=.9,.99 "
            "(with no brackets)."
        )
    return fixed, {key: _dimension(key, value) for key, value in given.items()}


def count_points(space: Space) -> float:
    return math.prod(math.inf if isinstance(x, Range) else len(x) for x in space.values())


def grid_points(
    axes: Mapping[str, Sequence[Any]], option: str = "--grid", limit: int = MOST_POINTS
) -> list[dict[str, Any]]:
    """Return every combination of the settings' choices. Too many are refused, naming `option`."""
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
    """The values in `A,B,C`, each read as an override's is."""
    try:
        return read_choices(key, parse(f"[{text}]"))
    except ValueError as error:
        raise InputError(f"{key}: cannot read '{text}'. Check brackets and quotes.") from error


def parse_grid(axes: list[str]) -> dict[str, list]:
    """The values of `--grid KEY=A,B,...`."""
    grid: dict[str, list] = {}
    for axis in axes:
        name, _, values = axis.partition("=")
        try:
            grid[name] = grid.get(name, []) + parse_choices(name, values)
        except InputError:
            values = ""
        if not name or not values:
            raise InputError(f"--grid: cannot read '{axis}'. Write as in env.options.delay=1,2,4.")
    return grid


def read_choices(key: str, choices: Any) -> list[Any]:
    choices = choices if isinstance(choices, list | tuple) else [choices]
    return list(choices) if key in _NAMING else [read_unquoted(choice) for choice in choices]


def _dimension(key: str, value: Any) -> Range | list[str]:
    if isinstance(value, list | tuple) and value:
        return list(
            dict.fromkeys(json.dumps(x, ensure_ascii=False) for x in read_choices(key, value))
        )
    try:
        log, *ends = _RANGE.fullmatch(str(value)).groups()  # type: ignore[union-attr]
        low, high = (int(end) if end.lstrip("+-").isdigit() else float(end) for end in ends)
    except (AttributeError, ValueError):
        raise InputError(
            f"{key}: should be a list of choices, LOW..HIGH or log:LOW..HIGH, not {value!r}."
        ) from None
    if not (0 if log else -math.inf) < low < high < math.inf:
        raise InputError(f"{key}: a range should rise, and a log range begin above 0: not {value}.")
    return Range(low, high, bool(log))
