"""What runs' tasks and methods are called: by the settings that tell them apart."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from covey.config.experiment import Experiment
from covey.config.registry import ALGORITHMS
from covey.core.settings import dotted, flatten

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = (
    *("seed", "shards", "log.", "env.host.workers", "env.host.timeout", "env.format"),
    *(f"eval.{name}" for name in ("points", "episodes", "share", "metric", "mode", "against")),
    *("algo.pool.network", "algo.self_play_entropy"),
)
# These change how a method sees its task, and not the task.
_VIEWS = ("env.entities", "env.host.", "env.sides", "env.turns")
_LONGEST_LABEL = 56
CUT = "… "
_SPELLINGS = "TransfQMix Sable Spread Lever CEE SyncSight Kuhn SMAX MPE Overcooked Hanabi"
_TITLES = {x: x.upper() for x in ALGORITHMS} | {x.lower(): x for x in _SPELLINGS.split()}


def as_text(experiment: Experiment, without: tuple[str, ...] = _INCIDENTAL) -> dict[str, str]:
    """Settings by dotted name. By default, only those that make a run what it is."""
    found = {k: v for k, v in dotted(experiment) if not k.startswith(without)}
    found |= {f"env.options.{k}": v for k, v in sorted(found.pop("env.options").items())}
    for name, group in found.pop("groups").items():
        found |= flatten(group.model_dump(), f"groups.{name}.")
    return {name: _text(value) for name, value in found.items()}


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    names = dict.fromkeys(name for one in settings for name in one)
    return [name for name in names if len({one.get(name) for one in settings}) > 1]


def sets_the_task(setting: str) -> bool:
    return setting.startswith("env.") and not setting.startswith(_VIEWS)


def task_labels(experiments: Sequence[Experiment]) -> list[str]:
    return label_tasks([as_text(experiment) for experiment in experiments])


def label_tasks(runs: Sequence[Mapping[str, str]]) -> list[str]:
    """A task is an environment with its settings."""
    envs = [{k: x for k, x in settings.items() if sets_the_task(k)} for settings in runs]
    spelling = {env["env.id"].lower(): env["env.id"] for env in envs}
    ids = [spelling[env.pop("env.id").lower()] for env in envs]
    return qualify(ids, envs, ids)


def label_methods(
    runs: Sequence[Mapping[str, str]], tasks: list[str], names: list[str]
) -> list[str]:
    """A method is its name, or else its algorithm, with the settings in which its runs differ on
    some one task. So presets that are tuned for each task are still one method."""
    algos = [{k: x for k, x in settings.items() if not sets_the_task(k)} for settings in runs]
    names = [name or algo["algo.name"] for name, algo in zip(names, algos, strict=True)]
    return qualify(names, algos, tasks)


def qualified(name: str, settings: Mapping[str, Any]) -> str:
    parts = (f"{key}={_text(value)}" for key, value in settings.items())
    short = (part.removeprefix("algo.").removeprefix("env.options.") for part in parts)
    text = printable(" ".join([name, *short]))
    if len(text) <= max(_LONGEST_LABEL, len(name)):
        return text
    return f"{text[: _LONGEST_LABEL - 10]}{CUT}{zlib.crc32(text.encode()):08x}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def for_paper(labels: Sequence[str]) -> dict[str, list[str]]:
    """Each label as a title, followed by its settings: "smax:3m see=2" is SMAX 3m, see = 2."""
    found = {label: _title(label) for label in labels}
    distinct = len({tuple(lines) for lines in found.values()}) == len(found)
    return found if distinct else {label: [label] for label in labels}


def _title(label: str) -> list[str]:
    name, *settings = re.split(r" (?=[\w.]+=)", label)
    if found := re.fullmatch(r"(\w+):(?:[\w.]+[:/])*([\w.-]+)(: .*)?", name):
        suite, own, side = found.groups("")
        name = f"{_TITLES.get(suite.lower(), '')} {own.replace('_', ' ')}{side}".strip()
    return [_TITLES.get(name, name), *(x.replace("=", " = ", 1) for x in settings)]


def qualify(names: list[str], settings: list[dict[str, str]], scopes: list[str]) -> list[str]:
    """Each name, followed by the settings that tell apart its bearers within any one scope."""
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for name, own, scope in zip(names, settings, scopes, strict=True):
        groups.setdefault((name, scope), []).append(own)
    telling = {(name, key) for (name, _), group in groups.items() for key in differing(group)}
    return [
        qualified(name, {key: value for key, value in own.items() if (name, key) in telling})
        for name, own in zip(names, settings, strict=True)
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
