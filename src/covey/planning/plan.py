"""The plan of a run: what learns, how it is scored, and the final value of every setting.

`make_plan` works this out once, from the settings and the environment. Training, evaluation and
reports then read the plan, and do not ask again whether there are groups, opponents or a pool.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from covey.config.experiment import Experiment
from covey.core.errors import InputError
from covey.core.groups import Groups
from covey.core.policy_reference import PolicyReference, player_label, stored_policy
from covey.envs.task import Task
from covey.evaluation.evaluator import added_scores
from covey.evaluation.matchups import ALL_SEATS, Matchup
from covey.learning.config import LearnerConfig
from covey.multiagent.config import pool_of
from covey.planning.groups import group_algorithm, resolve_groups
from covey.rollouts.episodes import check_measured


@dataclass(frozen=True)
class RunPlan:
    """What follows from a run's settings, once its environment is known.

    Attributes:
        experiment: The settings, with every seat in a group and every default filled in.
        has_several_groups: Each of several groups has a policy of its own. The run's state,
            weights and learners' metrics are then named by group.
        algorithms: The algorithm of each group that learns. Without several groups, the run's one
            algorithm is under "".
        frozen: The stored policy of each group that plays one.
        opposed: The agents play against each other, so the run is scored group by group.
        opponents: The players in `eval.against`, by their labels in the log.
        matchups: The kinds of game that each evaluation plays.
        objectives: The name of the score that picks the best policy. It is under "" if one score
            picks the whole policy. Otherwise each learning group has its own.
    """

    experiment: Experiment
    has_several_groups: bool
    algorithms: dict[str, LearnerConfig]
    frozen: dict[str, PolicyReference]
    opposed: bool
    opponents: dict[str, str]
    matchups: tuple[Matchup, ...]
    objectives: dict[str, str]

    @property
    def groups(self) -> Groups:
        return self.experiment.groups

    @property
    def scored_with_partners(self) -> bool:
        """Whether the run is also scored with the frozen partners that it trains with."""
        return any(matchup.with_pool for matchup in self.matchups)

    @property
    def objective(self) -> str:
        """The one score that ranks a sweep's trials."""
        names = list(self.objectives.values())
        if len(names) > 1:
            choices = " or ".join(names)
            raise InputError(
                f"eval.metric: each group has a separate score. Choose one: {choices}."
            )
        return names[0]

    @property
    def sharded_sizes(self) -> dict[str, int]:
        """The sizes that the number of shards must divide, by the settings that fix them."""
        sizes = dict(self.experiment.algo.divisible)
        if self.has_several_groups:
            for group, algo in self.algorithms.items():
                sizes |= {f"{name} in {group}": size for name, size in algo.divisible.items()}
        return sizes

    def with_shards(self, shards: int) -> "RunPlan":
        return replace(self, experiment=self.experiment.model_copy(update={"shards": shards}))


def make_plan(experiment: Experiment, task: Task) -> RunPlan:
    """Resolve the settings for this task, and return the plan that follows from them."""
    return read_plan(resolve_groups(experiment, task))


def read_plan(
    experiment: Experiment, algorithm_of: Callable[[str], LearnerConfig] | None = None
) -> RunPlan:
    """Return the plan of settings that are resolved already, as those of a stored run are.

    Args:
        algorithm_of: A function that returns a group's algorithm. The default one imports any code
            that the settings name.
    """
    algorithm_of = algorithm_of or partial(group_algorithm, experiment)
    groups = experiment.groups
    learning = [name for name, group in groups.items() if group.learns]
    has_several_groups = len(groups) > 1
    algorithms = {"": experiment.algo}
    if has_several_groups:
        algorithms = {name: algorithm_of(name) for name in learning}

    frozen = {}
    for name, group in groups.items():
        if reference := stored_policy(group.play):
            frozen[name] = reference

    opposed = bool(groups) and experiment.env.team_reward == "opposed"
    opponents = _label_opponents(experiment.eval.against) if opposed else {}
    has_partners = bool(pool_of(experiment.algo).members)
    matchups = [ALL_SEATS]
    for name in learning:
        for label in opponents:
            matchups.append(Matchup(name, label, groups[name].assignments, by_seat=True))
    if has_partners:
        # With `env.sides=false`, opposed agents are scored by their sum, and no wins are counted.
        matchups.append(Matchup(with_pool=True, by_seat=experiment.env.sides))

    metric = experiment.eval.metric
    if has_partners:  # The run is judged by its play with its pool.
        objectives = {"": f"pool/{metric}"}
    elif not opposed or metric != "return":
        objectives = {"": metric}
    elif len(learning) == 1:  # Its opponents are fixed, or else it plays itself.
        objectives = {"": f"{learning[0]}/return"}
    else:  # A return against a group that is still learning cannot be compared over time.
        first_opponent = next(iter(opponents))
        objectives = {name: f"{name}/{first_opponent}/return" for name in learning}

    return RunPlan(
        experiment,
        has_several_groups,
        algorithms,
        frozen,
        opposed,
        opponents,
        tuple(matchups),
        objectives,
    )


def check_objective(plan: RunPlan, task: Task) -> None:
    """Raise an error if no evaluation would measure `eval.metric`."""
    added = added_scores(task, plan.groups, plan.matchups)
    check_measured(plan.experiment.eval.metric, task.metric_names, added)


def _label_opponents(players: tuple[str, ...]) -> dict[str, str]:
    opponents = {player_label(player): player for player in players}
    if len(opponents) < len(players):
        raise InputError(
            "eval.against: two opponents' names end in the same word, so the log cannot tell apart "
            "their scores. Rename one of the folders or functions."
        )
    return opponents
