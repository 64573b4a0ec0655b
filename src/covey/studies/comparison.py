"""Sorting runs into tasks and methods, and pooling the seeds of those that match."""

import re
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from covey.core.errors import InputError, suggest
from covey.core.settings import JsonDict
from covey.runs.folder import TIMES, RunFolder
from covey.runs.run import Run
from covey.studies.finding import Found, Sources, find_runs
from covey.studies.naming import (
    as_text,
    differing,
    method_labels,
    printable,
    sets_the_task,
    task_labels,
)


class Seed(NamedTuple):
    """One seed of a run. Its `rows` are its lines of the log, with their "seconds" added,
    after one for step 0. `random` has random play's scores, by the same keys.

    With opposed agents there is one for each `side`, whose scores it shows as its own.
    """

    run: Run
    number: int
    rows: list[JsonDict]
    random: JsonDict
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
        return own._replace(rows=[own._own(row) for row in self.rows], random=own._own(self.random))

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
    """Open and sort runs. One that has not finished is kept apart from those that have."""
    found, tasks = find_runs(sources, trust), Tasks()
    seen: dict[tuple, Run] = {}
    for (run, name, planned, _), task, method in zip(found, *_labels(found), strict=True):
        method = (name or method) + ("" if run.result else f" ({run.status})")
        identity = (task, method, *as_text(run.experiment).items(), run.experiment.seed)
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
            own = method if name or planned else _method_of(run, side, method)
            if pool := tasks.setdefault(title, {}).setdefault(own, []):
                _check_alike(method, pool[0].run, run)
            pool += [seed.as_side(side) for seed in fresh]
    return tasks


def _method_of(run: Run, side: str, method: str) -> str:
    """With the side's own algorithm in place of the run's."""
    usual = run.experiment.algo.name
    own = run.experiment.groups[side].algo.get("name", usual) if side else usual
    return method.replace(usual, printable(str(own)), 1)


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
    folder = RunFolder(run.path)
    times, baselines = {row["step"]: row for row in folder.read_log(TIMES)}, folder.read_baselines()
    random = {f"eval/{name}": x for name, x in baselines.random.items()} if baselines else {}
    seeds = [Seed(run, number, [], random) for number in range(run.experiment.seeds)]
    for seed in seeds if baselines else ():
        scores = {f"eval/{k}": x[seed.number] for k, x in baselines.untrained.items()}  # type: ignore[union-attr]
        seed.rows.append({"step": 0, "seed": seed.number, "seconds": 0.0} | scores)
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


def _check_alike(method: str, first: Run, other: Run) -> None:
    settings = differing([as_text(first.experiment), as_text(other.experiment)])
    if unlike := [name for name in settings if not sets_the_task(name)]:
        warnings.warn(
            f"{method} pools {first.path} and {other.path}, which differ in {', '.join(unlike)}. "
            "To keep them apart, give them different names.",
            stacklevel=1,
        )


def _labels(found: list[Found]) -> tuple[list[str], list[str]]:
    """Each run's task and method. A study's name for a task holds if it names no other."""
    experiments = [x.run.experiment for x in found]
    tasks = task_labels(experiments)
    given = {task: x.task for task, x in zip(tasks, found, strict=True) if x.task}
    pairs = [(x.task or given.get(task, task), task) for task, x in zip(tasks, found, strict=True)]
    uses = Counter(name for name, _ in {*pairs})
    titles = [name if uses[name] == 1 else task for name, task in pairs]
    return titles, method_labels(experiments, titles, [x.method for x in found])
