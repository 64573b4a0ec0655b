"""The host's side of training: run compiled chunks, and between them log, evaluate and save."""

import time
import warnings
from concurrent.futures import wait
from contextlib import closing
from typing import NoReturn

import jax
import numpy as np

from covey.config.experiment import Experiment
from covey.core.errors import DivergedError, EnvError, InputError
from covey.core.settings import JsonDict
from covey.devices import cluster
from covey.devices.mesh import DeviceMesh, choose_shards, one_shard
from covey.envs.protocol import Env
from covey.maths.arrays import Arrays, with_leaves
from covey.maths.batching import take
from covey.networks.policy import AbstractPolicy
from covey.rollouts.episodes import check_measured
from covey.rollouts.evaluation import Evaluator, seed_means
from covey.rollouts.streams import CHECKING, Draw
from covey.runs.folder import METRICS, TIMES, RunFolder
from covey.training import saving, starting
from covey.training.footprint import check_fits, footprint
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.progress import BestPolicy, MetricsAccumulator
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
        shards = choose_shards(experiment.shards, experiment.seeds, experiment.algo.divisible)
        self.mesh = DeviceMesh(experiment.seeds, shards)
        self.experiment = experiment.model_copy(update={"shards": shards})
        self.folder, self.monitor = folder, monitor
        self.trainer = Trainer(self.experiment, env, self.mesh.shard_axes())
        _check_settings(self.trainer)
        self.programs = Programs(self.trainer, self.mesh)
        self.memory = footprint(self.trainer, self.programs.shapes, self.mesh)
        check_fits(self.memory, self.mesh)
        self.rollouts, self.total = 0, experiment.total_rollouts
        self._saved: Saved | None = None
        self._inherited: Arrays = {}

    @property
    def steps(self) -> int:
        return self.rollouts * self.experiment.algo.rollout_size

    def inherit(self) -> None:
        """Read what a run that has no checkpoint takes from other runs."""
        self._inherited = starting.inherited(self.programs)

    def restore(self) -> None:
        """Have `run` go on from the newest checkpoint. This changes nothing in the folder."""
        self._saved = saving.load(self.folder, self.programs)
        self.rollouts = int(self._saved.state.rollouts[0, 0]) if self._saved else 0
        if self._saved is None:
            self.inherit()
        if self.rollouts > self.total:
            raise InputError(f"total_steps: the run has already taken {self.steps}. Ask for more.")

    def run(self) -> JsonDict | None:
        """Train to the end and return the result; or None, if asked to stop before that."""
        self._start()
        with closing(self.trainer.collector), closing(self.evaluator):
            try:
                return self._finish()
            except EnvError as error:
                self._save()
                kept = f"The run is saved at step {self.steps}, in {self.folder.path}."
                raise EnvError(f"{error}\n\n{kept}") from None

    def _finish(self) -> JsonDict | None:
        compile_seconds = time.perf_counter() - self._began
        if self.rollouts == self.total:
            self._evaluate()  # The run may have been cut down to where it had stopped.
        self._train()
        self._save()
        if self.rollouts < self.total:
            return None
        best, seed = self.mesh.place(take(self.best.policy, np.s_[:, None])), self.experiment.seed
        absolute = self.evaluator.score(best, seed) | {"steps": self.best.step.tolist()}
        return self.evaluator.score(self.programs.policy(self.state), seed) | {
            "absolute": absolute,
            "steps": self.steps,
            "compile_seconds": compile_seconds,
            "steps_per_second": self.steps * self.experiment.seeds / self.seconds,
        }

    def _start(self) -> None:
        compiling = [program.compiling for program in self.programs.all]
        like = self.programs.policy_shapes
        self.evaluator = Evaluator(self.trainer.task, self.mesh, like, self.experiment.eval)
        compiling += [program.compiling for program in self.evaluator.collector.programs]
        if self._saved is None:
            self._begin()
        else:
            (state, self.best, self.metrics, self.seconds), self._saved = self._saved, None
            collector, shapes = state.collector, self.programs.shapes
            state = self.mesh.place(state._replace(collector=None), shapes._replace(collector=None))
            self.state = state._replace(
                collector=self.programs.init().collector
                if collector is None
                else self.mesh.place(collector, shapes.collector)
            )
        self.folder.rewind(self.steps)
        if self._inherited:
            self._save()  # From here on the run needs no other.
        wait(compiling)

    def _begin(self) -> None:
        self.state = with_leaves(self.programs.init(), self.mesh.place(self._inherited))
        self.rollouts, self.seconds, self.metrics = 0, 0.0, MetricsAccumulator({})
        self.best = BestPolicy.unscored(
            self._on_host(self.programs.policy(self.state)), self.experiment.seeds
        )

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
        self.rollouts += count
        self.metrics.add(metrics)
        for name in [name for name in ("loss", "grad_norm") if name in metrics]:
            for seed, *_ in np.argwhere(~np.isfinite(metrics[name].total)):
                self._diverge(f"The {name} of seed {seed} became NaN or infinite")

    def _evaluate(self) -> Arrays:
        placed = self.programs.policy(self.state)
        draw = Draw(self.experiment.seed, CHECKING, self.rollouts)
        scores, policy = seed_means(self.evaluator.play(placed, draw)), self._on_host(placed)
        self.best = self.best.consider(policy, scores[self.experiment.eval.metric], self.steps)
        if self.experiment.log.snapshots:
            saving.save_policies(self.folder, str(self.steps), policy)
        return scores

    def _log(self, scores: Arrays) -> list[JsonDict]:
        rows = [
            {"step": self.steps, "seed": seed}
            | row
            | {f"eval/{name}": values[seed].tolist() for name, values in scores.items()}
            for seed, row in enumerate(self.metrics.flush())
        ]
        self.folder.append_log(METRICS, rows)
        self.folder.append_log(TIMES, [{"step": self.steps, "seconds": self.seconds}])
        return rows

    def _save(self) -> None:
        policy = self._on_host(self.programs.policy(self.state))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            self._diverge("A weight became NaN or infinite")
        saved = Saved(self.state, self.best, self.metrics, self.seconds)
        saving.save(self.folder, self.steps, saved, policy)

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


def _next_point(rollouts: int, points: int, total: int) -> int:
    """The first of `points` evenly spaced rollouts, the last being `total`, after `rollouts`."""
    return -(-(rollouts * points // total + 1) * total // points)


def _check_settings(trainer: Trainer) -> None:
    experiment = trainer.experiment
    check_measured(experiment.eval.metric, trainer.task.metric_names)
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
