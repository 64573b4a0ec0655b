"""Which setting has made a run large: the one that is furthest above its default."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import Any

from covey.config.experiment import Experiment
from covey.config.registry import ALGORITHMS
from covey.config.sides import algo_of
from covey.core.settings import Settings, flatten
from covey.core.spec import DEFAULT_HORIZON
from covey.learning.config import LearnerConfig
from covey.rollouts.config import EvalConfig

USERS_OWN = "own"
"""The pattern for settings that only the user's own algorithm has, which may size anything."""

_NOTABLE = 4
"""A setting is blamed only if it is more than this many times its default."""
_USUAL_WIDTH = 64
"""What a list of layers is compared with, if by default it is empty."""
_BUILT_IN = {name for _, config in ALGORITHMS.values() for name in config.model_fields}


def most_enlarged(experiment: Experiment, patterns: Sequence[str]) -> str | None:
    """Name the setting, of those that match a pattern, that has been raised the most, if any."""
    ratios = {}
    for group, algo in algorithms(experiment).items():
        for name, size, default in sizes(algo):
            kind = f"algo.{name}" if name.partition(".")[0] in _BUILT_IN else USERS_OWN
            is_inherited = not group or name not in flatten(experiment.groups[group].algo)
            prefix = "" if is_inherited else f"groups.{group}."
            ratios[kind, f"{prefix}algo.{name}"] = size / default
    ratios["eval.episodes", "eval.episodes"] = experiment.eval.episodes / EvalConfig().episodes
    ratios["env.max_steps", "env.max_steps"] = (experiment.env.max_steps or 0) / DEFAULT_HORIZON
    blamed = {
        name: ratio
        for (kind, name), ratio in ratios.items()
        if ratio > _NOTABLE and any(fnmatch(kind, pattern) for pattern in patterns)
    }
    return max(blamed, key=blamed.__getitem__, default=None)


def algorithms(experiment: Experiment) -> dict[str, LearnerConfig]:
    """Return the algorithm of each group that learns. A run with one learner has it under ""."""
    if len(experiment.groups) < 2:
        return {"": experiment.algo}
    return {name: algo_of(experiment, name) for name, x in experiment.groups.items() if x.learns}


def sizes(settings: Settings, defaults: Any = None) -> Iterator[tuple[str, int, int]]:
    """Yield the dotted name, size and default size of each whole number and list of widths."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        default = getattr(defaults, name, field.default)
        if isinstance(value, Settings):
            for inner, size, usual in sizes(value, default):
                yield f"{name}.{inner}", size, usual
        elif type(value) is int:
            yield name, value, max(default, 1) if type(default) is int else 1
        elif isinstance(value, tuple) and value and all(type(x) is int for x in value):
            usual = sum(default) if isinstance(default, tuple) else 0
            yield name, sum(value), usual or _USUAL_WIDTH
