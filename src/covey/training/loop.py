"""The host's side of training: run compiled chunks, and between them log, evaluate and save."""

import time
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import closing
from typing import Any, NoReturn

import jax
import numpy as np
from jaxtyping import Float

from covey.config.experiment import Experiment
from covey.core.errors import DivergedError, EnvError, InputError, LearningWarning
from covey.core.settings import JsonDict
from covey.devices import cluster
from covey.devices.mesh import DeviceMesh, choose_shards, one_shard
from covey.envs.protocol import Env
from covey.evaluation.baselines import Baselines
from covey.evaluation.summary import add_group_scores, summarise
from covey.maths.arrays import Arrays, with_leaves
from covey.maths.batching import take
from covey.planning.plan import check_objective
from covey.policies.policy import AbstractPolicy
from covey.runs.checkpoints import import_writer
from covey.runs.folder import METRICS, TIMES, RunFolder
from covey.runs.opponents import load_opponents
from covey.runs.references import PolicyLoader
from covey.training import saving, warm_start
from covey.training.diagnosis import Diagnosis, Finding
from covey.training.env_checks import EnvChecks
from covey.training.evaluations import RunEvaluations
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.progress import BestPolicy, MetricsAccumulator, by_seed
from covey.training.saving import Saved
from covey.training.trainer import Trainer, TrainState

CHUNK_SECONDS = 0.5
CHECKPOINT_SHARE = 0.04


