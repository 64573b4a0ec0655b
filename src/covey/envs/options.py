"""Reading the task's name and `env.options`, with errors that name the setting."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import ValidationError

from covey.core.errors import InputError, suggest
from covey.core.settings import Settings, explain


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


@contextmanager
def blamed_on(given: Mapping[str, Any]) -> Iterator[None]:
    """Report a suite's refusal of a combination of options as the user's error."""
    try:
        yield
    except (AssertionError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or not given:
            raise
        settings = ", ".join(f"env.options.{name}={value}" for name, value in given.items())
        raise InputError(f"The task cannot be built with {settings}. {error}") from error
