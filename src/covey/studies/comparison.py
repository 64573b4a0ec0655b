"""Sorting runs into tasks and methods, and pooling the seeds of those that match."""

import re
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic_core import to_json

from covey.core.errors import InputError, suggest
from covey.core.settings import JsonDict, dotted, flatten
from covey.runs.folder import TIMES, RunFolder
from covey.runs.run import Run

Source = Run | str | Path
Sources = Source | Mapping[str, Source] | Iterable[Source | tuple[str, Source]]
"""A run or several. One given as `(name, run)`, or under a key, has its method called that."""

# Runs that differ only in these are repeats of one experiment.
_INCIDENTAL = (
    *(
        "seed",
        "shards",
        "log.",
        "eval.points",
        "eval.episodes",
        "eval.share",
        "eval.metric",
        "eval.mode",
        "eval.against",
    ),
    *("env.host.workers", "env.host.timeout", "algo.pool.network", "algo.self_play_entropy"),
)
# These change how a method sees its task, and not the task.
_VIEWS = ("env.entities", "env.host.", "env.sides", "env.turns")
_LONGEST_LABEL = 56


class Seed(NamedTuple):
    """One seed of a run. Its `rows` are its lines of the log, with their "seconds" added.

    With opposed agents there is one for each `side`, whose scores it shows as its own.
    """

    run: Run
    number: int
    rows: list[JsonDict]
    side: str = ""

    def series(self, key: str, against: str = "step") -> Float[np.ndarray, "2 point"]:
        points = [(row[against], row[key]) for row in self.rows if {key, against} <= row.keys()]
        return np.array(points, float).reshape(-1, 2).T

    def scores(self, *, best: bool = False) -> dict[str, float]:
        """A finished seed's long evaluation of its final policy, or of its best."""
        assert self.run.result is not None
        result = self.run.result["absolute"] if best else self.run.result
        by_seed = {"return": result["returns"]} | result.get("metrics_by_seed", {})
        return self._own({name: values[self.number] for name, values in by_seed.items()})

    def as_side(self, side: str) -> "Seed":
        own = self._replace(side=side)
        return own._replace(rows=[own._own(row) for row in self.rows])

    def _own(self, values: JsonDict) -> JsonDict:
        """The side's scores also go by their bare names. The sum over opponents is dropped."""
        if not self.side:
            return values
        kept = {k: x for k, x in values.items() if not re.fullmatch("(eval/|train/)?return", k)}
        mark = re.compile(f"^(eval/|train/)?{re.escape(self.side)}/")
        return kept | {mark.sub(r"\1", k): x for k, x in values.items() if mark.match(k)}


Tasks = dict[str, dict[str, list[Seed]]]
"""Seeds, by task and then by method."""


def compare(sources: Sources, trust: bool = False) -> Tasks:
    """Open and sort runs. One that has not finished is kept apart from those that have.

    A task is an environment with its settings. A method is an algorithm, with the settings in
    which its runs differ on some one task; so presets tuned for each task are still one method.
    """
    given: Any = sources.items() if isinstance(sources, Mapping) else sources
    given = [given] if isinstance(given, Source) else given
    named = [source if isinstance(source, tuple) else ("", source) for source in given]
    if not named:
        raise InputError("Name at least one run folder.")
    runs = [Run(run, trust=trust) for _, run in named]
    tasks: Tasks = {}
    seen: dict[tuple, Run] = {}
    for (name, _), run, task, method in zip(named, runs, *_labels(runs), strict=True):
        method = _printable(method if name in (None, "") else str(name)) + (
            "" if run.result else f" ({run.status})"
        )
        identity = (task, method, *essentials(run).items(), run.experiment.seed)
        seeds = seeds_of(run)
        fresh = [seed for seed in seeds if (*identity, seed.number) not in seen]
        for repeated in [seen[*identity, x.number] for x in seeds if x not in fresh][:1]:
            warnings.warn(
                f"{run.path} repeats seeds of {repeated.path}; they count once. "
                "For more seeds, train with another seed=N.",
                stacklevel=1,
            )
        seen |= {(*identity, seed.number): run for seed in fresh}
        for side, title in _sides(run, task).items():
            own = method if name else _method_of(run, side, method)
            if pool := tasks.setdefault(title, {}).setdefault(own, []):
                _check_alike(method, pool[0].run, run)
            pool += [seed.as_side(side) for seed in fresh]
    return tasks


def _method_of(run: Run, side: str, method: str) -> str:
    """With the side's own algorithm in place of the run's."""
    usual = run.experiment.algo.name
    own = run.experiment.groups[side].algo.get("name", usual) if side else usual
    return method.replace(usual, _printable(str(own)), 1)