class Loop:
    """One process's work on a run. Making it checks everything that can be checked beforehand."""

    state: TrainState
    best: BestPolicy
    metrics: MetricsAccumulator
    seconds: float

    def __init__(
        self, experiment: Experiment, env: Env | None, folder: RunFolder, monitor: Monitor
    ) -> None:
        self._began = time.perf_counter()
        self.folder = folder
        self.monitor = monitor
        trainer = Trainer(experiment, env)
        shards = choose_shards(experiment.shards, experiment.seeds, trainer.plan.sharded_sizes)
        self.mesh = DeviceMesh(experiment.seeds, shards)
        self.trainer = trainer.with_shards(self.mesh.shard_axes())
        self.plan = self.trainer.plan
        self.experiment = self.plan.experiment
        _check_settings(self.trainer)
        self._checks = EnvChecks(self.trainer)
        self.programs = Programs(self.trainer, self.mesh)
        self.failed = np.zeros(experiment.seeds, bool)
        self.rollouts, self.total = 0, experiment.total_rollouts
        self.has_checkpoint = False
        self._saved: Saved | None = None
        self._baselines: Baselines | None = None
        self._inherited: Arrays = {}
        self._opponents: dict[str, list[AbstractPolicy]] = {}

    @property
    def steps(self) -> int:
        return self.rollouts * self.experiment.algo.rollout_size

    @property
    def failed_seeds(self) -> list[int]:
        return np.flatnonzero(self.failed).tolist()

    def inherit(self, trust: bool) -> None:
        """Read what a run that has no checkpoint takes from other runs."""
        self._checks.before_training()
        loader = PolicyLoader(trust)
        self._inherited = warm_start.inherited(self.programs, loader)
        self._opponents = load_opponents(self.plan, self.trainer.task.spec, loader)

    def restore(self, trust: bool) -> None:
        """Have `run` go on from the newest checkpoint. This changes nothing in the folder."""
        self._saved = saving.load(self.folder, self.programs)
        self.has_checkpoint = self._saved is not None
        self.rollouts = int(self._saved.state.rollouts[0, 0]) if self._saved else 0
        if self._saved is None:
            self.inherit(trust)
        else:
            self._checks.resumed()
            self.failed, self._baselines = self._saved.failed, self.folder.read_baselines()
            self._opponents = load_opponents(self.plan, self.trainer.task.spec, PolicyLoader(trust))
        if self.rollouts > self.total:
            raise InputError(f"total_steps: the run has already taken {self.steps}. Ask for more.")

    def prepare(self) -> None:
        """Trace the evaluators, which may refuse an opponent, and begin to compile everything."""
        self._compiling = [program.compiling for program in self.programs.all]
        record = self._saved.budget if self._saved else {}
        self.evaluations = RunEvaluations(
            self.programs, self.monitor, self.steps, self._opponents, record
        )
        self._compiling += [program.compiling for program in self.evaluations.evaluator.programs]

    def run(self, before_writing: Callable[[], None]) -> JsonDict | None:
        """Train to the end and return the result; or None, if asked to stop before that.

        `before_writing` is called once the run has trained, and before each checkpoint.
        """
        self._before_writing = before_writing
        self._resumed_at = self.rollouts if self.has_checkpoint else None
        self._start()
        with closing(self.trainer.collector), closing(self.evaluations.evaluator):
            try:
                return self._finish()
            except EnvError as error:
                if self._has_changed:
                    self._save()
                kept = f"The run is saved at step {self.steps}, in {self.folder.path}."
                raise EnvError(f"{error}\n\n{kept}") from None

    @property
    def _has_changed(self) -> bool:
        """Whether the state differs from the checkpoint that this process began with, if any."""
        return self.rollouts != self._resumed_at

    def _finish(self) -> JsonDict | None:
        compile_seconds = time.perf_counter() - self._began
        self._evaluate_baselines()
        if self.best.step.any():  # It may have been scored on other episodes, or by another metric.
            scores = self.evaluations.periodic(
                self.state, self._placed_best(), self.steps, needed=True
            )
            score = self._objective(scores)
            self.best = self.best._replace(score=np.nan_to_num(score, nan=-np.inf))
        if self.rollouts == self.total:
            self._evaluate()  # The run may have been cut down to where it had stopped.
        self._train()
        if self._has_changed:
            self._save()
        if self.rollouts < self.total:
            return None
        self._checks.after_training()
        policies = self.programs.policy(self.state), self._placed_best()
        final, best = self.evaluations.final(self.state, *policies)
        # The arrays are masked where a seed played fewer episodes than another.
        returns = np.ma.filled(final["return"] + best["return"], 0)
        spoilt = ~np.isfinite(returns).all(1) & ~self.failed
        if spoilt.any():
            self._fail(spoilt, "The return of an evaluation")
        if spoilt.any() or not self._has_changed:  # A resume writes damaged policies again.
            self._save()
        result = self._summarise(final) | {
            "absolute": self._summarise(best) | {"steps": self.best.latest.tolist()},
            "steps": self.steps,
            "compile_seconds": compile_seconds,
            "steps_per_second": self.steps * self.experiment.seeds / self.seconds,
        }
        _warn(self.diagnosis.conclude(result))
        return result

    def _evaluate_baselines(self) -> None:
        """Score the baselines, once in a run's life; and catch up on what its log has shown."""
        if not (self.rollouts or np.any(self.evaluations.budget_record().get("spent", 0))):
            self._baselines = self.evaluations.baselines(
                self.state, self.programs.policy(self.state)
            )
            if self._baselines:
                self.folder.write_baselines(self._baselines)
        self.diagnosis = Diagnosis(self.plan, self.trainer.task.spec, self._baselines)
        rows = self.folder.read_log(METRICS) if cluster.leads() else []
        self.diagnosis.read([row for row in rows if row["step"] <= self.steps])

    def _summarise(self, stats: Arrays) -> JsonDict:
        summary = summarise(stats, self.failed_seeds)
        return add_group_scores(summary, self.plan.groups, self.plan.matchups)

    def _start(self) -> None:
        import_writer()
        if self._saved is None:
            self._begin()
        else:
            (state, self.best, self.metrics, self.seconds, *_), self._saved = self._saved, None
            collector, shapes = state.collector, self.programs.shapes
            state = self.mesh.place(state._replace(collector=None), shapes._replace(collector=None))
            self.state = state._replace(
                collector=self.programs.init().collector
                if collector is None
                else self.mesh.place(collector, shapes.collector)
            )
        if self._inherited:
            self._save()  # From here on the run needs no other.
        wait(self._compiling)

    def _begin(self) -> None:
        self.state = with_leaves(self.programs.init(), self.mesh.place(self._inherited))
        self.failed = np.zeros_like(self.failed)
        self.rollouts, self.seconds, self.metrics = 0, 0.0, MetricsAccumulator({})
        policy = self._on_host(self.programs.policy(self.state))
        self.best = BestPolicy.unscored(policy, self.plan)

    def _train(self) -> None:
        chunk, clock = 1, time.perf_counter()
        save_at = clock + self.experiment.log.checkpoint_seconds
        self.monitor.progressed(self.steps, [])
        (stop,) = cluster.agree(self.monitor.should_stop())
        while self.rollouts < self.total and not stop:
            points = (self.experiment.log.points, self.experiment.eval.points)
            log_at, eval_at = (_next_point(self.rollouts, n, self.total) for n in points)
            count = min(chunk, log_at - self.rollouts, eval_at - self.rollouts)

            began = time.perf_counter()
            self._advance(count)
            self._before_writing()
            pace = count / (time.perf_counter() - began)
            chunk = max(1, min(int(pace * CHUNK_SECONDS), 2 * chunk, self.programs.longest_chunk))

            scores = self._evaluate() if self.rollouts == eval_at else {}
            now = time.perf_counter()
            self.seconds, clock = self.seconds + now - clock, now
            rows = self._log(scores) if self.rollouts in (log_at, eval_at) else []
            self.monitor.progressed(self.steps, rows)

            chunk, due, stop = cluster.agree(chunk, now >= save_at, self.monitor.should_stop())
            if due and not stop and self.rollouts < self.total:
                self._save()
                pause = (time.perf_counter() - now) / CHECKPOINT_SHARE
                save_at = now + max(self.experiment.log.checkpoint_seconds, pause)

    def _advance(self, count: int) -> None:
        self.state, metrics = self.programs.train(self.state, count, self.total)
        metrics = self._checks.read(metrics)
        self.rollouts += count
        self.metrics.add(metrics)
        for name in [
            x for end in ("loss", "grad_norm") for x in metrics if x.split("/")[-1] == end
        ]:
            finite = np.isfinite(metrics[name].total).reshape(len(self.failed), -1).all(1)
            self._fail(~finite, f"The {name}")

    def _evaluate(self) -> Arrays:
        placed = self.programs.policy(self.state)
        scores = self.evaluations.periodic(
            self.state, placed, self.steps, self.rollouts == self.total
        )
        policy = self._on_host(placed)
        if scores:
            put_off = np.isnan(scores["episode_length"])  # These seeds' budgets were too small.
            self._fail(~np.isfinite(scores["return"]) & ~put_off, "The return of an evaluation")
            score, sides = self._objective(scores), list(self.plan.objectives)
            self.best = self.best.consider(policy, score, self.steps, self.failed | put_off, sides)
        if self.experiment.log.snapshots:
            kept = by_seed(self.failed, self.best.policy, policy)
            saving.save_policies(self.folder, str(self.steps), kept)
        return scores

    def _objective(self, scores: Arrays) -> Float[np.ndarray, "seed ..."]:
        each = [scores[name] for name in self.plan.objectives.values()]
        return self.experiment.eval.sign * (np.stack(each, 1) if len(each) > 1 else each[0])

    def _placed_best(self) -> AbstractPolicy:
        return self.mesh.place(take(self.best.policy, np.s_[:, None]))

    def _log(self, scores: Arrays) -> list[JsonDict]:
        rows = []
        for seed, row in enumerate(self.metrics.flush()):
            if scores and not np.isnan(scores["episode_length"][seed]):
                row |= {f"eval/{name}": values[seed].tolist() for name, values in scores.items()}
            rows.append(
                {"step": self.steps, "seed": seed}
                | ({"failed": True} if self.failed[seed] else row)
            )
        self.folder.append_log(METRICS, rows)
        self.folder.append_log(TIMES, [{"step": self.steps, "seconds": self.seconds}])
        _warn(self.diagnosis.read(rows))
        return rows

    def _save(self) -> None:
        policy = self._on_host(self.programs.policy(self.state))
        finite = [
            np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(policy) if x.size
        ]
        self._fail(~np.all(finite, axis=0), "A weight")
        self._before_writing()
        budget = self.evaluations.budget_record()
        saved = Saved(self.state, self.best, self.metrics, self.seconds, self.failed, budget)
        saving.save(self.folder, self.steps, saved, policy)

    def _fail(self, seeds: Any, what: str) -> None:
        """Go on without the seeds in this mask. Their places take copies of a sound seed."""
        if not seeds.any():
            return
        what = f"{what} of seed {np.argmax(seeds & ~self.failed)} became NaN or infinite"
        if (failed := self.failed | seeds).all() or self.experiment.algo.couples_seeds:
            self._diverge(what)
        if (failed != self.failed).any():
            warnings.warn(f"{what} by step {self.steps}. The other seeds go on.", stacklevel=1)
        sources = np.where(failed, np.argmin(failed), np.arange(len(failed)))
        self.failed, self.state = failed, self.programs.with_seeds(self.state, sources)

    def _diverge(self, what: str) -> NoReturn:
        failed_at = self.steps
        if not self.folder.checkpoints.steps() and self.rollouts:
            self._begin()
            self._save()
        kept = max(self.folder.checkpoints.steps(), default=0)
        raise DivergedError(
            f"{what} by step {failed_at}, so training stopped. The last good checkpoint, from step "
            f"{kept}, is kept in {self.folder.path}. Check that rewards and observations are "
            "finite, or try a new run with a lower algo.lr."
        )

    def _on_host(self, placed: AbstractPolicy) -> AbstractPolicy:
        """Each seed's policy."""
        policy = self.mesh.fetch(placed)
        if not all(
            np.allclose(x, x[:, :1], 1e-4, 1e-6, equal_nan=True) for x in jax.tree.leaves(policy)
        ):
            warnings.warn(
                "The shards of a seed hold different policies, and only the first is saved. "
                f"{self.experiment.algo.name} should pass what changes them through shards.sum.",
                stacklevel=1,
            )
        return one_shard(policy)


