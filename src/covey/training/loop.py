"""The training loop, which runs in Python around the compiled training step.

It trains in chunks, each of as many rollouts as take about half a second. Between chunks it
evaluates, logs and saves when those are due. `Loop._train` is the loop itself.

`launch.py` calls a `Loop`'s methods in this order: `read_sources` for a new run or `restore` for
a resumed one, then `prepare`, then `run`. That is a generator, as `chunks.py` explains.
"""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from typing import NoReturn

import jax
import numpy as np

from covey.config.experiment import Experiment
from covey.core.errors import DivergedError, EnvError, InputError, LearningWarning
from covey.core.settings import JsonDict
from covey.devices import cluster
from covey.devices.mesh import DeviceMesh, one_shard
from covey.envs.protocol import Env
from covey.evaluation.baselines import Baselines
from covey.evaluation.summary import add_group_scores, summarise
from covey.maths.arrays import Arrays, with_leaves
from covey.maths.batching import take
from covey.multiagent.config import is_population
from covey.planning.plan import check_objective
from covey.policies.policy import AbstractPolicy
from covey.runs.checkpoints import import_writer
from covey.runs.folder import METRICS, TIMES, RunFolder
from covey.runs.opponents import load_opponents
from covey.runs.references import PolicyLoader
from covey.training import saving, warm_start
from covey.training.chunks import Chunk, Request, Training
from covey.training.diagnosis import Diagnosis, Finding
from covey.training.divergence import (
    SeedMask,
    diverged_losses,
    diverged_weights,
    not_finite,
    replacement_seeds,
)
from covey.training.env_checks import EnvChecks
from covey.training.evaluations import RunEvaluations
from covey.training.monitor import Monitor
from covey.training.programs import MakePrograms, Programs
from covey.training.progress import (
    BestPolicy,
    MetricsAccumulator,
    objective_scores,
    select_by_seed,
    skipped_seeds,
)
from covey.training.run_state import RunState
from covey.training.saving import Checkpoint
from covey.training.sharding import shards_for
from covey.training.trainer import Trainer, TrainState

CHUNK_SECONDS = 0.5
"""How long a chunk should take. This bounds the delay of progress reports, and of Ctrl-C."""
CHECKPOINT_SHARE = 0.04
"""Checkpoints are spaced so that writing them takes at most this share of the time."""


