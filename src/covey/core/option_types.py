"""Comparing the options that a user typed with the types of a function's parameters."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from covey.core.errors import InputError

_WORDS: dict[Any, str] = {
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
    """Refuse an option that is of another kind than its parameter, such as text for a number.

    Args:
        by_defaults: Take a parameter that has no annotation to be of its default's type.
        exactly: Also refuse what Python often lets pass, such as a fraction for a whole number.
    """
    parameters = _parameters(function)
    for name, value in options.items():
        if name not in parameters:
            continue
        kinds = _kinds(parameters[name], by_defaults)
        if kinds and not any(_fits(value, kind, exactly) for kind in kinds):
            wanted = " or ".join(dict.fromkeys(_WORDS[kind] for kind in kinds))
            raise InputError(f"{setting}.{name}: should be {wanted}, not {value!r:.200}.")


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function, eval_str=True).parameters
    except (NameError, AttributeError, SyntaxError, TypeError):  # As under `if TYPE_CHECKING`.
        return inspect.signature(function).parameters


def _kinds(parameter: inspect.Parameter, by_defaults: bool) -> list[Any]:
    """Return the plain types that a parameter takes, or none if they cannot be known."""
    annotation = parameter.annotation
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [get_origin(member) or member for member in members]
    if all(kind in tuple(_WORDS) for kind in kinds):
        return [*kinds, NoneType] if parameter.default is None else kinds
    if by_defaults and annotation is parameter.empty and parameter.default is not None:
        return [kind for kind in _WORDS if type(parameter.default) is kind]
    return []


def _fits(value: Any, kind: type, exactly: bool) -> bool:
    if type(value) not in (*_WORDS, dict):  # It is an object from Python, such as an array.
        return True
    if kind in (list, tuple):
        return isinstance(value, list | tuple) or not (exactly or isinstance(value, str))
    if exactly:
        return type(value) is kind or (kind is float and type(value) is int)
    if kind is NoneType:
        return value is None
    if kind is str:
        return True
    return isinstance(value, Real) or value is None
