"""The base of every config, and the kinds of value that configs share."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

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


_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBERS: dict[str, Callable[[str], Any]] = {
    r"[-+]?\d[\d_]{0,99}": int,
    r"[-+]?0x[\da-f]{1,99}": lambda text: int(text, 16),
    r"[-+]?(\d[\d_]*(\.[\d_]*)?|\.\d+)(e[-+]?\d+)?": float,
    r"[-+]?\.(inf|nan)": lambda text: float(text.replace(".", "")),
}


class Plain(str):
    """A value that was typed without quotes. The type of its setting decides whether it is text."""


def resolve(value: Any) -> Any:
    """With each `Plain` read as the number or truth that it spells, if any. 010 is ten."""
    if type(value) is dict:
        return {resolve(key): resolve(part) for key, part in value.items()}
    if not isinstance(value, Plain):
        return list(map(resolve, value)) if type(value) is list else value
    for pattern, read in _NUMBERS.items():
        if re.fullmatch(pattern, value, re.I | re.A):
            return read(value.replace("_", ""))
    return _TRUTHS.get(value.lower(), str(value))


def _takes_text(kind: Any) -> bool:
    """Groups do too, as they read their own settings."""
    if isinstance(kind, type) and not get_args(kind):
        return issubclass(kind, str | os.PathLike | Settings)
    parts = () if get_origin(kind) is dict else get_args(kind)
    return isinstance(kind, str) or any(map(_takes_text, parts))


class Settings(BaseModel):
    """Frozen, typed settings that reject unknown names. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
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
        if not isinstance(given := overlay(groups, given), dict):
            return given
        text = {name for name, field in cls.model_fields.items() if _takes_text(field.annotation)}
        return {name: x if name in text else resolve(x) for name, x in given.items()}

    def idle(self) -> dict[str, str]:
        """The settings that have no effect beside the others, and what each would need.

        Names are dotted, from this group down, and may be patterns such as `mixer.*`.
        """
        groups = {name: group for name, group in self if isinstance(group, Settings)}
        return {f"{name}.{k}": x for name in groups for k, x in groups[name].idle().items()}


def unless(applies: Any, need: str, names: str) -> dict[str, str]:
    """For `Settings.idle`: the `names`, apart by spaces, with their `need` if it is unmet."""
    return {} if applies else dict.fromkeys(names.split(), need)


def overlay(base: Any, changes: Any) -> Any:
    """Nested dictionaries, merged."""
    if not isinstance(base, dict):
        return changes
    if not isinstance(changes, dict):
        return base if changes is None else changes  # A heading with nothing under it.
    return base | {key: overlay(base.get(key), value) for key, value in changes.items()}


def flatten(tree: Any, prefix: str = "") -> JsonDict:
    """Nested dictionaries as one, with dotted names."""
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {k: x for key, part in tree.items() for k, x in flatten(part, f"{prefix}{key}.").items()}


def dotted(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting's dotted name and value."""
    for name, value in settings:
        if isinstance(value, Settings):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def with_values(settings: Any, values: JsonDict) -> Any:
    """A copy with other values, unchecked, for those of these dotted names that it has."""
    for name, value in values.items():
        outer, _, inner = name.partition(".")
        if getattr(settings, outer, None) is not None:
            value = with_values(getattr(settings, outer), {inner: value}) if inner else value
            settings = settings.model_copy(update={outer: value})
    return settings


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
            raise ValueError(f"should be {', '.join(names)}{' or ' * bool(names)}py:MODULE:FACTORY")
        return value

    return AfterValidator(check)


Number = BeforeValidator(_number)
Word = BeforeValidator(_word)
"""A choice among names, in any letter case. YAML's null reads as 'none'."""
Folder = BeforeValidator(_path)
"""Text, a `Path` or a `Run`."""
FolderOrNone = BeforeValidator(lambda x: _path(x) if x and str(x).lower() != "false" else None)
Listed = BeforeValidator(_listed)
"""A list, or its only item."""

Count = Annotated[int, Field(ge=1, lt=2**31), Number]
CountOrZero = Annotated[int, Field(ge=0, lt=2**31), Number]
Repeats = Annotated[int, Field(ge=1, le=100), Number]
"""How often a part is written out in a program, which takes time to trace."""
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
        example = f", as in env.id={problem['input']}" if name == "env" else ""
        reason = f"should be a group of settings{example} (see `covey config PRESET`)"
    if problem["type"] == "tuple_type":
        reason = "should be a list in brackets, as in [64,64]"
    if problem["type"] == "missing":
        return f"{name}: this setting has no default. Give it, as in {name}=VALUE."
    return f"{name}: {reason}, not {problem['input']!r:.200}."
