"""Which score each run is compared by, and which runs' scores can be compared with each other."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from covey.analysis.naming import SettingsText, distinguish
from covey.analysis.provenance import source_versions
from covey.analysis.seeds import SeedLog, SeedsByMethod, by_method, learning_groups
from covey.core.errors import InputError, suggest
from covey.core.policy_reference import stored_policy
from covey.evaluation.config import LESS_IS_BETTER
from covey.learning.config import PolicySource
from covey.runs.migrations.experiments import objective_as_logged

# These are covey's metrics. A run's eval.mode gives the direction of any other metric.
_MORE_IS_BETTER = re.compile(
    r"(.+/)?(return(_episode_\d+)?|win_rate|success|occupied(_[\d.]+)?|food_eaten|connected"
    r"|deliveries)(/mean|/last_tenth|/last_quarter)?"
)
_SIGNS = {"max": 1, "min": -1}

NO_EVALUATION = "These runs have logged no evaluation. Train them further, or plot their loss."


class Metric(NamedTuple):
    """A score, and what it depends on besides the task.

    Attributes:
        key: The score's key in the log.
        sign: 1 if more is better, -1 if less is better, and 0 if neither is known.
        fixed_players: The fixed opponents or partners that the score was earned with.
        against_learners: The score was earned against groups that the same run trained, so it may
            be high only because those groups are weak.
    """

    key: str
    sign: int
    fixed_players: str = ""
    against_learners: bool = False

    @property
    def name(self) -> str:
        return self.key.removeprefix("eval/")

    @property
    def can_rank(self) -> bool:
        """Whether this score can show that one method is better than another."""
        return self.sign != 0 and not self.against_learners


class Comparison(NamedTuple):
    """The methods that share one metric on one task.

    The `title` is the task's label. If the task has several comparisons, it also names the metric.
    """

    title: str
    task: str
    metric: Metric
    methods: SeedsByMethod


def comparisons(
    seeds: list[SeedLog], metric: str | None = None, mode: str | None = None
) -> list[Comparison]:
    """Sort the seeds into comparisons, by task and by metric.

    Args:
        metric: The metric to compare. By default, each seed is scored by its run's objective.
        mode: "max" if more of `metric` is better, or "min" if less is.
    """
    if mode is not None and (metric is None or mode.lower() not in _SIGNS):
        raise InputError("--mode: should be max or min, and needs a --metric to apply to.")
    chosen_key = None if metric is None else _find_key(seeds, metric)

    sign_by_task = {}
    for label in {seed.task for seed in seeds}:
        if mode:
            sign_by_task[label] = _SIGNS[mode.lower()]
        elif chosen_key:
            sign_by_task[label] = _sign(chosen_key, [seed for seed in seeds if seed.task == label])

    versions = source_versions(list({seed.run for seed in seeds}))
    comparable: dict[tuple[str, Metric], list[SeedLog]] = {}
    for seed in seeds:
        key = chosen_key or f"eval/{_objective(seed)}"
        task = _task_of_score(seed, key, is_objective=chosen_key is None)
        if task is None:
            continue
        sign = sign_by_task[task] if chosen_key else _sign(key, [seed])
        seed_metric = _describe_metric(seed, key, sign, versions[seed.run])
        comparable.setdefault((task, seed_metric), []).append(seed)

    tasks = [task for task, _ in comparable]
    metric_settings = [_as_settings(seed_metric) for _, seed_metric in comparable]
    titles = distinguish(tasks, metric_settings, scopes=tasks)
    return [
        Comparison(title, task, seed_metric, by_method(comparable[task, seed_metric]))
        for title, (task, seed_metric) in zip(titles, comparable, strict=True)
    ]


def method_names(compared: Iterable[Comparison]) -> list[str]:
    return list(dict.fromkeys(method for comparison in compared for method in comparison.methods))


def _find_key(seeds: list[SeedLog], metric: str) -> str:
    """Return the log's key for a metric. A plain name, such as "return", means "eval/return"."""
    rows = (row for seed in seeds for row in seed.rows)
    logged = sorted({key for row in rows for key in row if isinstance(row[key], int | float)})
    if not logged:
        raise InputError("These runs have logged nothing yet.")
    spellings = {key.lower(): key for key in logged}
    if key := spellings.get(f"eval/{metric.lower()}") or spellings.get(metric.lower()):
        return key
    if not any(key.startswith("eval/") for key in logged):
        raise InputError(NO_EVALUATION)
    raise InputError(f"--metric: these runs have logged no '{metric}'. {suggest(metric, logged)}")


