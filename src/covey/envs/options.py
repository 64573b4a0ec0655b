"""Reading the task's name and `env.options`, with errors that name the setting."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from covey.core.errors import InputError, suggest
from covey.core.option_types import check_option_types
from covey.core.settings import Number, Settings, explain, flatten

LARGEST = 1000
"""The most agents or objects, or cells along a side. Arrays often grow with the square of these."""
LONGEST = 1_000_000
"""The most steps in an episode. An evaluation keeps a row for each."""
Size = Annotated[int, Field(ge=1, le=LARGEST), Number]
Radius = Annotated[int, Field(ge=1, le=100), Number]
"""A size that is multiplied by several others."""
Steps = Annotated[int, Field(ge=1, le=LONGEST), Number]

_LIMITS = {
    r"(max|num)_(\w+_)?steps.*|episode_length": LONGEST,
    r"lidar_num_beams": 10_000,
    r"(num|n)_.*|(.*[_.])?(size|width|height|rows|columns)": LARGEST,
}
"""For the arguments of other libraries' tasks, by patterns of their names."""


class Options(Settings):
    """The options of a task. Every one is declared, as suites often swallow unknown names."""

    @classmethod
    def parse(cls, given: Mapping[str, Any], *, without: Collection[str] = ()) -> Self:
        """Validate `given`. The fields named in `without` do not apply to this task."""
        known = [name for name in cls.model_fields if name not in without]
        for name in given:
            if name not in known:
                raise InputError(
                    f"env.options.{name} is not an option of this task. {suggest(str(name), known)}"
                )
        try:
            return cls.model_validate(dict(given))
        except ValidationError as error:
            raise InputError(explain(error, prefix="env.options.")) from error


def match(word: str, known: Collection[str], setting: str) -> str:
    """The known name that equals `word` in any letter case."""
    for name in known:
        if name.lower() == word.lower():
            return name
    raise InputError(f"{setting}: there is no '{word}'. {suggest(word, known)}")


def match_task(word: str, supported: Collection[str], registered: Collection[str]) -> str:
    """Like `match`, for a suite that has `registered` more tasks than covey supports."""
    if word.lower() in {name.lower() for name in registered if name not in supported}:
        raise InputError(
            f"env.id: covey has no adapter for '{word}'. Choose from: {', '.join(supported)}."
        )
    return match(word, supported, "env.id")


def check_arguments(maker: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """Refuse options of the wrong type, and sizes that are too large, for a suite's own class."""
    check_option_types(maker, given, "env.options", by_defaults=True)
    for name, value in flatten(dict(given)).items():
        limit = next((x for pattern, x in _LIMITS.items() if re.fullmatch(pattern, name)), None)
        for number in value if isinstance(value, list | tuple) else [value]:
            if limit and isinstance(number, int | float) and number > limit:
                raise InputError(f"env.options.{name}: should be at most {limit}, not {value}.")


@contextmanager
def blamed_on(
    given: Mapping[str, Any],
    *makers: Callable[..., Any],
    faults: tuple[type[Exception], ...] = (AssertionError, TypeError, ValueError),
) -> Iterator[None]:
    """Report a suite's refusal of options as the user's error. `makers` take those options."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        for maker in makers:
            check_exact_types(maker, given)
        if not given or not isinstance(error, faults):
            raise
        settings = ", ".join(f"env.options.{name}={value}" for name, value in given.items())
        raise InputError(f"The task cannot be built with {settings}. {error}") from error


def check_exact_types(maker: Callable[..., Any], given: Mapping[str, Any]) -> None:
    """Once a task has failed, blame an option that differs from its annotation or its default."""
    check_option_types(maker, given, "env.options", by_defaults=True, exactly=True)
