"""The base of every config, and the kinds of value that configs share."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from covey.core.errors import InputError

JsonDict = dict[str, Any]


class Settings(BaseModel):
    """Frozen, typed settings that reject unknown names. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _over_the_defaults(cls, given: Any) -> Any:
        """Changing one setting of a group keeps the rest as this class's default group has them."""
        groups = {
            name: field.default.model_dump(exclude_unset=True)
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings) and field.default.model_fields_set
        }
        return overlay(groups, given)


def overlay(base: Any, changes: Any) -> Any:
    """Nested dictionaries, merged."""
    if not isinstance(base, dict):
        return changes
    if not isinstance(changes, dict):
        return base if changes is None else changes  # A heading with nothing under it.
    return base | {key: overlay(base.get(key), value) for key, value in changes.items()}


def dotted(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting's dotted name and value."""
    for name, value in settings:
        if isinstance(value, Settings):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def differences(old: Settings, new: Settings) -> Iterator[tuple[str, Any, Any]]:
    """The dotted name of each of `new`'s settings that `old` has otherwise, and both values."""
    before = dict(dotted(old))
    return ((name, before.get(name), x) for name, x in dotted(new) if before.get(name) != x)


def _number(value: Any) -> Any:
    """Refuse true and false, and read text such as '2e6' as the number that it spells."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _word(value: Any) -> Any:
    if value is None:
        return "none"
    if isinstance(value, str) and value.lower().startswith("py:"):
        return "py:" + value[3:]
    return value.lower() if isinstance(value, str) else value


def _path(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)


def _listed(value: Any) -> Any:
    several = isinstance(value, Iterable) and not isinstance(value, str | dict | BaseModel)
    return value if several else [] if value is None else [value]


def built_in_or_factory(*names: str) -> AfterValidator:
    """Accept one of `names`, or a reference to the user's own code."""

    def check(value: str) -> str:
        if value not in names and not value.startswith("py:"):
            raise ValueError(f"should be {', '.join(names)} or py:MODULE:FACTORY")
        return value

    return AfterValidator(check)


Number = BeforeValidator(_number)
Word = BeforeValidator(_word)
"""A choice among names, in any letter case. YAML's null reads as 'none'."""
Folder = BeforeValidator(_path)
"""Text, a `Path` or a `Run`."""
FolderOrNone = BeforeValidator(lambda value: _path(value) if value else None)
Listed = BeforeValidator(_listed)
"""A list, or its only item."""

Count = Annotated[int, Field(ge=1, lt=2**31), Number]
CountOrZero = Annotated[int, Field(ge=0, lt=2**31), Number]
Positive = Annotated[float, Field(gt=0), Number]
NonNegative = Annotated[float, Field(ge=0), Number]
Fraction = Annotated[float, Field(ge=0, le=1), Number]


def explain(error: ValidationError, *, prefix: str = "") -> str:
    """The first thing wrong, as one line that begins with the setting's dotted name."""
    problem = error.errors()[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return str(cause)
    name = prefix + ".".join(str(part) for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "model_type":
        reason = "should be a group of settings (see `covey config PRESET`)"
    if problem["type"] == "missing":
        return f"{name}: this setting has no default. Give it, as in {name}=VALUE."
    return f"{name}: {reason}, not {problem['input']!r}."