def _warn(findings: list[Finding]) -> None:
    for finding in findings if cluster.leads() else ():
        warnings.warn(str(finding), LearningWarning, stacklevel=1)


def _next_point(rollouts: int, points: int, total: int) -> int:
    """The first of `points` evenly spaced rollouts, the last being `total`, after `rollouts`."""
    return -(-(rollouts * points // total + 1) * total // points)


def _check_settings(trainer: Trainer) -> None:
    experiment = trainer.experiment
    check_objective(trainer.plan, trainer.task)
    work = trainer.learner.workload()
    if work.whole_episodes and not trainer.task.horizon_known:
        raise InputError(
            "env.max_steps: a replay of whole episodes must know how long they can be, and this "
            "environment does not say. Set it, or set algo.replay.kind=windows."
        )
    if experiment.total_rollouts <= work.idle_rollouts:
        warnings.warn(
            "Nothing will be learned: the run ends before its warm-up does, at "
            f"{(work.idle_rollouts + 1) * experiment.algo.rollout_size} steps. "
            "Raise total_steps, or lower algo.warmup_steps.",
            stacklevel=1,
        )
    if experiment.total_rollouts * work.updates >= 2**31:
        raise InputError(
            "total_steps: that is over 2³¹ gradient steps. Lower it, or raise algo.num_envs."
        )
