"""Formats scores with only as many digits as are meaningful."""

import math

_SIGNIFICANT_DIGITS = 4


def format_number(value: float) -> str:
    """Format a number to four significant digits, with no exponent. Whole digits are all kept."""
    if not math.isfinite(value):
        return str(value)
    text = format_fixed(value, decimals(value, _SIGNIFICANT_DIGITS))
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_plus_minus(value: float, margin: float | None) -> str:
    """Format a mean ± the half-width of its interval, rounded to two digits of the half-width."""
    if margin is None:
        return format_number(value)
    if margin == 0 or not math.isfinite(value + margin):
        return f"{format_number(value)} ± {format_number(margin)}"
    max_places = decimals(max(abs(value), margin), _SIGNIFICANT_DIGITS + 1)
    places = min(decimals(margin, 2), max_places)
    return f"{format_fixed(value, places)} ± {format_fixed(margin, places)}"


def decimals(value: float, digits: int) -> int:
    """Return the number of decimal places that shows `digits` significant digits of `value`."""
    return max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))


def format_fixed(value: float, places: int) -> str:
    """Format a number with `places` decimal places, and never as a negative zero."""
    return f"{value:z.{places}f}"