def _sides(run: Run, task: str) -> dict[str, str]:
    """Each side of a game is a task of its own. Gives their titles."""
    if not (experiment := run.experiment).opposed:
        return {"": task}
    versus = f" against {experiment.opponents[0]}"
    return {
        name: f"{task}: {name}" + versus * (group.team_reward == "opposed")
        for name, group in experiment.groups.items()
        if group.learns
    }


def seeds_of(run: Run) -> list[Seed]:
    times = {row["step"]: row for row in RunFolder(run.path).read_log(TIMES)}
    seeds = [Seed(run, number, []) for number in range(run.experiment.seeds)]
    for row in run.metrics():
        seeds[row["seed"]].rows.append(row | times.get(row["step"], {}))
    return [seeds[number] for number in run.live_seeds()]


def method_names(tasks: Tasks) -> list[str]:
    return list(dict.fromkeys(method for methods in tasks.values() for method in methods))


def find_metric(tasks: Tasks, metric: str) -> str:
    """The log's key for a metric. A bare name, such as "return", is that of the evaluations."""
    seeds = (seed for methods in tasks.values() for pool in methods.values() for seed in pool)
    rows = (row for seed in seeds for row in seed.rows)
    known = sorted({key for row in rows for key in row if isinstance(row[key], int | float)})
    if not known:
        raise InputError("These runs have logged nothing yet.")
    keys = {key.lower(): key for key in known}
    if key := keys.get(f"eval/{metric.lower()}") or keys.get(metric.lower()):
        return key
    if not any(key.startswith("eval/") for key in known):
        raise InputError("These runs have logged no evaluation. Train on, or plot their loss.")
    raise InputError(f"--metric: these runs have logged no '{metric}'. {suggest(metric, known)}")


def with_metric(tasks: Tasks, key: str) -> Tasks:
    """The tasks and methods that have logged `key`."""
    kept: Tasks = {}
    for task, methods in tasks.items():
        for method, seeds in methods.items():
            if any(seed.series(key).size for seed in seeds):
                kept.setdefault(task, {})[method] = seeds
            else:
                warnings.warn(f"{method} on {task} has no {key}, so it is left out.", stacklevel=1)
    return kept


def essentials(run: Run) -> dict[str, str]:
    """The settings that make a run what it is, by dotted name, as text."""
    found = {k: v for k, v in dotted(run.experiment) if not k.startswith(_INCIDENTAL)}
    found |= {f"env.options.{k}": v for k, v in sorted(found.pop("env.options").items())}
    for name, group in found.pop("groups").items():
        found |= flatten(group.model_dump(), f"groups.{name}.")
    return {k: v if isinstance(v, str) else to_json(v).decode() for k, v in found.items()}


def differing(settings: Sequence[Mapping[str, str]]) -> list[str]:
    names = dict.fromkeys(name for one in settings for name in one)
    return [name for name in names if len({one.get(name) for one in settings}) > 1]


def _check_alike(method: str, first: Run, other: Run) -> None:
    settings = differing([essentials(first), essentials(other)])
    if unlike := [name for name in settings if not _sets_the_task(name)]:
        warnings.warn(
            f"{method} pools {first.path} and {other.path}, which differ in {', '.join(unlike)}. "
            "To keep them apart, give them different names.",
            stacklevel=1,
        )


def _labels(runs: list[Run]) -> tuple[list[str], list[str]]:
    """Each run's task and method."""
    algos = [essentials(run) for run in runs]
    envs = [{key: one.pop(key) for key in list(one) if _sets_the_task(key)} for one in algos]
    spelling = {env["env.id"].lower(): env["env.id"] for env in envs}
    ids = [spelling[env.pop("env.id").lower()] for env in envs]
    tasks = _qualify(ids, envs, ids)
    return tasks, _qualify([algo["algo.name"] for algo in algos], algos, tasks)


def _sets_the_task(setting: str) -> bool:
    return setting.startswith("env.") and not setting.startswith(_VIEWS)


def _qualify(names: list[str], settings: list[dict[str, str]], scopes: list[str]) -> list[str]:
    """Each name, followed by the settings that tell apart its bearers within any one scope."""
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    for name, own, scope in zip(names, settings, scopes, strict=True):
        groups.setdefault((name, scope), []).append(own)
    telling = {(name, key) for (name, _), group in groups.items() for key in differing(group)}

    def label(name: str, own: dict[str, str]) -> str:
        parts = (f"{key}={value}" for key, value in own.items() if (name, key) in telling)
        short = (part.removeprefix("algo.").removeprefix("env.options.") for part in parts)
        text = _printable(" ".join([name, *short]))
        if len(text) <= max(_LONGEST_LABEL, len(name)):
            return text
        return f"{text[: _LONGEST_LABEL - 10]}… {zlib.crc32(text.encode()):08x}"

    return list(map(label, names, settings))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
