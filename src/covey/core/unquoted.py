"""The rules by which a value that was typed without quotes becomes a number, a boolean or None.

YAML's own rules surprise people: they read `1e-3` as text and `010` as eight. They also cannot know
that `1.10` is text when it is the name of a folder. So covey keeps an unquoted value as `Unquoted`
text until the type of its setting is known.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

NULL = re.compile("(~|null|Null|NULL|)$")
"""The spellings of None, among which is the empty text."""

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER_READERS: dict[str, Callable[[str], Any]] = {
    r"[-+]?\d[\d_]{0,99}": int,
    r"[-+]?0x[\da-f]{1,99}": lambda text: int(text, 16),
    r"[-+]?(\d[\d_]*(\.[\d_]*)?|\.\d+)(e[-+]?\d+)?": float,
    r"[-+]?\.(inf|nan)": lambda text: float(text.replace(".", "")),
}


class Unquoted(str):
    """A value that was typed without quotes. The type of its setting decides whether it is text."""


def read_unquoted(value: Any) -> Any:
    """Replace each `Unquoted` text in `value` by the number or boolean that it spells, if any."""
    if type(value) is dict:
        return {read_unquoted(key): read_unquoted(part) for key, part in value.items()}
    if type(value) is list:
        return [read_unquoted(part) for part in value]
    if not isinstance(value, Unquoted):
        return value
    for pattern, read_number in _NUMBER_READERS.items():
        if re.fullmatch(pattern, value, re.IGNORECASE | re.ASCII):
            return read_number(value.replace("_", ""))
    return _BOOLEANS.get(value.lower(), str(value))


def read_numeric_setting(value: Any) -> Any:
    """Read a numeric setting: accept quoted text such as "2e6", and refuse true and false."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        with suppress(ValueError):  # Pydantic then reports that the text is not a number.
            return float(value)
    return value
