"""Validating a task's name and `env.options`, with errors that name the setting."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from covey.core.errors import InputError, suggest
from covey.core.option_types import check_option_types
from covey.core.settings import Number, Settings, explain_validation_error, flatten

MAX_SIZE = 1000
"""The limit on agents, objects and cells along a side. Arrays often grow with their square."""
MAX_EPISODE_STEPS = 1_000_000
"""The limit on the steps in an episode. An evaluation keeps a row of data for each step."""
Size = Annotated[int, Field(ge=1, le=MAX_SIZE), Number]
Radius = Annotated[int, Field(ge=1, le=100), Number]
"""A size with a smaller maximum than `Size`, because it is multiplied by several other sizes."""
Steps = Annotated[int, Field(ge=1, le=MAX_EPISODE_STEPS), Number]

_LIMIT_BY_NAME_PATTERN = {
    r"(max|num)_(\w+_)?steps.*|episode_length": MAX_EPISODE_STEPS,
    r"lidar_num_beams": 10_000,
    r"(num|n)_.*|(.*[_.])?(size|width|height|rows|columns)": MAX_SIZE,
}
"""The upper limits on the arguments of other libraries' tasks, by patterns of their names."""


class Options(Settings):
    """The options of a task. All are declared here, as suites often ignore a misspelt name."""

    @classmethod
    def parse(cls, options: Mapping[str, Any], *, without: Collection[str] = ()) -> Self:
        """Validate `options`. The fields named in `without` do not apply to this task."""
        known = [name for name in cls.model_fields if name not in without]
        for name in options:
            if name not in known:
                raise InputError(
                    f"env.options.{name} is not an option of this task. {suggest(str(name), known)}"
                )
        plain = {name: value for name, value in options.items() if not is_traced(value)}
        try:
            parsed = cls.model_validate(plain)
        except ValidationError as error:
            raise InputError(explain_validation_error(error, prefix="env.options.")) from error

        traced = {name: value for name, value in options.items() if name not in plain}
        for name, value in traced.items():
            if value.ndim:
                traced[name] = tuple(value)
            elif isinstance(getattr(parsed, name), tuple):  # One value stands for every seat's.
                traced[name] = (value,) * len(getattr(parsed, name))
        return parsed.model_copy(update=traced)


def is_traced(value: Any) -> bool:
    """Return whether an option is a JAX array, which stands for the values that it varies over.

    Such an option cannot be validated, so `planning/variation.py` has validated those values.
    """
    return hasattr(value, "aval")


def match(word: str, known: Collection[str], setting: str) -> str:
    """Return the known name that equals `word` in any letter case, or raise an error."""
    for name in known:
        if name.lower() == word.lower():
            return name
    raise InputError(f"{setting}: there is no '{word}'. {suggest(word, known)}")


def match_task(word: str, supported: Collection[str], registered: Collection[str]) -> str:
    """Match a task's name, for a suite that has more `registered` tasks than covey supports."""
    if word.lower() in {name.lower() for name in registered if name not in supported}:
        raise InputError(
            f"env.id: covey has no adapter for '{word}'. Choose from: {', '.join(supported)}."
        )
    return match(word, supported, "env.id")


def check_arguments(factory: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Raise an error if an option for a library's class has the wrong type, or is too large."""
    check_option_types(factory, options, "env.options", by_defaults=True)
    for name, value in flatten(dict(options)).items():
        limit = _upper_limit(name)
        if limit is None:
            continue
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, int | float) and item > limit for item in items):
            raise InputError(f"env.options.{name}: should be at most {limit}, not {value}.")


def _upper_limit(name: str) -> int | None:
    for pattern, limit in _LIMIT_BY_NAME_PATTERN.items():
        if re.fullmatch(pattern, name):
            return limit
    return None


@contextmanager
def blame_options(
    options: Mapping[str, Any],
    *factories: Callable[..., Any],
    error_types: tuple[type[Exception], ...] = (AssertionError, TypeError, ValueError),
) -> Iterator[None]:
    """Turn an error in building a task into an `InputError` that names the user's options.

    Args:
        factories: The functions or classes that take the options. An option whose type differs
            from what one of them declares is named by itself.
        error_types: The errors that the options may have caused. Others are raised unchanged.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for factory in factories:
            check_exact_types(factory, options)
        if not options or not isinstance(error, error_types):
            raise
        settings = ", ".join(f"env.options.{name}={value}" for name, value in options.items())
        raise InputError(f"The task cannot be built with {settings}. {error}") from error


def check_exact_types(factory: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Raise an error if an option's type differs from its annotation or from its default's type.

    A factory may accept such an option, so this is reported only after a task has failed.
    """
    check_option_types(factory, options, "env.options", by_defaults=True, exactly=True)
