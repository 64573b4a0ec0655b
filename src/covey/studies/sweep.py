"""Searching for settings with Optuna (Akiba et al. 2019). Each trial is an ordinary run."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import filelock
from pydantic_core import to_jsonable_python

from covey.config.experiment import Experiment
from covey.config.loading import (
    Recipe,
    idle_settings,
    look_up,
    read_experiment,
    split_env,
    to_yaml,
)
from covey.config.sides import algo_of, with_groups
from covey.config.tasks import make_task
from covey.core.errors import DivergedError, EnvError, InputError, about_file, storing, suggest
from covey.core.plugins import import_extra
from covey.core.settings import JsonDict, dotted, overlay
from covey.core.system import replace_file
from covey.envs.protocol import Env
from covey.runs.folder import CONFIG
from covey.runs.migrations.format_1 import ADDED_IN_2
from covey.studies.space import Range, Space, count_points, grid_points, parse_space
from covey.studies.workplace import Workplace
from covey.training.judge import check_objective
from covey.training.launch import resume, train
from covey.training.loggers import check_installed
from covey.training.monitor import Monitor, Relay

SEARCHES = ("bayesian", "random", "grid")
_CORRECTED = [f"algo.{name}" for name in ADDED_IN_2]
DEFAULT_TRIALS = 20
_FAILURES = {DivergedError: "diverged", EnvError: "failed", InputError: "refused"}
UNPRUNED_TRIALS = 3
"""No trial is pruned until this many have finished."""


def sweep(
    experiment: Recipe,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path,
    space: Mapping[str, Any] | str | Path | None = None,
    trials: int | None = None,
    search: str = "bayesian",
    prune: bool = True,
    storage: str | None = None,
    env: Env | None = None,
    monitor: Monitor | None = None,
) -> JsonDict:
    """Search for the settings with the best `eval.metric`, and write them to OUT/best.yaml.

    The same call resumes the sweep; made in several processes, it shares the trials among them.

    Args:
        overrides: Fixed settings, choices and ranges: `["seeds=3", "algo.gamma=.9,.99"]`.
        space: More choices and ranges, or a YAML file of them: `{"algo.lr": "log:1e-4..1e-2"}`.
        trials: How many the whole sweep is to have. By default 20, or all of a grid.
        search: "bayesian", "random" or "grid".
        prune: Stop a trial that is below the median of the finished ones at the same point.
        storage: A database URL. By default the study is a file in `out`.

    Returns:
        "trials", best first, each with its "settings", "status", "score" and "path";
        and "best", the path of best.yaml, or None if no trial has finished.
    """
    if search.lower() not in SEARCHES:
        raise InputError(f"--search: there is no '{search}'. {suggest(search, SEARCHES)}")
    if trials is not None and trials < 1:
        raise InputError(f"--trials: should be 1 or more, not {trials}.")
    worker = _Worker(experiment, *parse_space(overrides, space), env, search.lower())
    budget = min(trials or math.inf, len(worker.grid)) if worker.grid else trials or DEFAULT_TRIALS
    monitor, out = monitor or Monitor(), Path(out).expanduser()
    with worker.storages.watching_database(), storing(out):
        worker.join(out, storage, prune)
        while not monitor.should_stop() and (claimed := worker.claim(budget)):
            trial, lock = claimed
            try:
                worker.run(trial, monitor)
            finally:
                lock.release()
            worker.summarise()
        return worker.summarise()


class _Worker:
    """One process's part in a sweep. Making it checks the settings, and writes nothing.

    A worker holds a lock for the trial that it runs. So a running trial whose lock is free was
    interrupted or killed: a new Optuna trial then takes over its folder, and resumes it.
    """

    def __init__(
        self, source: Any, fixed: list[str], space: Space, env: Env | None, search: str
    ) -> None:
        self.optuna = import_extra("optuna", "sweep", "A sweep")
        self.storages = import_extra("covey.studies.storage", "sweep", "A sweep")
        self.source, self.fixed, self.env, self.search = source, fixed, env, search
        self._first = {key: values[0] for key, values in space.items()}
        self.base = self.configure(self._first)
        for name in {"eval.mode", "eval.metric"} & space.keys():
            raise InputError(f"{name}: trials are ranked by it, so it cannot be searched.")
        self.distributions = {key: self._distribution(key, space[key]) for key in space}
        few = count_points(space) <= DEFAULT_TRIALS  # Then a search would only repeat itself.
        self.grid = grid_points(space) if search == "grid" or few else []
        self.plan = dict(dotted(self.base)) | {"search": search, "searched": sorted(space)} | space
        if env is not None:  # The settings do not say which task an object is.
            del self.plan["env.options"]
        self._space = space
        check_installed(self.base)
        self._task = make_task(self.base.env, env)

    def _objective(self) -> str:
        settled = with_groups(self.configure(self._first), self._task)
        check_objective(settled, self._task)
        return settled.objective

    def configure(self, choices: JsonDict) -> Experiment:
        chosen = [f"{key}={value}" for key, value in choices.items()]
        return read_experiment(self.source, [*self.fixed, *chosen], split_env(self.env)[0])[0]

    def join(self, out: Path, storage: str | None, prune: bool) -> None:
        """Open the study, or make it."""
        self.out, optuna = out, self.optuna
        with about_file(out):
            if not (out / "study.log").exists() and not any(out.glob("trial-*")):
                self._objective()
                _check_one_task(self._space)
                self._check_effects(self._space)
        self.place = Workplace(out, "sweep")
        median = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, self.base.eval.points // 3)
        with self.place.open():
            self.study = optuna.create_study(
                study_name=out.resolve().name if storage else "sweep",
                storage=self.storages.open_storage(storage, out),
                pruner=median if prune else optuna.pruners.NopPruner(),
                direction="maximize" if self.base.eval.sign > 0 else "minimize",
                load_if_exists=True,
            )
            self._check_same_plan()
        self.objective = self._objective()

    def claim(self, budget: float) -> tuple[Any, filelock.BaseFileLock] | None:
        """The next trial and its lock; or None, if the sweep has all its trials."""
        with self.place.common:
            self._requeue_abandoned()
            trials = self.study.trials
            begun = {trial.user_attrs.get("folder") for trial in trials} - {None}
            waiting = [trial for trial in trials if trial.state.name == "WAITING"]
            if len(begun) >= budget and not any(trial.user_attrs for trial in waiting):
                return None
            if not waiting and self.grid:
                self.study.enqueue_trial(self.grid[len(begun)])
            self.study.sampler = self._sampler(seed=(self.base.seed << 16) + len(trials))
            trial = self.study.ask(self.distributions)
            folder = trial.user_attrs.get("folder", f"trial-{trial.number}")
            (lock := self.place.lock(folder)).acquire()
            (self.out / folder).mkdir(exist_ok=True)
            trial.set_user_attr("folder", folder)
            return trial, lock

    def run(self, trial: Any, monitor: Monitor) -> None:
        """Train, and tell the study how it went. An interrupted trial is left as running."""
        path, judge = self.out / trial.user_attrs["folder"], _Judge(monitor, trial)
        try:
            if (path / CONFIG).exists():
                run = resume(path, env=self.env, monitor=judge)
            else:
                run = train(self.configure(trial.params), out=path, env=self.env, monitor=judge)
        except (DivergedError, EnvError, InputError) as error:
            warnings.warn(f"{path} failed, and the sweep goes on. {error}", stacklevel=1)
            self._drop(trial, next(x for kind, x in _FAILURES.items() if isinstance(error, kind)))
            return
        if run.result:
            score = (run.result | run.result["metrics"])[self.objective]
            self.study.tell(trial, score) if math.isfinite(score) else self._drop(trial, "diverged")
        elif judge.pruned:
            self._drop(trial, "pruned")

    def summarise(self) -> JsonDict:
        """Write the best settings so far, and list the trials."""
        with self.place.common:
            latest = {trial.user_attrs.get("folder"): trial for trial in self.study.trials}
            trials = [trial for folder, trial in latest.items() if folder]
            trials.sort(
                key=lambda trial: (
                    _score(trial) is None,
                    -self.base.eval.sign * (_score(trial) or 0),
                )
            )
            best = None
            if trials and _score(trials[0]) is not None:
                best = str(self.out / "best.yaml")
                replace_file(Path(best), to_yaml(self.configure(trials[0].params)).encode())
        return {"best": best, "trials": [self._describe(trial) for trial in trials]}

    def _describe(self, trial: Any) -> JsonDict:
        unscored = trial.user_attrs.get("status", "unfinished")
        return {
            "path": str(self.out / trial.user_attrs["folder"]),
            "status": unscored if _score(trial) is None else "finished",
            "score": _score(trial),
            "settings": {key: json.loads(str(value)) for key, value in trial.params.items()},
        }

    def _drop(self, trial: Any, status: str) -> None:
        """Optuna ignores a failed trial, and would try the like again; a pruned one it avoids."""
        trial.set_user_attr("status", status)
        self.study.tell(trial, state=self.optuna.trial.TrialState.PRUNED)

    def _requeue_abandoned(self) -> None:
        for trial in self.study.get_trials(states=[self.optuna.trial.TrialState.RUNNING]):
            folder = trial.user_attrs.get("folder")
            if folder and (self.out / folder).exists() and self.place.is_free(folder):
                failed = self.optuna.trial.TrialState.FAIL
                told = self.study.tell(trial.number, state=failed, skip_if_finished=True)
                if told.state == failed:
                    self.study.enqueue_trial(trial.params, {"folder": folder})

    def _check_effects(self, space: Space) -> None:
        """Refuse to search a setting that has no effect, whichever one other setting is varied."""
        points = [
            {key: x}
            for key in space
            for x in (space[key][:2] if isinstance(space[key], Range) else space[key])
        ]
        idle = [idle_settings(self.configure(self._first | point), space) for point in points]
        for name in set(space).intersection(*idle):
            raise InputError(
                f"{name}: searching it would tune nothing, as it needs {idle[0][name]}."
            )

    def _check_same_plan(self) -> None:
        plan = to_jsonable_python(self.plan)
        if (first := self.study.user_attrs.get("plan")) is None:
            if any(self.out.glob("trial-*")):
                raise InputError(
                    f"{self.out} holds the trials of another study. Give the --storage that it "
                    "began with, or choose another folder with --out."
                )
            self.study.set_user_attr("plan", first := plan)
        # A sweep that began before these settings existed goes on as it began.
        self.fixed = self.fixed + [f"{x}=false" for x in _CORRECTED if x in plan and x not in first]
        self.fixed += ["eval.share=null"] * ("eval.share" not in first)
        if "env.sides" not in first:
            self.fixed += ["env.sides=false"] * self._task.spec.opposed
            self.fixed += ["env.turns=false"] * self._task.spec.watches_turns
        if "eval.mode" not in first and self.base.algo.has_partners:
            warnings.warn(
                f"The earlier trials in {self.out} were scored by self-play.", stacklevel=1
            )
        first = {"eval.mode": "max"} | first
        for name in sorted(first.keys() & plan.keys()):
            if first[name] != plan[name]:
                raise InputError(
                    f"{name}: the sweep in {self.out} began with {first[name]}, not {plan[name]}. "
                    "Give the same settings to go on with it, or choose another folder with --out."
                )

    def _distribution(self, key: str, values: Range | list[str]) -> Any:
        """Check a setting's choices, or the ends of its range, and describe it to Optuna."""
        if not isinstance(values, Range):
            for value in values:
                self.configure(self._first | {key: value})
            return self.optuna.distributions.CategoricalDistribution(values)
        tried = (self.configure(self._first | {key: end}) for end in values[:2])
        ends = [look_up(_spelled_out(experiment), key) for experiment in tried]
        whole = all(isinstance(end, int) for end in ends)
        kinds = self.optuna.distributions
        return (kinds.IntDistribution if whole else kinds.FloatDistribution)(*ends, log=values.log)

    def _sampler(self, seed: int) -> Any:
        if self.search == "bayesian":
            return self.optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True)
        return self.optuna.samplers.RandomSampler(seed % 2**32)


