"""Which score each run is compared by, and which runs' scores can be compared with each other."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from covey.analysis.comparison import Seed, by_method
from covey.analysis.naming import qualify
from covey.analysis.provenance import source_versions
from covey.core.errors import InputError, suggest
from covey.core.policy_reference import (
    player_label,
    stored_policy,
)
from covey.evaluation.config import LESS_IS_BETTER
from covey.learning.config import PolicySource

# The directions of covey's own metrics. A run's eval.mode gives that of any other.
_MORE_IS_BETTER = re.compile(
    r"(.+/)?(return(_episode_\d+)?|win_rate|success|occupied(_[\d.]+)?|food_eaten|connected"
    r"|deliveries)(/mean|/last_tenth|/last_quarter)?"
)
_SIGNS = {"max": 1, "min": -1}


class Metric(NamedTuple):
    """A score, and what it depends on besides the task.

    Attributes:
        key: Its key in the log.
        sign: 1 if more is better and -1 if less is. It is 0 if neither is known to be.
        others: The fixed opponents or partners that it was earned with.
        learning_rivals: It was earned against groups that the same run trained, so it may be high
            only because they are weak.
    """

    key: str
    sign: int
    others: str = ""
    learning_rivals: bool = False

    @property
    def name(self) -> str:
        return self.key.removeprefix("eval/")

    @property
    def ranks(self) -> bool:
        """Whether one method can be called better than another by it."""
        return self.sign != 0 and not self.learning_rivals


class Comparison(NamedTuple):
    """The methods that have one metric on one task. `title` tells it from the task's others."""

    title: str
    task: str
    metric: Metric
    methods: dict[str, list[Seed]]


def comparisons(
    seeds: list[Seed], metric: str | None = None, mode: str | None = None
) -> list[Comparison]:
    """Sort seeds by task, and by `metric` or else by each one's own objective."""
    if mode is not None and (metric is None or mode.lower() not in _SIGNS):
        raise InputError("--mode: should be max or min, and needs a --metric to apply to.")
    asked = None if metric is None else find_metric(seeds, metric)
    groups: dict[tuple[str, Metric], list[Seed]] = {}
    signs = {}
    for name in {seed.task for seed in seeds}:
        if mode:
            signs[name] = _SIGNS[mode.lower()]
        elif asked:
            signs[name] = _sign(asked, [seed for seed in seeds if seed.task == name])
    versions = source_versions(list({seed.run for seed in seeds}))
    for seed in seeds:
        key = asked or f"eval/{_objective(seed)}"
        task = _task_of(seed, key, is_objective=asked is None)
        if task is None:
            continue
        sign = signs[task] if asked else _sign(key, [seed])
        groups.setdefault((task, _metric(seed, key, sign, versions[seed.run])), []).append(seed)
    tasks = [task for task, _ in groups]
    titles = qualify(tasks, [_as_settings(found) for _, found in groups], tasks)
    return [
        Comparison(title, task, found, by_method(group))
        for title, ((task, found), group) in zip(titles, groups.items(), strict=True)
    ]


def method_names(compared: Iterable[Comparison]) -> list[str]:
    return list(dict.fromkeys(method for comparison in compared for method in comparison.methods))


def find_metric(seeds: list[Seed], metric: str) -> str:
    """The log's key for a metric. A bare name, such as "return", is that of the evaluations."""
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


def _objective(seed: Seed) -> str:
    objectives = seed.run.plan.objectives
    name = objectives.get(seed.side) or objectives[""]
    evaluations = [row for row in seed.rows if row["step"] and "eval/return" in row]
    if evaluations and f"eval/{name}" not in evaluations[-1]:
        return name.removeprefix("pool/")  # Format 1 did not score a run with its partners.
    return name


def _task_of(seed: Seed, key: str, is_objective: bool) -> str | None:
    """Return the task under which a seed's score is shown, or None if another side shows it."""
    if not seed.side:
        return seed.task
    sides = [name for name, group in seed.run.experiment.groups.items() if group.learns]
    owner = key.removeprefix("eval/").removeprefix("train/").partition("/")[0]
    if owner in sides:
        return seed.task if owner == seed.side else None
    if is_objective:  # It is a score of the whole game, such as its exploitability.
        return seed.environment if seed.side == sides[0] else None
    return seed.task


def _sign(key: str, seeds: list[Seed]) -> int:
    name = key.removeprefix("eval/")
    if LESS_IS_BETTER.fullmatch(name):
        return -1
    signs = set()
    for seed in seeds:
        settings = seed.run.experiment.eval
        if name in (settings.metric, _objective(seed)):
            signs.add(settings.sign)
    if not signs:
        return 1 if _MORE_IS_BETTER.fullmatch(name) else 0
    return signs.pop() if len(signs) == 1 else 0


def _metric(seed: Seed, key: str, sign: int, versions: dict[str, str]) -> Metric:
    """`versions` tells apart the policies that one folder has held at different times."""
    experiment = seed.run.experiment
    if key.startswith("eval/pool/"):
        partners = [x for sources in experiment.algo.sources().values() for x in sources]
        return Metric(key, sign, ", ".join(_partner(x, versions) for x in partners))
    if not seed.side or not key.startswith("eval/"):
        return Metric(key, sign)
    name = key.removeprefix("eval/").removeprefix(f"{seed.side}/")
    for opponent in experiment.eval.against:
        if name.startswith(f"{player_label(opponent)}/"):
            return Metric(key, sign, _player(opponent, versions))
    if name == "return" and experiment.groups[seed.side].team_reward == "opposed":
        return Metric(key, sign, _player(experiment.eval.against[0], versions))
    rivals = [group for other, group in experiment.groups.items() if other != seed.side]
    fixed = ", ".join(_player(group.play, versions) for group in rivals if not group.learns)
    learning = any(group.learns for group in rivals)
    return Metric(key, sign, fixed, learning and name == "return")


def _player(player: str, versions: dict[str, str]) -> str:
    name = stored_policy(player)
    return f"{player} ({versions[name.run]})" if name and name.run in versions else player


def _partner(source: PolicySource, versions: dict[str, str]) -> str:
    played = source.model_dump(exclude={"run", "lineage"}, exclude_defaults=True)
    settings = (f"{name}={value}" for name, value in played.items())
    return " ".join([_player(source.run, versions), *settings])


def _as_settings(metric: Metric) -> dict[str, str]:
    settings = {"metric": metric.name}
    if metric.sign < 0:
        settings["mode"] = "min"
    if metric.others:
        settings["with"] = metric.others
    if metric.learning_rivals:
        settings["rivals"] = "own"
    return settings
