"""What a sweep searches: its fixed settings and its space, checked against each other."""

import math
import warnings
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import Recipe, look_up, read_experiment, split_env, unused_settings
from covey.config.space import Range, Space, count_points, grid_points
from covey.core.errors import InputError
from covey.core.settings import JsonDict, dotted, overlay
from covey.envs.protocol import Env
from covey.experiments.queue import RunQueue
from covey.experiments.reuse import in_format_of
from covey.planning.groups import group_algorithm
from covey.planning.plan import check_objective, make_plan
from covey.planning.task import make_task
from covey.runs.folder import RunFolder
from covey.runs.run import Run
from covey.training.loggers import check_installed

SEARCH_METHODS = ("bayesian", "random", "grid")
DEFAULT_TRIALS = 20


class Search:
    """A sweep's settings. Creating a `Search` checks them, and writes nothing.

    Attributes:
        base: The experiment at the first point of the space.
        plan: The plan of a run with the `base` settings.
        objective: The name of the score that ranks the trials.
        space: The choices or the range of each searched setting. The ends of a range have the type
            of their setting.
        method: One of `SEARCH_METHODS`.
        grid: Every point of the space, if the points are tried in turn. Otherwise it is empty.
        oldest_trial: The first stored trial of the earliest format. It is None in a new sweep.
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
        for name in ("eval.metric", "eval.mode"):
            if name in space:
                raise InputError(f"{name}: trials are ranked by it, so it cannot be searched.")
        self.grid: list[JsonDict] = []
        # In a space with few points, any search but a grid would repeat itself.
        if method == "grid" or count_points(space) <= DEFAULT_TRIALS:
            self.grid = grid_points(space, "--search grid")
        self.method = method
        self.oldest_trial = _oldest_trial(queue)
        self._recipe = recipe
        self._fixed = fixed
        self._env = env
        self._requested_space = space
        self._first_point = {name: _ends_or_choices(values)[0] for name, values in space.items()}
        self.base = self.configure(self._first_point)
        self.space = {name: self._checked(name, values) for name, values in space.items()}
        check_installed(self.base)
        task = make_task(self.base.env, env)
        self.plan = make_plan(self.base, task)
        check_objective(self.plan, task)
        self.objective = self.plan.objective
        if self.oldest_trial is None:
            _warn_if_tasks_vary(space)
            self._check_effects()

    def configure(self, point: JsonDict) -> Experiment:
        """Return the experiment at a point of the space. An old sweep keeps its old defaults."""
        overrides = self._fixed + [f"{name}={value}" for name, value in point.items()]
        env_settings, _ = split_env(self._env)
        experiment, _ = read_experiment(self._recipe, overrides, env_settings)
        return in_format_of(self.oldest_trial, experiment) if self.oldest_trial else experiment

    def budget(self, trials: int | None) -> float:
        """Return how many trials the sweep has, if the user asks for `trials`."""
        if self.grid:
            return min(trials or math.inf, len(self.grid))
        return trials or DEFAULT_TRIALS

    def definition(self) -> JsonDict:
        """Return everything that must stay the same when the sweep is resumed."""
        settings = dict(dotted(self.base))
        if self._env is not None:  # The settings do not say which task an object is.
            del settings["env.options"]
        settings |= {"search": self.method, "searched": sorted(self._requested_space)}
        return settings | self._requested_space

    def _checked(self, name: str, values: Range | list[str]) -> Range | list[str]:
        """Check each of a setting's choices, or both ends of its range. Give the ends its type."""
        experiments = [self._with_value(name, value) for value in _ends_or_choices(values)]
        if not isinstance(values, Range):
            return values
        low, high = (look_up(_typed_settings(experiment), name) for experiment in experiments)
        return Range(low, high, values.log)

    def _check_effects(self) -> None:
        """Raise an error if a searched setting has no effect, whichever other setting is varied."""
        space = self._requested_space
        unused_by_point = []
        for name, values in space.items():
            for value in _ends_or_choices(values):
                unused_by_point.append(unused_settings(self._with_value(name, value), space))
        for name in space:
            if all(name in unused for unused in unused_by_point):
                requirement = unused_by_point[0][name]
                raise InputError(
                    f"{name}: searching it would tune nothing, as it needs {requirement}."
                )

    def _with_value(self, name: str, value: Any) -> Experiment:
        """Return the experiment at the first point of the space, but for one setting."""
        return self.configure(self._first_point | {name: value})


def _ends_or_choices(values: Range | list[str]) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def _oldest_trial(queue: RunQueue) -> Run | None:
    names = [path.name for path in queue.folder.glob("trial-*")]
    names.sort(key=lambda name: (len(name), name))  # This puts trial-2 before trial-10.
    runs = [run for run in map(queue.stored, names) if run is not None]
    return min(runs, key=lambda run: RunFolder(run.path).read_record()["format"], default=None)


def _warn_if_tasks_vary(space: Space) -> None:
    for name in space:
        if name.startswith(("env.id", "env.options.", "eval.against")):
            warnings.warn(
                f"{name}: scores on different tasks cannot be ranked, so the best trial may only "
                f"have the easiest task. To compare them, use covey study with --grid {name}=A,B.",
                stacklevel=1,
            )


def _typed_settings(experiment: Experiment) -> JsonDict:
    """Return all the settings, with each group's `algo` in the types of its algorithm."""
    groups = {}
    for name, group in experiment.groups.items():
        if group.learns:
            groups[name] = {"algo": group_algorithm(experiment, name).model_dump()}
    return overlay(experiment.model_dump(), {"groups": groups})
