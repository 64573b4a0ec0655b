"""Sorting runs into tasks and methods, and pooling the seeds of those that match."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from covey.analysis.loading import Found, Sources, find_runs
from covey.analysis.naming import differing, label_methods, label_tasks, printable, sets_the_task
from covey.analysis.provenance import describe_runs, is_unnamed_object
from covey.core.settings import JsonDict
from covey.runs.folder import TIMES, RunFolder
from covey.runs.run import Run


class Seed(NamedTuple):
    """One seed of a run.

    Attributes:
        settings: The run's settings as text, with whatever else sets it apart.
        rows: Its lines of the log, with their "seconds" added, after one for step 0.
        random: Random play's scores, by the keys of `rows`.
        random_error: Their standard errors.
        side: With opposed agents, a seed appears once for each group that learns, and shows that
            group's scores as its own.
    """

    run: Run
    number: int
    environment: str
    method: str
    settings: dict[str, str]
    rows: list[JsonDict]
    random: JsonDict
    random_error: JsonDict
    side: str = ""

    @property
    def task(self) -> str:
        """Each side of a game is a task of its own."""
        if not self.side:
            return self.environment
        experiment = self.run.experiment
        if experiment.groups[self.side].team_reward == "opposed":
            return f"{self.environment}: {self.side} against {next(iter(self.run.plan.opponents))}"
        return f"{self.environment}: {self.side}"

    @property
    def status(self) -> str:
        """Its run's status; or "failed", if it met a NaN and the other seeds finished."""
        if self.run.result is None:
            return "unfinished" if self.run.status == "finished" else self.run.status
        return "failed" if self.number in self.run.failed_seeds else "finished"

    def series(self, key: str, against: str = "step") -> Float[np.ndarray, "2 point"]:
        points = [(row[against], row[key]) for row in self.rows if {key, against} <= row.keys()]
        return np.array(points, float).reshape(-1, 2).T

    def scores(self, *, best: bool = False) -> dict[str, float]:
        """A finished seed's long evaluation of its final policy, or of its best."""
        by_seed = self.run.scores(best=best)
        return self._own({name: values[self.number] for name, values in by_seed.items()})

    def as_side(self, side: str, method: str) -> "Seed":
        seed = self._replace(side=side, method=method)
        return seed._replace(
            rows=[seed._own(row) for row in self.rows],
            random=seed._own(self.random),
            random_error=seed._own(self.random_error),
        )

    def _own(self, values: JsonDict) -> JsonDict:
        """The side's scores also go by their bare names. The sum over opponents is dropped."""
        if not self.side:
            return values
        kept = {k: x for k, x in values.items() if not re.fullmatch("(eval/|train/)?return", k)}
        mark = re.compile(f"^(eval/|train/)?{re.escape(self.side)}/")
        return kept | {mark.sub(r"\1", k): x for k, x in values.items() if mark.match(k)}


Tasks = dict[str, dict[str, list[Seed]]]
"""Seeds, by task and then by method."""


def read_seeds(sources: Sources, trust: bool = False) -> list[Seed]:
    """Open the runs, and return all their seeds, with the names of their tasks and methods."""
    found = find_runs(sources, trust)
    described = describe_runs([x.run for x in found])
    tasks = _task_titles(found, described)
    methods = label_methods(described, tasks, [x.method for x in found])
    seeds = []
    for each, settings, task, method in zip(found, described, tasks, methods, strict=True):
        run = each.run
        own = _seeds_of(run, task, each.name or method, settings)
        if not run.plan.opposed:
            seeds += own
            continue
        for side, group in run.experiment.groups.items():
            if group.learns:
                named = each.name or each.method
                label = own[0].method if named else _method_of(run, side, method)
                seeds += [seed.as_side(side, label) for seed in own]
    return seeds


def compare(sources: Sources, trust: bool = False) -> Tasks:
    """Open runs, and sort their seeds by task and method."""
    by_task: dict[str, list[Seed]] = {}
    for seed in read_seeds(sources, trust):
        by_task.setdefault(seed.task, []).append(seed)
    return {task: by_status(by_method(seeds)) for task, seeds in by_task.items()}


