"""A sweep's trials: Optuna proposes each run, and is told how it went. This needs the extra."""

import json
import math
import warnings
from collections.abc import Iterator
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState
from pydantic_core import to_jsonable_python

from covey.config.loading import to_yaml
from covey.config.space import Range
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.core.system import replace_file
from covey.experiments.queue import Failure, Job, RunQueue, objective_scores
from covey.experiments.reuse import why_outdated
from covey.experiments.search import Search
from covey.experiments.storage import open_storage, watching_database
from covey.planning.plan import read_plan
from covey.training.monitor import Monitor, MonitorWrapper

UNPRUNED_TRIALS = 3
"""No trial is pruned until this many have finished."""


class SweepTrials:
    """One process's view of the Optuna study. Use it under the queue's lock.

    A running trial whose folder is free was interrupted or killed. A new Optuna trial then takes
    over the folder and resumes it, so a folder's latest trial is the one that counts.
    """

    def __init__(self, search: Search, queue: RunQueue, url: str | None, prune: bool) -> None:
        """Open the study or make it, and refuse one that began otherwise."""
        self._search = search
        self._queue = queue
        pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
        if prune:
            pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS, search.base.eval.points // 3)
        self._study = optuna.create_study(
            study_name=queue.folder.resolve().name if url else "sweep",
            storage=open_storage(url, queue.folder),
            pruner=pruner,
            direction="maximize" if search.base.eval.sign > 0 else "minimize",
            load_if_exists=True,
        )
        self._check_same_plan()
        self._check_stored_runs()

    def jobs(self, trials: int | None, monitor: Monitor) -> Iterator[tuple[Job, Monitor]]:
        """Propose interrupted trials, then new ones, and last those that failed before."""
        budget = self._search.budget(trials)
        failed = [trial.number for trial in self._latest() if _status(trial) == "failed"]
        while trial := self._ask(budget, failed):
            folder = trial.user_attrs.get("folder", f"trial-{trial.number}")
            (self._queue.folder / folder).mkdir(exist_ok=True)
            trial.set_user_attr("folder", folder)
            try:
                experiment = self._search.configure(trial.params)
            except InputError as error:  # Its settings do not go together.
                self._queue.warn_of(folder, Failure("refused", str(error)))
                self._drop(trial, "refused")
                continue
            self._current = _PruningMonitor(monitor, trial)
            yield Job(folder, experiment), self._current

    def record(self, job: Job, failure: Failure | None) -> None:
        """Tell Optuna how the latest job ended. An interrupted trial is left as running."""
        trial = self._current.trial
        run = self._queue.stored(job.place)
        if failure:
            self._drop(trial, failure.status)
        elif run and run.result:
            (scores,) = objective_scores(run).values()
            if math.isfinite(score := fmean(scores)):
                self._study.tell(trial, score)
            else:
                self._drop(trial, "diverged")
        elif self._current.pruned:
            self._drop(trial, "pruned")
        self._write_best()

    def summarise(self) -> JsonDict:
        """Write the best settings, and list the trials, best first."""
        unscored = [trial for trial in self._latest() if trial.state != TrialState.COMPLETE]
        return {
            "best": self._write_best(),
            "metric": self._search.objective,
            "trials": [self._describe(trial) for trial in self._ranked() + unscored],
        }

    def _ranked(self) -> list[FrozenTrial]:
        scored = [trial for trial in self._latest() if trial.state == TrialState.COMPLETE]
        return sorted(scored, key=lambda trial: -self._search.base.eval.sign * (trial.value or 0))

    def _write_best(self) -> str | None:
        """Return the path of best.yaml, or None if no trial has finished."""
        if not (ranked := self._ranked()):
            return None
        winner = self._search.configure(ranked[0].params)
        fresh = winner.model_copy(update={"seed": self._unused_seed()})
        path = self._queue.folder / "best.yaml"
        replace_file(path, to_yaml(fresh).encode("utf-8"))
        return str(path)

    def _latest(self) -> list[FrozenTrial]:
        """Return each folder's latest trial."""
        latest = {trial.user_attrs.get("folder"): trial for trial in self._study.trials}
        return [trial for folder, trial in latest.items() if folder]

    def _ask(self, budget: float, failed: list[int]) -> Trial | None:
        """Return the next trial, or None if there is no more to do. `failed` is used up."""
        self._requeue_abandoned()
        latest = self._latest()
        waiting = self._study.get_trials(states=[TrialState.WAITING])
        if len(latest) < budget:
            if self._search.grid and not waiting:
                self._study.enqueue_trial(self._search.grid[len(latest)])
        elif not any(trial.user_attrs for trial in waiting):
            again = next((x for x in latest if x.number in failed and self._can_take(x)), None)
            if again is None:
                return None
            self._requeue(again)
        seed = ((self._search.base.seed << 16) + len(self._study.trials)) % 2**32
        if self._search.method == "bayesian":
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        else:
            self._study.sampler = optuna.samplers.RandomSampler(seed)
        return self._study.ask({key: _distribution(x) for key, x in self._search.space.items()})

    def _requeue_abandoned(self) -> None:
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if self._can_take(trial):
                told = self._study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
                if told.state == TrialState.FAIL:
                    self._requeue(trial)

    def _can_take(self, trial: FrozenTrial) -> bool:
        """Workers that share only a database cannot see each other's folders."""
        folder = trial.user_attrs.get("folder", "")
        return (
            bool(folder) and (self._queue.folder / folder).exists() and self._queue.is_free(folder)
        )

    def _requeue(self, trial: FrozenTrial) -> None:
        self._study.enqueue_trial(trial.params, {"folder": trial.user_attrs["folder"]})

    def _drop(self, trial: Trial, status: str) -> None:
        """Optuna ignores a failed trial, and would try the like again; a pruned one it avoids."""
        trial.set_user_attr("status", status)
        self._study.tell(trial, state=TrialState.PRUNED)

    def _unused_seed(self) -> int:
        """The winner was partly chosen for its luck, which its own seed would repeat."""
        seed = self._search.base.seed
        used = {seed, *(int(trial.params.get("seed", seed)) for trial in self._study.trials)}
        while seed in used:
            seed = (seed + 1) % 2**31
        return seed

    def _describe(self, trial: FrozenTrial) -> JsonDict:
        folder = trial.user_attrs["folder"]
        run = self._queue.stored(folder) if trial.state == TrialState.COMPLETE else None
        by_objective = objective_scores(run) if run else {}
        return {
            "path": str(self._queue.folder / folder),
            "status": _status(trial),
            "score": trial.value if trial.state == TrialState.COMPLETE else None,
            "scores": next(iter(by_objective.values()), []),
            "settings": {key: json.loads(str(value)) for key, value in trial.params.items()},
        }

    def _check_same_plan(self) -> None:
        """The plan also binds workers that cannot see the earlier trials' folders."""
        folder = self._queue.folder
        plan = to_jsonable_python(self._search.plan())
        first = self._study.user_attrs.get("plan")
        if first is None:
            if any(folder.glob("trial-*")):
                raise InputError(
                    f"{folder} holds the trials of another study. Give the --storage that it "
                    "began with, or choose another folder with --out."
                )
            self._study.set_user_attr("plan", plan)
            return
        if "eval.mode" not in first and self._search.base.algo.has_partners:  # It is of format 1.
            warnings.warn(f"The earlier trials in {folder} were scored by self-play.", stacklevel=1)
        names = first.keys() & plan.keys()
        if "env.format" not in first and self._search.oldest:
            # Plans are not migrated, so an old sweep's settings are compared by its runs.
            names &= {"search", "searched", "total_steps", *self._search.space}
        for name in sorted(names):
            if first[name] != plan[name]:
                raise InputError(
                    f"{name}: the sweep in {folder} began with {first[name]}, not {plan[name]}. "
                    "Give the same settings to go on with it, or choose another folder with --out."
                )

    def _check_stored_runs(self) -> None:
        """A score that has steered the search cannot be taken back, so its run must still hold."""
        for trial in self._latest():
            folder = trial.user_attrs["folder"]
            run = self._queue.stored(folder)
            if run is None:
                continue
            reason = why_outdated(run)
            if reason and _status(trial) in ("finished", "pruned", "diverged"):
                raise InputError(
                    f"The sweep cannot go on, because {reason} since {run.path} was trained. "
                    "Undo that change, or begin a new sweep in another folder with --out."
                )
            if trial.params:  # One that is waiting to be resumed has none yet.
                self._queue.check(Job(folder, self._search.configure(trial.params)))


class _PruningMonitor(MonitorWrapper):
    """Reports each evaluation's mean over seeds to the pruner, and stops the run if it says so."""

    def __init__(self, monitor: Monitor, trial: Trial) -> None:
        super().__init__(monitor)
        self.trial = trial
        self.pruned = False

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        settings = self.experiment
        key = f"eval/{read_plan(settings).objective}"
        if scores := [row[key] for row in rows if key in row]:
            point = steps // settings.algo.rollout_size * settings.eval.points
            with watching_database():  # Its failure is not this trial's.
                self.trial.report(fmean(scores), point // settings.total_rollouts)
                self.pruned = self.trial.should_prune()
        super().progressed(steps, rows)

    def should_stop(self) -> bool:
        return self.pruned or super().should_stop()


def _status(trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return "finished"
    return trial.user_attrs.get("status", "unfinished")


def _distribution(values: Range | list[str]) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return optuna.distributions.IntDistribution(values.low, values.high, log=values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)
