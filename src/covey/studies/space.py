"""A sweep's search space: for each setting, a list of choices or a range."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from covey.core.errors import InputError
from covey.training.loading import parse_overrides, read_yaml

_RANGE = re.compile(r"(log:)?\s*([-+]?[\d.][\d.e+-]*?)\s*\.\.\s*([-+]?[\d.][\d.e+-]*)", re.I)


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
    tree = read_yaml(Path(more)) if isinstance(more, str | Path) else dict(more or {})
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda value: not isinstance(value, dict))
    given = {jax.tree_util.keystr(path, simple=True, separator="."): v for path, v in leaves}
    fixed = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, _, text = override.lstrip("+").partition("=")
        given.pop(key, None)
        if _RANGE.fullmatch(text):
            given[key] = text
        elif "," in text and len(choices := _listed(key, text)) > 1:
            given[key] = choices
        else:
            fixed.append(override)
    if not given:
        raise InputError(
            "Give something to search, as in algo.lr=log:1e-4..1e-2 or algo.gamma=.9,.99."
        )
    return fixed, {key: _dimension(key, value) for key, value in given.items()}


def _listed(key: str, text: str) -> list[Any]:
    value: Any = parse_overrides([f"{key}=[{text}]"])
    for part in key.split("."):
        value = value[part]
    return value


def _dimension(key: str, value: Any) -> Range | list[str]:
    if isinstance(value, list | tuple) and value:
        return list(dict.fromkeys(map(json.dumps, value)))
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
