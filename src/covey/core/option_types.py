"""Checks the options that a user typed against the types of a function's parameters."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from covey.core.errors import InputError

_TYPE_NAMES: dict[Any, str] = {
    bool: "true or false (bool)",
    int: "a whole number (int)",
    float: "a number (float)",
    str: "text (str)",
    list: "a list in brackets",
    tuple: "a list in brackets",
    NoneType: "null",
}


def check_option_types(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    setting: str,
    *,
    by_defaults: bool = False,
    exactly: bool = False,
) -> None:
    """Raise an error if an option's type does not suit its parameter, such as text for a number.

    Args:
        setting: The dotted name under which the options lie, for the message.
        by_defaults: Whether a parameter with no annotation has the type of its default.
        exactly: Whether to refuse what Python often accepts too, such as a float for an int.
    """
    parameters = _parameters(function)
    for name, value in options.items():
        if name not in parameters:
            continue
        types = _accepted_types(parameters[name], by_defaults)
        if types and not any(_fits(value, accepted, exactly) for accepted in types):
            expected = " or ".join(dict.fromkeys(_TYPE_NAMES[accepted] for accepted in types))
            raise InputError(f"{setting}.{name}: should be {expected}, not {value!r:.200}.")


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function, eval_str=True).parameters
    except (NameError, AttributeError, SyntaxError, TypeError):
        # An annotation cannot be evaluated, perhaps because its import is under TYPE_CHECKING.
        return inspect.signature(function).parameters


def _accepted_types(parameter: inspect.Parameter, by_defaults: bool) -> list[Any]:
    """Return the built-in types that a parameter takes, or an empty list if they are unknown."""
    annotation = parameter.annotation
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else [annotation]
    types = [get_origin(member) or member for member in members]
    known_types = list(_TYPE_NAMES)  # An annotation need not be hashable.
    if all(member in known_types for member in types):
        return [*types, NoneType] if parameter.default is None else types
    has_default = parameter.default is not None and type(parameter.default) in known_types
    if by_defaults and annotation is parameter.empty and has_default:
        return [type(parameter.default)]
    return []


def _fits(value: Any, expected: type, exactly: bool) -> bool:
    if type(value) not in (*_TYPE_NAMES, dict):  # The value came from Python, as an array does.
        return True
    if expected in (list, tuple):
        if exactly:
            return isinstance(value, list | tuple)
        return not isinstance(value, str)
    if exactly:
        return type(value) is expected or (expected is float and type(value) is int)
    if expected is NoneType:
        return value is None
    if expected is str:
        return True
    return isinstance(value, Real) or value is None