def by_method(seeds: Iterable[Seed]) -> dict[str, list[Seed]]:
    """Pool one task's seeds. Of two that are the same, one that finished is kept."""
    pools: dict[str, dict[tuple, Seed]] = {}
    for seed in seeds:
        pool = pools.setdefault(seed.method, {})
        identity = (*seed.settings.items(), seed.run.experiment.seed, seed.number)
        first = pool.setdefault(identity, seed)
        if first is seed:
            continue
        if seed.run.result and not first.run.result:
            pool[identity] = seed
            first, seed = seed, first
        warnings.warn(
            f"{seed.run.path} repeats seeds of {first.run.path}; they count once. "
            "For more seeds, train with another seed=N.",
            stacklevel=1,
        )
    methods = {method: list(pool.values()) for method, pool in pools.items()}
    for pooled in methods.values():
        _check_alike(pooled)
    return methods


def by_status(methods: dict[str, list[Seed]]) -> dict[str, list[Seed]]:
    """Keep unfinished runs apart, as in "qmix (diverged)", and leave out seeds that failed."""
    pools: dict[str, list[Seed]] = {}
    for method, seeds in methods.items():
        for seed in seeds:
            if seed.run.result is None and seed.status == "diverged":
                pools.setdefault(f"{method} (diverged)", []).append(seed)
            elif seed.number not in seed.run.failed_seeds:
                label = method if seed.run.result else f"{method} ({seed.status})"
                pools.setdefault(label, []).append(seed)
    return pools


def _method_of(run: Run, side: str, method: str) -> str:
    """With the side's own algorithm in place of the run's."""
    usual = run.experiment.algo.name
    own = run.experiment.groups[side].algo.get("name", usual)
    return method.replace(usual, printable(str(own)), 1)


def _seeds_of(run: Run, task: str, method: str, settings: dict[str, str]) -> list[Seed]:
    folder = RunFolder(run.path)
    times = {row["step"]: row for row in folder.read_log(TIMES)}
    rows: list[list[JsonDict]] = [[] for _ in range(run.experiment.seeds)]
    random = {}
    errors = {}
    if baselines := folder.read_baselines():
        random = {f"eval/{name}": score for name, score in baselines.random.items()}
        errors = {f"eval/{name}": baselines.error(name) for name in baselines.random}
        for number, own in enumerate(rows):
            scores = {f"eval/{name}": x[number] for name, x in baselines.untrained.items()}
            own.append({"step": 0, "seed": number, "seconds": 0.0} | scores)
    for row in run.metrics():
        rows[row["seed"]].append(row | times.get(row["step"], {}))
    if run.failed_seeds and run.status != "diverged":
        warnings.warn(
            f"{run.path}: seeds {run.failed_seeds} failed, and are in no mean.", stacklevel=1
        )
    return [
        Seed(run, number, task, method, settings, own, random, errors)
        for number, own in enumerate(rows)
    ]


def _check_alike(seeds: list[Seed]) -> None:
    first = seeds[0]
    others = {seed.run: seed for seed in seeds if seed.run is not first.run}
    for other in others.values():
        pooled = f"{first.method} pools {first.run.path} and {other.run.path}"
        settings = differing([first.settings, other.settings])
        if unlike := [name for name in settings if not sets_the_task(name)]:
            warnings.warn(
                f"{pooled}, which differ in {', '.join(unlike)}. "
                "To keep them apart, give them different names.",
                stacklevel=1,
            )
        elif is_unnamed_object(first.run):
            warnings.warn(
                f"{pooled}, whose environments were Python objects with the same spec. "
                "If they were not the same task, report them apart.",
                stacklevel=1,
            )


def _task_titles(found: list[Found], described: list[dict[str, str]]) -> list[str]:
    """Each run's task. A study's name for a task holds if it names no other."""
    tasks = label_tasks(described)
    given = {task: x.task for task, x in zip(tasks, found, strict=True) if x.task}
    pairs = [(x.task or given.get(task, task), task) for task, x in zip(tasks, found, strict=True)]
    uses = Counter(name for name, _ in {*pairs})
    return [name if uses[name] == 1 else task for name, task in pairs]