class _Judge(Relay):
    """Reports each evaluation's mean over seeds to the pruner, and stops the run if it says so."""

    def __init__(self, monitor: Monitor, trial: Any) -> None:
        super().__init__(monitor)
        self.trial, self.pruned = trial, False

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        settings, key = self.experiment, f"eval/{self.experiment.objective}"
        if scores := [row[key] for row in rows if key in row]:
            point = steps // settings.algo.rollout_size * settings.eval.points
            self.trial.report(fmean(scores), point // settings.total_rollouts)
            self.pruned = self.trial.should_prune()
        super().progressed(steps, rows)

    def should_stop(self) -> bool:
        return self.pruned or super().should_stop()


def _check_one_task(space: Space) -> None:
    for name in (x for x in space if x.startswith(("env.id", "env.options."))):
        warnings.warn(
            f"{name}: scores on different tasks cannot be ranked, so the best trial may only have "
            f"the easiest task. To compare them, use covey study with --grid {name}=A,B.",
            stacklevel=1,
        )


def _spelled_out(experiment: Experiment) -> JsonDict:
    """Its settings, with each group's changes in the types that its algorithm gives them."""
    learning = (name for name, group in experiment.groups.items() if group.learns)
    groups = {name: {"algo": algo_of(experiment, name).model_dump()} for name in learning}
    return overlay(experiment.model_dump(), {"groups": groups})


def _score(trial: Any) -> float | None:
    return trial.value if trial.state.name == "COMPLETE" else None
