"""A sweep's trials: Optuna proposes the settings of each run, and receives its score.

This module needs the `sweep` extra.
"""

import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState
from pydantic_core import to_jsonable_python

from covey.config.experiment import Experiment
from covey.config.loading import to_yaml
from covey.config.space import Range
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.core.system import replace_file
from covey.experiments.queue import Failure, Job, JobBatch, RunQueue, objective_scores
from covey.experiments.search import Search
from covey.experiments.storage import open_storage, reporting_database_errors
from covey.planning.plan import read_plan
from covey.runs.ancestry import why_outdated
from covey.runs.migrations.experiments import comparable_sweep_settings, sweep_ignored_partners
from covey.training.monitor import Monitor, MonitorWrapper

_TRIALS_BEFORE_PRUNING = 3
"""No trial is pruned until this many have finished."""
_DEFINITION_KEY = "plan"
"""The attribute of Optuna's study that holds `Search.definition`."""


class SweepTrials:
    """One process's view of the Optuna study. Use it under the queue's lock.

    If Optuna has a trial as running but no worker holds its folder, the trial was interrupted or
    killed. A new Optuna trial then takes over the folder and resumes the run. So only each folder's
    latest trial counts.
    """

    def __init__(self, search: Search, queue: RunQueue, url: str | None, prune: bool) -> None:
        """Open or create Optuna's study. Raise an error if it began with other settings."""
        self._search = search
        self._queue = queue
        pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
        if prune:
            pruner = optuna.pruners.MedianPruner(
                n_startup_trials=_TRIALS_BEFORE_PRUNING, n_warmup_steps=search.base.eval.points // 3
            )
        self._study = optuna.create_study(
            study_name=queue.folder.resolve().name if url else "sweep",
            storage=open_storage(url, queue.folder),
            pruner=pruner,
            direction="maximize" if search.base.eval.sign > 0 else "minimize",
            load_if_exists=True,
        )
        self._check_same_definition()
        self._check_stored_runs()

    def jobs(self, trials: int | None, monitor: Monitor) -> Iterator[JobBatch]:
        """Yield interrupted trials first, then new trials, and last the trials that had failed."""
        budget = self._search.budget(trials)
        failed = [trial.number for trial in self._latest() if _status(trial) == "failed"]
        while trial := self._ask(budget, failed):
            folder = trial.user_attrs.get("folder", f"trial-{trial.number}")
            (self._queue.folder / folder).mkdir(exist_ok=True)
            trial.set_user_attr("folder", folder)
            try:
                experiment = self._search.configure(trial.params)
            except InputError as error:  # The sampled settings do not go together.
                self._queue.warn_of_failure(folder, Failure("refused", str(error)))
                self._end_unscored(trial, "refused")
                continue
            self._current = _PruningMonitor(monitor, trial)
            yield [(Job(folder, experiment), self._current)]

    def record(self, job: Job, failure: Failure | None) -> None:
        """Tell Optuna how the latest job ended. An interrupted trial is left as running."""
        trial = self._current.trial
        run = self._queue.stored(job.subfolder)
        if failure:
            self._end_unscored(trial, failure.status)
        elif run and run.result:
            (scores,) = objective_scores(run).values()
            score = fmean(scores)
            if math.isfinite(score):
                self._study.tell(trial, score)
            else:
                self._end_unscored(trial, "diverged")
        elif self._current.pruned:
            self._end_unscored(trial, "pruned")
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
        """Return the finished trials, best first."""
        sign = self._search.base.eval.sign
        scored = [trial for trial in self._latest() if trial.state == TrialState.COMPLETE]
        return sorted(scored, key=lambda trial: -sign * (trial.value or 0))

    def _write_best(self) -> str | None:
        """Write best.yaml and return its path, or return None if no trial has finished."""
        ranked = self._ranked()
        if not ranked:
            return None
        winner = self._search.configure(ranked[0].params)
        reseeded = winner.model_copy(update={"seed": self._unused_seed()})
        path = self._queue.folder / "best.yaml"
        replace_file(path, to_yaml(reseeded).encode("utf-8"))
        return str(path)

    def _latest(self) -> list[FrozenTrial]:
        """Return each folder's latest trial."""
        latest = {trial.user_attrs.get("folder"): trial for trial in self._study.trials}
        return [trial for folder, trial in latest.items() if folder]

    def _ask(self, budget: float, failed: list[int]) -> Trial | None:
        """Return the next trial, or None if there is no more to do.

        `failed` has the numbers of the trials to try again once the budget is spent. A retry gets a
        new number, so no trial is retried twice.
        """
        self._requeue_abandoned()
        latest = self._latest()
        waiting = self._study.get_trials(states=[TrialState.WAITING])
        if len(latest) < budget:
            if self._search.grid and not waiting:
                self._study.enqueue_trial(self._search.grid[len(latest)])
        elif not any(trial.user_attrs for trial in waiting):  # No folder is waiting to be resumed.
            retries = (trial for trial in latest if trial.number in failed)
            retry = next(filter(self._can_take_over, retries), None)
            if retry is None:
                return None
            self._requeue(retry)

        # Each trial gets a different seed, or else separate workers would draw the same settings.
        seed = ((self._search.base.seed << 16) + len(self._study.trials)) % 2**32
        if self._search.method == "bayesian":
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        else:
            self._study.sampler = optuna.samplers.RandomSampler(seed)
        distributions = {name: _distribution(values) for name, values in self._search.space.items()}
        return self._study.ask(distributions)

    def _requeue_abandoned(self) -> None:
        """Close each running trial that no worker holds, and queue a new trial to resume it."""
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if self._can_take_over(trial):
                closed = self._study.tell(
                    trial.number, state=TrialState.FAIL, skip_if_finished=True
                )
                if closed.state == TrialState.FAIL:
                    self._requeue(trial)

    def _can_take_over(self, trial: FrozenTrial) -> bool:
        """Return whether the trial's folder is free, and is on this worker's disk.

        Workers that share only a database cannot see each other's folders.
        """
        folder = trial.user_attrs.get("folder")
        if not folder or not (self._queue.folder / folder).exists():
            return False
        return self._queue.is_free(folder)

    def _requeue(self, trial: FrozenTrial) -> None:
        self._study.enqueue_trial(trial.params, {"folder": trial.user_attrs["folder"]})

    def _end_unscored(self, trial: Trial, status: str) -> None:
        """End a trial that has no score, and record why.

        Optuna is told that the trial was pruned, because its sampler then avoids similar settings.
        It would ignore a failed trial.
        """
        trial.set_user_attr("status", status)
        self._study.tell(trial, state=TrialState.PRUNED)

    def _unused_seed(self) -> int:
        """Return a seed that no trial had. The best trial's seed would repeat that trial's luck."""
        seed = self._search.base.seed
        used = {seed} | {int(trial.params.get("seed", seed)) for trial in self._study.trials}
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

    def _check_same_definition(self) -> None:
        """Store the sweep's definition, or raise an error if it differs from the stored one.

        It is kept in Optuna's study, so it also binds workers that cannot see the earlier trials.
        """
        folder = self._queue.folder
        definition = to_jsonable_python(self._search.definition())
        stored = self._study.user_attrs.get(_DEFINITION_KEY)
        if stored is None:
            if any(folder.glob("trial-*")):
                raise InputError(
                    f"{folder} holds the trials of another study. Give the --storage that it "
                    "began with, or choose another folder with --out."
                )
            self._study.set_user_attr(_DEFINITION_KEY, definition)
            return

        if self._search.plan.scored_with_partners and sweep_ignored_partners(stored):
            warnings.warn(f"The earlier trials in {folder} were scored by self-play.", stacklevel=1)
        names = stored.keys() & definition.keys()
        if self._search.oldest_trial:
            names &= comparable_sweep_settings(stored, self._search.space)
        for name in sorted(names):
            if stored[name] != definition[name]:
                raise InputError(
                    f"{name}: the sweep in {folder} began with {stored[name]}, not "
                    f"{definition[name]}. Give the same settings to go on with it, or choose "
                    "another folder with --out."
                )

    def _check_stored_runs(self) -> None:
        """Raise an error if a stored trial's settings, code or source policies have changed.

        Such a trial cannot be trained again, because its score has already steered the search.
        """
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
            if trial.params:  # A trial that is waiting to be resumed has no params yet.
                self._queue.check(Job(folder, self._search.configure(trial.params)))


class _PruningMonitor(MonitorWrapper):
    """A monitor that sends each evaluation to Optuna's pruner, and stops a run that is pruned."""

    def __init__(self, monitor: Monitor, trial: Trial) -> None:
        super().__init__(monitor)
        self.trial = trial
        self.pruned = False

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        super().started(path, experiment, record)
        self._score_key = f"eval/{read_plan(experiment).objective}"

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        experiment = self.experiment
        if scores := [row[self._score_key] for row in rows if self._score_key in row]:
            # Trials may differ in length, so they are compared by the number of the evaluation.
            rollouts = steps // experiment.algo.rollout_size
            evaluation = rollouts * experiment.eval.points // experiment.total_rollouts
            with reporting_database_errors():  # A failing database is no fault of this trial.
                self.trial.report(fmean(scores), evaluation)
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