class Loop:
    """One process's work on a run. The constructor validates all that it can before training.

    Args:
        make_programs: A function that gives the run programs which it shares with other runs.
        first_seed: The number of the first seed, if the seeds will be added to a stored run.

    Attributes:
        state: The training state of every seed and shard, on the devices.
        best: Each seed's best policy so far, on the host.
        metrics: The sums of the metrics since the last line of the log.
        seconds: The time spent on training, over all resumes.
        rollouts: The number of rollouts that each seed has collected.
        failed: The seeds whose numbers became NaN, which are left out of the results.
        finish_at: The rollouts after which the run is finished. A monitor may bring that forward.
        stop_at: The rollouts after which this process stops, even if the run is not finished.
    """

    state: TrainState
    best: BestPolicy
    metrics: MetricsAccumulator
    seconds: float

    def __init__(
        self,
        experiment: Experiment,
        env: Env | None,
        folder: RunFolder,
        monitor: Monitor,
        make_programs: MakePrograms | None = None,
        first_seed: int = 0,
    ) -> None:
        self._created_at = time.perf_counter()
        self.folder = folder
        self.monitor = monitor
        trainer = Trainer(experiment, env)
        self.mesh = DeviceMesh(experiment.seeds, shards_for(trainer), first_seed=first_seed)
        self.trainer = trainer.with_shards(self.mesh.shard_axes())
        self.plan = self.trainer.plan
        self.experiment = self.plan.experiment
        _check_settings(self.trainer)
        self._env_checks = EnvChecks(self.trainer)
        self.programs = (make_programs or Programs)(self.trainer, self.mesh)
        self.failed = np.zeros(experiment.seeds, bool)
        self.rollouts = 0
        self.total_rollouts = experiment.total_rollouts
        self.finish_at = self.total_rollouts
        self.stop_at = self.total_rollouts
        self.has_checkpoint = False
        self._checkpoint: Checkpoint | None = None
        self._baselines: Baselines | None = None
        self._inherited: Arrays = {}
        self._opponents: dict[str, list[AbstractPolicy]] = {}

    @property
    def steps(self) -> int:
        """The number of environment steps that each seed has taken."""
        return self.rollouts * self.experiment.algo.rollout_size

    @property
    def failed_seeds(self) -> list[int]:
        return np.flatnonzero(self.failed).tolist()

    def read_sources(self, trust: bool) -> None:
        """Check the environment, and read the weights and opponents that come from other runs."""
        self._env_checks.before_training()
        loader = PolicyLoader(trust)
        self._inherited = warm_start.inherited_arrays(self.programs, loader)
        self._load_opponents(loader)

    def _load_opponents(self, loader: PolicyLoader) -> None:
        seeds = self.mesh.seed_numbers
        whole_run = self.experiment.model_copy(update={"seeds": seeds.stop})
        plan = replace(self.plan, experiment=whole_run)
        for label, policies in load_opponents(plan, self.trainer.task.spec, loader).items():
            self._opponents[label] = policies[seeds.start :]

    def restore(self, trust: bool) -> None:
        """Read the newest checkpoint, for `run` to continue from. This writes nothing."""
        checkpoint = saving.load(self.folder, self.programs)
        if checkpoint is None:
            self.read_sources(trust)
            return
        self._checkpoint = checkpoint
        self.has_checkpoint = True
        self.rollouts = int(checkpoint.state.rollouts[0, 0])
        self.failed = checkpoint.failed
        self._env_checks.resumed()
        self._baselines = self.folder.read_baselines()
        self._load_opponents(PolicyLoader(trust))
        check_total(self.experiment, self.rollouts)
        if checkpoint.finished_early_of == self.total_rollouts:
            self.finish_at = self.rollouts

    def prepare(self) -> None:
        """Trace the evaluators, which may refuse an opponent, and begin to compile everything."""
        self._compiling = [program.compiling for program in self.programs.all]
        budget_record = self._checkpoint.budget if self._checkpoint else {}
        self.evaluations = RunEvaluations(
            self.programs, self.monitor, self.steps, self._opponents, budget_record
        )
        self._compiling += [program.compiling for program in self.evaluations.evaluator.programs]

    def run(self, before_writing: Callable[[], None]) -> Training[JsonDict | None]:
        """Train to the end and return the result. Return None if the monitor stops the run.

        Args:
            before_writing: A function to call after each chunk and before each checkpoint. Until
                its first call, a resumed run's folder is unchanged.
        """
        self._before_writing = before_writing
        self._resumed_at = self.rollouts if self.has_checkpoint else None
        self._start()
        with closing(self.trainer.collector), closing(self.evaluations.evaluator):
            try:
                return (yield from self._train_and_score())
            except EnvError as error:
                if self._has_changed:
                    self._save()
                kept = f"The run is saved at step {self.steps}, in {self.folder.path}."
                raise EnvError(f"{error}\n\n{kept}") from None

    @property
    def _has_changed(self) -> bool:
        """Whether the state differs from the checkpoint that this process began with, if any."""
        return self.rollouts != self._resumed_at

    def _train_and_score(self) -> Training[JsonDict | None]:
        compile_seconds = time.perf_counter() - self._created_at
        self._evaluate_baselines()
        self._start_diagnosis()
        if self.best.step.any():
            self._rescore_best()
        if self.rollouts == self.total_rollouts:
            self._evaluate()  # A resume may have lowered total_steps to where the run had stopped.

        yield from self._train()
        if self._has_changed:
            self._save()
        if self.rollouts < self.finish_at:
            return None

        self._env_checks.after_training()
        result = self._final_scores()
        result["steps"] = self.steps
        if self.rollouts < self.total_rollouts:
            result["finished_early"] = True
        result["parameters"] = self.programs.parameters
        result["compile_seconds"] = compile_seconds
        result["steps_per_second"] = self.steps * self.experiment.seeds / self.seconds
        self._conclude(result)
        return result

    def _conclude(self, result: JsonDict) -> None:
        self.warn_of(self.diagnosis.conclude(result))

    def _train(self) -> Training[None]:
        """Train in chunks until the run ends or the monitor stops it."""
        log = self.experiment.log
        chunk_size = 1
        counted_until = time.perf_counter()
        save_at = counted_until + log.checkpoint_seconds
        self.monitor.progressed(self.steps, [])
        # When several processes train one run, they must all take the same decisions.
        (stop,) = cluster.max_over_processes(self.monitor.should_stop())

        while self._rollouts_left and not stop:
            # A chunk ends no later than the next line of the log, or the next evaluation.
            log_at = _next_point(self.rollouts, log.points, self.total_rollouts)
            eval_at = _next_point(self.rollouts, self.experiment.eval.points, self.total_rollouts)
            until_due = min(log_at, eval_at) - self.rollouts
            count = min(chunk_size, until_due, self._rollouts_left)

            began = time.perf_counter()
            chunk = yield Request(self.programs, self.state, count, self.total_rollouts)
            waited = time.perf_counter() - began
            counted_until += waited - chunk.seconds  # The rest was the time of other runs.
            self._take(chunk)
            self._before_writing()
            ideal_size = int(chunk.rollouts / waited * CHUNK_SECONDS)
            chunk_size = max(1, min(ideal_size, 2 * chunk_size, self.programs.longest_chunk))

            scores = self._evaluate() if self.rollouts == eval_at else {}
            now = time.perf_counter()
            self.seconds += now - counted_until
            counted_until = now
            rows = self._log(scores) if self.rollouts in (log_at, eval_at) else []
            self.monitor.progressed(self.steps, rows)

            chunk_size, save_is_due, stop = cluster.max_over_processes(
                chunk_size, now >= save_at, self.monitor.should_stop()
            )
            if save_is_due and not stop and self._rollouts_left:
                self._save()
                saving_seconds = chunk.runs * (time.perf_counter() - now)
                save_at = now + max(log.checkpoint_seconds, saving_seconds / CHECKPOINT_SHARE)

    @property
    def _rollouts_left(self) -> int:
        return min(self.finish_at, self.stop_at) - self.rollouts

    def _take(self, chunk: Chunk) -> None:
        """Go on from a trained chunk, and check its metrics."""
        self.state = chunk.state
        metrics = self._env_checks.read(chunk.metrics)
        self.rollouts += chunk.rollouts
        self.metrics.add(metrics)
        for name, seeds in diverged_losses(metrics):
            self._drop_seeds(seeds, f"The {name}")

    def _log(self, scores: Arrays) -> list[JsonDict]:
        """Write a line of the log for each seed, and return the lines."""
        metric_names = set(self.metrics.sums)  # The rows leave out those with no samples yet.
        rows = self.metrics.flush_rows(self.steps, scores, self.failed, self.mesh.first_seed)
        if scores:
            self._show_monitor(rows, metric_names, scores)
        self.folder.append_log(METRICS, rows)
        self.folder.append_log(TIMES, [{"step": self.steps, "seconds": self.seconds}])
        self.warn_of(self.diagnosis.read(rows))
        return rows

    def _show_monitor(self, rows: list[JsonDict], metric_names: set[str], scores: Arrays) -> None:
        """Show the monitor an evaluation. It may add to the `rows`, and finish the run."""
        evaluated = ~self.failed & ~skipped_seeds(scores)
        if not evaluated.any():
            return
        run_state = RunState(
            rows, metric_names, scores, evaluated, self._evaluated_policy, self.best.policy
        )
        self.monitor.evaluated(run_state)
        (finished,) = cluster.max_over_processes(run_state.finished)
        if finished:
            self._finish_early()

    def _finish_early(self) -> None:
        self.finish_at = self.rollouts
        if not self.best.latest[~self.failed].all():  # A seed's budget has allowed no evaluation.
            self._evaluate()

    def warn_of(self, findings: list[Finding]) -> None:
        if cluster.is_main_process():
            for finding in findings:
                self._warn(str(finding), LearningWarning)

    def _warn(self, text: str, category: type[Warning] = UserWarning) -> None:
        if self.programs.is_shared:
            text = f"{self.folder.path}: {text}"
        warnings.warn(text, category, stacklevel=1)

    # Setting up the state.

    def _start(self) -> None:
        """Put the state on the devices, and wait until the programs have compiled."""
        import_writer()
        if self._checkpoint is None:
            self._initialise()
        else:
            self._continue_from(self._checkpoint)
            self._checkpoint = None  # This frees the host's copy, which may hold a replay buffer.
        if self._inherited:
            self._save()  # From here on, the run does not need the folders of its sources.
        wait(self._compiling)

    def _initialise(self) -> None:
        self.state = with_leaves(self.programs.init(), self.mesh.place(self._inherited))
        self.failed = np.zeros_like(self.failed)
        self.rollouts = 0
        self.seconds = 0.0
        self.metrics = MetricsAccumulator({})
        policy = self._fetch_policy(self.programs.policy(self.state))
        self.best = BestPolicy.unscored(policy, self.plan)

    def _continue_from(self, checkpoint: Checkpoint) -> None:
        self.best = checkpoint.best
        self.metrics = checkpoint.metrics
        self.seconds = checkpoint.seconds
        shapes = self.programs.shapes
        state = self.mesh.place(
            checkpoint.state._replace(collector=None), shapes._replace(collector=None)
        )
        if checkpoint.state.collector is None:
            collector = self.programs.init().collector
        else:
            collector = self.mesh.place(checkpoint.state.collector, shapes.collector)
        self.state = state._replace(collector=collector)

    def _start_diagnosis(self) -> None:
        """Show the diagnosis the log so far, so that a resume does not repeat its warnings."""
        self.diagnosis = Diagnosis(self.plan, self.trainer.task.spec, self._baselines)
        rows = self.folder.read_log(METRICS) if cluster.is_main_process() else []
        self.diagnosis.read([row for row in rows if row["step"] <= self.steps])

    # Evaluating.

    def _evaluate_baselines(self) -> None:
        """Score the random and untrained policies, unless the run did so before a resume."""
        has_evaluated = np.any(self.evaluations.budget_record().get("spent", 0))
        if self.rollouts or has_evaluated:
            return
        self._baselines = self.evaluations.baselines(self.state, self.programs.policy(self.state))
        if self._baselines:
            self.folder.write_baselines(self._baselines)

    def _rescore_best(self) -> None:
        """Score a restored best policy again, since its episodes or metric may have changed."""
        policy = self._best_on_devices()
        scores = self.evaluations.periodic(self.state, policy, self.steps, needed=True)
        score = objective_scores(scores, self.plan)
        self.best = self.best._replace(score=np.nan_to_num(score, nan=-np.inf))

    def _evaluate(self) -> Arrays:
        """Score the current policies, keep any that are the best so far, and return the scores."""
        on_devices = self.programs.policy(self.state)
        is_last = self.rollouts == self.finish_at
        scores = self.evaluations.periodic(self.state, on_devices, self.steps, is_last)
        policy = self._fetch_policy(on_devices)
        self._evaluated_policy = policy
        if scores:
            skipped = skipped_seeds(scores)
            self._drop_seeds(not_finite(scores["return"]) & ~skipped, "The return of an evaluation")
            score = objective_scores(scores, self.plan)
            groups = list(self.plan.objectives)
            self.best = self.best.consider(policy, score, self.steps, self.failed | skipped, groups)
        if self.experiment.log.snapshots:
            snapshot = select_by_seed(self.failed, self.best.policy, policy)
            saving.save_policies(self.folder, str(self.steps), snapshot)
        return scores

    def _final_scores(self) -> JsonDict:
        """Score the last policies. The best policies' scores are added under "absolute"."""
        final, best = self.evaluations.final(
            self.state, self.programs.policy(self.state), self._best_on_devices()
        )
        # The arrays are masked where a seed played fewer episodes than another.
        returns = np.ma.filled(final["return"] + best["return"], 0)
        diverged = not_finite(returns) & ~self.failed
        self._drop_seeds(diverged, "The return of an evaluation")
        if diverged.any() or not self._has_changed:
            # After a resume that did not train, saving repairs any damaged policy files.
            self._save()
        absolute = self._summarise(best) | {"steps": self.best.latest.tolist()}
        return self._summarise(final) | {"absolute": absolute}

    def _summarise(self, stats: Arrays) -> JsonDict:
        summary = summarise(stats, self.failed_seeds)
        return add_group_scores(summary, self.plan.groups, self.plan.matchups)

    def _best_on_devices(self) -> AbstractPolicy:
        with_shard_axis = take(self.best.policy, np.s_[:, None])
        return self.mesh.place(with_shard_axis)

    # Saving, and going on without the seeds that fail.

    def _save(self) -> None:
        policy = self._fetch_policy(self.programs.policy(self.state))
        self._drop_seeds(diverged_weights(policy), "A weight")
        self._before_writing()
        budget = self.evaluations.budget_record()
        state = self.programs.arrays(self.state)
        checkpoint = Checkpoint(state, self.best, self.metrics, self.seconds, self.failed, budget)
        if self.rollouts == self.finish_at < self.total_rollouts:
            checkpoint = checkpoint._replace(finished_early_of=self.total_rollouts)
        saving.save(self.folder, self.steps, checkpoint, policy)

    def _drop_seeds(self, seeds: SeedMask, quantity: str) -> None:
        """Go on without the seeds whose `quantity` is not finite. Stop if no others can go on."""
        if not seeds.any():
            return
        newly_failed = seeds & ~self.failed
        seed = self.mesh.first_seed + np.argmax(newly_failed)
        problem = f"{quantity} of seed {seed} became NaN or infinite"
        failed = self.failed | seeds
        if not self._can_go_on_without(failed):
            self._stop_diverged(problem)
        if newly_failed.any():
            self._warn(f"{problem} by step {self.steps}. The other seeds go on.")
        self.state = self.programs.with_seeds(self.state, replacement_seeds(failed))
        self.failed = failed

    def _can_go_on_without(self, failed: SeedMask) -> bool:
        return not (failed.all() or is_population(self.experiment.algo))

    def _stop_diverged(self, problem: str) -> NoReturn:
        failed_at = self.steps
        if self.rollouts and not self.folder.checkpoints.steps():
            self._initialise()  # The only good state to leave behind is that of step 0.
            self._save()
        kept = max(self.folder.checkpoints.steps(), default=0)
        raise DivergedError(
            f"{problem} by step {failed_at}, so training stopped. The last good checkpoint, from "
            f"step {kept}, is kept in {self.folder.path}. Check that rewards and observations are "
            "finite, or try a new run with a lower algo.lr."
        )

    def _fetch_policy(self, on_devices: AbstractPolicy) -> AbstractPolicy:
        """Copy each seed's policy to the host. All the shards of a seed should hold the same."""
        policy = self.mesh.fetch(on_devices)
        shards_agree = all(
            np.allclose(leaf, leaf[:, :1], rtol=1e-4, atol=1e-6, equal_nan=True)
            for leaf in jax.tree.leaves(policy)
        )
        if not shards_agree:
            warnings.warn(
                "The shards of a seed hold different policies, and only the first is saved. "
                f"{self.experiment.algo.name} must combine each shard's gradients and statistics "
                "with shards.sum.",
                stacklevel=1,
            )
        return one_shard(policy)


