"""Scores as text, with as many digits as mean something."""

import math

_DIGITS = 4


def plain(value: float) -> str:
    """Write a number to four significant digits, or whole if it is larger, with no exponent."""
    if not math.isfinite(value):
        return str(value)
    text = fixed(value, decimals(value, _DIGITS))
    return text.rstrip("0").rstrip(".") if "." in text else text


def plus_minus(value: float, margin: float | None) -> str:
    """Write a mean and the half-width of its interval, rounded to two digits of the half-width."""
    if margin is None:
        return plain(value)
    if margin == 0 or not math.isfinite(value + margin):
        return f"{plain(value)} ± {plain(margin)}"
    finest = decimals(max(abs(value), margin), _DIGITS + 1)
    places = min(decimals(margin, 2), finest)
    return f"{fixed(value, places)} ± {fixed(margin, places)}"


def decimals(value: float, digits: int) -> int:
    """Return the number of decimal places that shows so many significant digits of `value`."""
    return max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))


def fixed(value: float, places: int) -> str:
    return f"{value:z.{places}f}"
