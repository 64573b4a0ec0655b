"""Reading each seed's log, and sorting the seeds of many runs by task and method."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from covey.analysis.loading import OpenedRun, Sources, find_runs
from covey.analysis.naming import (
    SettingsText,
    differing_names,
    is_task_setting,
    label_methods,
    label_tasks,
    printable,
)
from covey.analysis.provenance import describe_runs, is_unnamed_object
from covey.core.settings import JsonDict
from covey.planning.plan import RunPlan
from covey.runs.folder import TIMES, RunFolder
from covey.runs.run import Run


class SeedLog(NamedTuple):
    """The log of one seed of a run, with the labels under which it is shown.

    If the run's agents are opposed, each seed has a `SeedLog` for each group that learns.

    Attributes:
        number: The seed's index within its run.
        environment: The label of the environment, with the settings that set it apart.
        method: The label of the method.
        settings: The run's settings as text, with whatever else sets the run apart.
        rows: The seed's lines of metrics.jsonl, with "seconds" added. If the untrained policy was
            scored, its scores come first, at step 0.
        random_scores: The scores of random play, under the same keys as in `rows`.
        random_errors: The standard errors of those scores.
        group: The opposed group whose scores are shown. It is empty if the agents are a team.
    """

    run: Run
    number: int
    environment: str
    method: str
    settings: SettingsText
    rows: list[JsonDict]
    random_scores: JsonDict
    random_errors: JsonDict
    group: str = ""

    @property
    def task(self) -> str:
        """The label of the task. Each opposed group has a separate task."""
        if not self.group:
            return self.environment
        if self.is_self_play:
            first_opponent = next(iter(self.run.plan.opponents))
            return f"{self.environment}: {self.group} against {first_opponent}"
        return f"{self.environment}: {self.group}"

    @property
    def is_self_play(self) -> bool:
        """Whether the seats of the opposed group play against each other."""
        return self.run.plan.groups[self.group].team_reward == "opposed"

    @property
    def status(self) -> str:
        """The run's status, or "failed" if this seed met a NaN and the other seeds finished."""
        if self.run.result is None:
            return "unfinished" if self.run.status == "finished" else self.run.status
        return "failed" if self.number in self.run.failed_seeds else "finished"

    @property
    def evaluations(self) -> list[JsonDict]:
        """The rows that hold an evaluation made during training."""
        return [row for row in self.rows if row["step"] > 0 and "eval/return" in row]

    def series(self, key: str, against: str = "step") -> Float[np.ndarray, "2 point"]:
        """Return the x and y values of a curve: the log's `against` and its `key`."""
        points = [(row[against], row[key]) for row in self.rows if key in row and against in row]
        return np.array(points, float).reshape(-1, 2).T

    def scores(self, *, best: bool = False) -> dict[str, float]:
        """Return the scores from the long evaluation of the final policy, or of the best policy."""
        by_seed = self.run.scores(best=best)
        scores: JsonDict = {name: values[self.number] for name, values in by_seed.items()}
        return _scores_of_group(scores, self.group) if self.group else scores

    def for_group(self, group: str, method: str) -> "SeedLog":
        """Return this log as one opposed group sees it."""
        return self._replace(
            group=group,
            method=method,
            rows=[_scores_of_group(row, group) for row in self.rows],
            random_scores=_scores_of_group(self.random_scores, group),
            random_errors=_scores_of_group(self.random_errors, group),
        )


SeedsByMethod = dict[str, list[SeedLog]]


def learning_groups(plan: RunPlan) -> list[str]:
    return [name for name, group in plan.groups.items() if group.learns]


def read_seeds(sources: Sources, trust: bool = False) -> list[SeedLog]:
    """Open the runs, and return the logs of all their seeds, labelled by task and method."""
    opened_runs = find_runs(sources, trust)
    descriptions = describe_runs([opened.run for opened in opened_runs])
    tasks = _task_labels(opened_runs, descriptions)
    methods = label_methods(descriptions, tasks, [opened.study_method for opened in opened_runs])

    all_seeds = []
    labelled = zip(opened_runs, descriptions, tasks, methods, strict=True)
    for opened, settings, task, method in labelled:
        plan = opened.run.plan
        method = opened.given_name or method
        seeds = _read_run(opened.run, task, method, settings)
        if not plan.opposed:
            all_seeds += seeds
            continue
        is_named = bool(opened.given_name or opened.study_method)
        for group in learning_groups(plan):
            label = method if is_named else _method_of_group(plan, group, method)
            all_seeds += [seed.for_group(group, label) for seed in seeds]
    return all_seeds


def seeds_by_task(sources: Sources, trust: bool = False) -> dict[str, SeedsByMethod]:
    """Open the runs, and return their seeds by task and then by method."""
    by_task: dict[str, list[SeedLog]] = {}
    for seed in read_seeds(sources, trust):
        by_task.setdefault(seed.task, []).append(seed)
    return {task: split_by_status(by_method(seeds)) for task, seeds in by_task.items()}


