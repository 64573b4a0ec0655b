"""Options that change from one episode to the next: `env.randomise` and `env.curriculum`.

An episode gets its values when it begins, and keeps them. `varied_task.py` passes them to a JAX
environment, and `python/worker.py` to a Python one. This module needs no JAX.
"""

import inspect
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self, get_args

from covey.core.errors import InputError


class VariedOption(NamedTuple):
    """One of the environment's options, and the values that it takes.

    Attributes:
        values: The choices, or the two ends. Ends that are both `int` give only whole numbers.
    """

    name: str
    kind: Literal["range", "choices", "curriculum"]
    values: tuple[Any, ...]

    @property
    def setting(self) -> str:
        section = "curriculum" if self.kind == "curriculum" else "randomise"
        return f"env.{section}.{self.name}"

    @property
    def is_whole(self) -> bool:
        return all(type(value) is int for value in self.values)

    def at(self, progress: Any) -> Any:
        """Return a curriculum's value, where `progress` goes from 0 to 1 over training."""
        start, end = self.values
        value = (1 - progress) * start + progress * end
        return round(value) if self.is_whole else value

    def with_type(self, declared: type | None) -> Self:
        """Give the values the type that the option declares, so 0 to 1 can mean every fraction."""
        if declared is None or not all(type(value) in (int, float) for value in self.values):
            return self
        for value in self.values:
            if declared(value) != value:
                raise InputError(f"{self.setting}: should be a whole number (int), not {value}.")
        return self._replace(values=tuple(map(declared, self.values)))


class Variation(NamedTuple):
    """How a task varies.

    Attributes:
        in_evaluation: The setting `env.evaluate_randomised`.
        plain_horizon: The time limit of the task that `env.options` describes.
    """

    options: tuple[VariedOption, ...]
    in_evaluation: bool
    plain_horizon: int

    def for_evaluation(self) -> Self | None:
        """Return what still varies in an evaluation, if anything. A curriculum never does."""
        randomised = tuple(option for option in self.options if option.kind != "curriculum")
        return self._replace(options=randomised) if self.in_evaluation and randomised else None


def training_progress(rollouts: Any, total: Any) -> Any:
    """Return 0 for a run's first rollout, and 1 for its last and for any after that."""
    return (rollouts / (total - 1 + (total == 1))).clip(max=1)


def declared_type(name: str, sources: Iterable[Any]) -> type | None:
    """Return `int` or `float` if the first source that knows an option declares it to be one.

    A source is a factory that has a parameter of this name, or an object that has it as an argument
    of its class or as an attribute. A default such as 0 does not show that fractions are wrong.
    """
    for source in sources:
        is_factory = inspect.isclass(source) or inspect.isroutine(source)
        try:
            parameter = inspect.signature(source if is_factory else type(source)).parameters[name]
        except (KeyError, ValueError):
            if _holds_float(getattr(source, name, None)):
                return float
            continue
        if _holds_float(parameter.default) or _allows_float(parameter.annotation):
            return float
        if parameter.annotation in (int, "int"):
            return int
        if _holds_float(getattr(source, name, None)):
            return float
    return None


def _holds_float(value: Any) -> bool:
    """Return whether a value is a float, or has one for each seat."""
    return isinstance(value[0] if isinstance(value, tuple) and value else value, float)


def _allows_float(annotation: Any) -> bool:
    """Return whether an annotation has `float` in it, as `float | None` has."""
    if isinstance(annotation, str):
        return "float" in re.findall(r"\w+", annotation)
    return annotation is float or any(map(_allows_float, get_args(annotation)))