def check_total(experiment: Experiment, rollouts: int) -> None:
    """Raise an error if a run that has taken these rollouts is already beyond its total."""
    if rollouts > experiment.total_rollouts:
        steps = rollouts * experiment.algo.rollout_size
        raise InputError(
            f"total_steps: the run has already taken {steps} steps. Give that or more."
        )


def _next_point(rollouts: int, points: int, total: int) -> int:
    """Return the next point after `rollouts`, of `points` evenly spaced ones up to `total`."""
    points_passed = rollouts * points // total
    return ((points_passed + 1) * total + points - 1) // points  # The division rounds up.


def _check_settings(trainer: Trainer) -> None:
    """Raise an error, or warn, if the settings do not suit the environment or the run's length."""
    experiment = trainer.experiment
    check_objective(trainer.plan, trainer.task)
    workload = trainer.learner.workload()
    if workload.whole_episodes and not trainer.task.horizon_known:
        raise InputError(
            "env.max_steps: a replay of whole episodes must know how long they can be, and this "
            "environment declares no limit. Set env.max_steps, or algo.replay.kind=windows."
        )
    if experiment.total_rollouts <= workload.idle_rollouts:
        warnings.warn(
            "Nothing will be learned, because the run ends before its first update, which needs "
            f"{(workload.idle_rollouts + 1) * experiment.algo.rollout_size} steps. "
            "Raise total_steps, or lower algo.warmup_steps.",
            stacklevel=1,
        )
    if experiment.total_rollouts * workload.updates >= 2**31:
        raise InputError(
            "total_steps: the run would take over 2³¹ gradient steps, which is more than covey can "
            "count. Lower total_steps, or raise algo.num_envs."
        )
