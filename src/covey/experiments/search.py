"""What a sweep searches: its fixed settings and its space, checked against each other."""

import math
import warnings
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import Recipe, idle_settings, look_up, read_experiment, split_env
from covey.config.space import Range, Space, count_points, grid_points
from covey.core.errors import InputError
from covey.core.settings import JsonDict, dotted, overlay
from covey.envs.protocol import Env
from covey.experiments.queue import RunQueue
from covey.experiments.reuse import with_old_defaults
from covey.planning.groups import group_algorithm
from covey.planning.plan import check_objective, make_plan
from covey.planning.task import make_task
from covey.runs.folder import RunFolder
from covey.runs.run import Run
from covey.training.loggers import check_installed

SEARCHES = ("bayesian", "random", "grid")
DEFAULT_TRIALS = 20


class Search:
    """Making one checks the settings, and writes nothing.

    Attributes:
        base: The experiment at the first point of the space.
        space: As it was given, but with the ends of each range in their setting's own type.
        grid: Every point, if they are to be tried in turn. Otherwise it is empty.
        objective: The name of the score that ranks the trials.
        oldest: Of the trials in the folder, the first of the earliest format.
    """

    def __init__(
        self,
        recipe: Recipe,
        fixed: list[str],
        space: Space,
        method: str,
        env: Env | None,
        queue: RunQueue,
    ) -> None:
        for name in {"eval.mode", "eval.metric"} & space.keys():
            raise InputError(f"{name}: trials are ranked by it, so it cannot be searched.")
        self.grid: list[JsonDict] = []
        # With so few points, any other search would only repeat itself.
        if method == "grid" or count_points(space) <= DEFAULT_TRIALS:
            self.grid = grid_points(space, "--search grid")
        self.method = method
        self.oldest = _oldest_trial(queue)
        self._recipe = recipe
        self._fixed = fixed
        self._env = env
        self._given = space
        self._first = {key: values[0] for key, values in space.items()}
        self.base = self.configure(self._first)
        self.space = {key: self._checked(key, values) for key, values in space.items()}
        check_installed(self.base)
        task = make_task(self.base.env, env)
        run_plan = make_plan(self.base, task)
        check_objective(run_plan, task)
        self.objective = run_plan.objective
        if self.oldest is None:
            _warn_of_unlike_tasks(space)
            self._check_effects()

    def configure(self, choices: JsonDict) -> Experiment:
        """Return the experiment at a point of the space. An old sweep keeps its old defaults."""
        overrides = [*self._fixed, *(f"{key}={value}" for key, value in choices.items())]
        experiment, _ = read_experiment(self._recipe, overrides, split_env(self._env)[0])
        return with_old_defaults(experiment, self.oldest) if self.oldest else experiment

    def budget(self, trials: int | None) -> float:
        """Return how many trials the sweep has, if the user asks for `trials`."""
        if self.grid:
            return min(trials or math.inf, len(self.grid))
        return trials or DEFAULT_TRIALS

    def plan(self) -> JsonDict:
        """Return all that must stay the same while the sweep goes on."""
        plan = dict(dotted(self.base))
        if self._env is not None:  # The settings do not say which task an object is.
            del plan["env.options"]
        return plan | {"search": self.method, "searched": sorted(self._given)} | self._given

    def _checked(self, key: str, values: Range | list[str]) -> Range | list[str]:
        """Check each of a setting's choices, or both ends of its range."""
        if not isinstance(values, Range):
            for value in values:
                self.configure(self._first | {key: value})
            return values
        tried = (self.configure(self._first | {key: end}) for end in (values.low, values.high))
        low, high = (look_up(_spelled_out(experiment), key) for experiment in tried)
        return Range(low, high, values.log)

    def _check_effects(self) -> None:
        """Refuse to search a setting that has no effect, whichever one other setting is varied."""
        space = self._given
        points: list[dict[str, Any]] = []
        for key, values in space.items():
            tried = (values.low, values.high) if isinstance(values, Range) else values
            points += [{key: value} for value in tried]
        idle = [idle_settings(self.configure(self._first | point), space) for point in points]
        for name in set(space).intersection(*idle):
            raise InputError(
                f"{name}: searching it would tune nothing, as it needs {idle[0][name]}."
            )


def _oldest_trial(queue: RunQueue) -> Run | None:
    names = sorted((path.name for path in queue.folder.glob("trial-*")), key=lambda x: (len(x), x))
    runs = filter(None, map(queue.stored, names))
    return min(runs, key=lambda run: RunFolder(run.path).read_record()["format"], default=None)


def _warn_of_unlike_tasks(space: Space) -> None:
    for name in space:
        if name.startswith(("env.id", "env.options.", "eval.against")):
            warnings.warn(
                f"{name}: scores on different tasks cannot be ranked, so the best trial may only "
                f"have the easiest task. To compare them, use covey study with --grid {name}=A,B.",
                stacklevel=1,
            )


def _spelled_out(experiment: Experiment) -> JsonDict:
    """Its settings, with each group's changes in the types that its algorithm gives them."""
    learning = (name for name, group in experiment.groups.items() if group.learns)
    groups = {name: {"algo": group_algorithm(experiment, name).model_dump()} for name in learning}
    return overlay(experiment.model_dump(), {"groups": groups})