def _objective(seed: SeedLog) -> str:
    """Return the name of the score that picks the seed's best policy."""
    objectives = seed.run.plan.objectives
    return objective_as_logged(objectives.get(seed.group) or objectives[""], seed.evaluations)


def _task_of_score(seed: SeedLog, key: str, is_objective: bool) -> str | None:
    """Return the task under which a score is shown, or None if another group's log shows it."""
    if not seed.group:
        return seed.task
    groups = learning_groups(seed.run.plan)
    scored_group = key.removeprefix("eval/").removeprefix("train/").partition("/")[0]
    if scored_group in groups:
        return seed.task if scored_group == seed.group else None
    if is_objective:  # A score of the whole game, such as its exploitability, is shown once.
        return seed.environment if seed.group == groups[0] else None
    return seed.task


def _sign(key: str, seeds: list[SeedLog]) -> int:
    """Return 1 if more of a metric is better, -1 if less is, and 0 if unknown or runs disagree."""
    name = key.removeprefix("eval/")
    if LESS_IS_BETTER.fullmatch(name):
        return -1
    signs = set()
    for seed in seeds:
        eval_config = seed.run.experiment.eval
        if name in (eval_config.metric, _objective(seed)):
            signs.add(eval_config.sign)
    if not signs:
        return 1 if _MORE_IS_BETTER.fullmatch(name) else 0
    return signs.pop() if len(signs) == 1 else 0


def _describe_metric(seed: SeedLog, key: str, sign: int, versions: dict[str, str]) -> Metric:
    """Return the metric with the other players that the seed's score depends on.

    `versions` tells apart the policies that one run folder has held at different times.
    """
    plan = seed.run.plan
    if key.startswith("eval/pool/"):
        partners = []
        for sources in plan.experiment.algo.sources().values():
            partners += [_describe_partner(source, versions) for source in sources]
        return Metric(key, sign, ", ".join(partners))
    if not seed.group or not key.startswith("eval/"):
        return Metric(key, sign)

    name = key.removeprefix("eval/").removeprefix(f"{seed.group}/")
    for label, opponent in plan.opponents.items():
        if name.startswith(f"{label}/"):
            return Metric(key, sign, _describe_player(opponent, versions))
    if name == "return" and seed.is_self_play:
        first_opponent = next(iter(plan.opponents.values()))
        return Metric(key, sign, _describe_player(first_opponent, versions))

    other_groups = [group for other, group in plan.groups.items() if other != seed.group]
    fixed = [_describe_player(group.play, versions) for group in other_groups if not group.learns]
    against_learners = name == "return" and any(group.learns for group in other_groups)
    return Metric(key, sign, ", ".join(fixed), against_learners)


def _describe_player(player: str, versions: dict[str, str]) -> str:
    reference = stored_policy(player)
    if reference and reference.run in versions:
        return f"{player} ({versions[reference.run]})"
    return player


def _describe_partner(source: PolicySource, versions: dict[str, str]) -> str:
    options = source.model_dump(exclude={"run", "lineage"}, exclude_defaults=True)
    settings = [f"{name}={value}" for name, value in options.items()]
    return " ".join([_describe_player(source.run, versions), *settings])


def _as_settings(metric: Metric) -> SettingsText:
    """Return the words by which a title tells this metric from the task's other metrics."""
    settings = {"metric": metric.name}
    if metric.sign < 0:
        settings["mode"] = "min"
    if metric.fixed_players:
        settings["with"] = metric.fixed_players
    if metric.against_learners:
        settings["rivals"] = "own"
    return settings