def by_method(seeds: Iterable[SeedLog]) -> SeedsByMethod:
    """Sort one task's seeds by method.

    Two seeds with the same settings and the same random numbers count once. If only one of the two
    has finished, that seed is kept.
    """
    unique: dict[str, dict[tuple, SeedLog]] = {}
    for seed in seeds:
        by_identity = unique.setdefault(seed.method, {})
        identity = (tuple(seed.settings.items()), seed.run.experiment.seed, seed.number)
        earlier = by_identity.setdefault(identity, seed)
        if earlier is seed:
            continue
        if seed.run.result and not earlier.run.result:
            by_identity[identity] = seed
            _warn_of_repeat(dropped=earlier.run, kept=seed.run)
        else:
            _warn_of_repeat(dropped=seed.run, kept=earlier.run)

    methods = {method: list(by_identity.values()) for method, by_identity in unique.items()}
    for method_seeds in methods.values():
        _warn_if_runs_differ(method_seeds)
    return methods


def split_by_status(methods: SeedsByMethod) -> SeedsByMethod:
    """Label unfinished runs apart, as in "qmix (diverged)", and leave out seeds that failed."""
    split: SeedsByMethod = {}
    for method, seeds in methods.items():
        for seed in seeds:
            # A run that diverged is still shown, although all its seeds have failed.
            if seed.number in seed.run.failed_seeds and seed.status != "diverged":
                continue
            label = method if seed.run.result else f"{method} ({seed.status})"
            split.setdefault(label, []).append(seed)
    return split


def _read_run(run: Run, task: str, method: str, settings: SettingsText) -> list[SeedLog]:
    folder = RunFolder(run.path)
    times = {row["step"]: row for row in folder.read_log(TIMES)}
    rows_by_seed: list[list[JsonDict]] = [[] for _ in range(run.experiment.seeds)]
    random_scores = {}
    random_errors = {}
    if baselines := folder.read_baselines():
        random_scores = {f"eval/{name}": score for name, score in baselines.random.items()}
        random_errors = {f"eval/{name}": baselines.error(name) for name in baselines.random}
        for number, rows in enumerate(rows_by_seed):
            first_row: JsonDict = {"step": 0, "seed": number, "seconds": 0.0}
            for name, by_seed in baselines.untrained.items():
                first_row[f"eval/{name}"] = by_seed[number]
            rows.append(first_row)
    for row in run.metrics():
        rows_by_seed[row["seed"]].append(row | times.get(row["step"], {}))

    if run.failed_seeds and run.status != "diverged":
        warnings.warn(
            f"{run.path}: seeds {run.failed_seeds} failed, and are left out of every mean.",
            stacklevel=1,
        )
    return [
        SeedLog(run, number, task, method, settings, rows, random_scores, random_errors)
        for number, rows in enumerate(rows_by_seed)
    ]


def _scores_of_group(scores: JsonDict, group: str) -> JsonDict:
    """Give a group's scores their plain names too, so that "eval/prey/return" is "eval/return".

    The game's "return" is dropped, because a sum over opponents says nothing of who played well.
    """
    game_returns = ("return", "eval/return", "train/return")
    renamed = {key: value for key, value in scores.items() if key not in game_returns}
    prefix = re.compile(f"^(eval/|train/)?{re.escape(group)}/")
    for key, value in scores.items():
        if prefix.match(key):
            renamed[prefix.sub(r"\1", key)] = value
    return renamed


def _method_of_group(plan: RunPlan, group: str, method: str) -> str:
    """Return the method's label with the group's algorithm in place of the run's algorithm."""
    if not plan.has_several_groups:
        return method
    return method.replace(plan.experiment.algo.name, printable(plan.algorithms[group].name), 1)


def _task_labels(opened_runs: list[OpenedRun], descriptions: list[SettingsText]) -> list[str]:
    """Return each run's task. A study's name for a task is used, unless it names two tasks."""
    labels = label_tasks(descriptions)
    runs = list(zip(opened_runs, labels, strict=True))
    study_names = {label: opened.study_task for opened, label in runs if opened.study_task}
    names = [opened.study_task or study_names.get(label, label) for opened, label in runs]
    pairs = list(zip(names, labels, strict=True))
    tasks_per_name = Counter(name for name, _ in set(pairs))
    return [name if tasks_per_name[name] == 1 else label for name, label in pairs]


def _warn_of_repeat(dropped: Run, kept: Run) -> None:
    warnings.warn(
        f"{dropped.path} repeats seeds of {kept.path}, so those seeds count once. "
        "For more seeds, train with another seed=N.",
        stacklevel=1,
    )


def _warn_if_runs_differ(seeds: list[SeedLog]) -> None:
    """Warn if the seeds of one method come from runs that may not be repeats of each other."""
    first = seeds[0]
    others = {seed.run: seed for seed in seeds if seed.run is not first.run}
    for other in others.values():
        combined = f"{first.method} combines {first.run.path} and {other.run.path}"
        names = differing_names([first.settings, other.settings])
        if method_names := [name for name in names if not is_task_setting(name)]:
            warnings.warn(
                f"{combined}, which differ in {', '.join(method_names)}. "
                "To keep them apart, give them different names.",
                stacklevel=1,
            )
        elif is_unnamed_object(first.run):
            warnings.warn(
                f"{combined}, whose environments were Python objects with the same spec. "
                "If they were not the same task, report them separately.",
                stacklevel=1,
            )
