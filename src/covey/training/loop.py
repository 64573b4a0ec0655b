"""The host's side of training: run compiled chunks, and between them log, evaluate and save."""

import time
import warnings
from concurrent.futures import wait
from contextlib import closing
from typing import NoReturn

import jax
import numpy as np

from covey.core.batching import take
from covey.core.errors import DivergedError, EnvError, InputError
from covey.envs.protocol import Env
from covey.networks.policy import Policy
from covey.training import cluster, saving, starting
from covey.training.arrays import Arrays
from covey.training.devices import Layout, choose_shards
from covey.training.episodes import check_measured
from covey.training.experiment import Experiment
from covey.training.folder import METRICS, TIMES, Record, RunFolder
from covey.training.footprint import check_fits, footprint
from covey.training.host import make_programs
from covey.training.host_evaluator import make_evaluator
from covey.training.ledger import Ledger, seed_means, summarise
from covey.training.monitor import Monitor
from covey.training.saving import Saved
from covey.training.trainer import Trainer, TrainState

CHUNK_SECONDS = 0.5
CHECKPOINT_SHARE = 0.04


class Loop:
    """One process's work on a run. Making it checks everything that can be checked beforehand."""

    state: TrainState
    ledger: Ledger

    def __init__(
        self, experiment: Experiment, env: Env | None, folder: RunFolder, monitor: Monitor
    ) -> None:
        self._began = time.perf_counter()
        self.layout = Layout(experiment.seeds, choose_shards(experiment))
        self.experiment = experiment.model_copy(update={"shards": self.layout.shards})
        self.folder, self.monitor = folder, monitor
        self.trainer = Trainer(self.experiment, env, self.layout.shard_axes())
        _check_settings(self.trainer)
        self.programs = make_programs(self.trainer, self.layout)
        self.memory = footprint(self.trainer, self.programs.shapes, self.layout)
        check_fits(self.memory, self.layout)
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

    def run(self) -> Record | None:
        """Train to the end and return the result; or None, if asked to stop before that."""
        self._start()
        with closing(self.programs), closing(self.evaluator):
            try:
                return self._finish()
            except EnvError as error:
                self._save()
                kept = f"The run is saved at step {self.steps}, in {self.folder.path}."
                raise EnvError(f"{error}\n\n{kept}") from None

    def _finish(self) -> Record | None:
        compile_seconds = time.perf_counter() - self._began
        if self.rollouts == self.total:
            self._evaluate()  # The run may have been cut down to where it had stopped.
        self._train()
        self._save()
        if self.rollouts < self.total:
            return None
        best = self.layout.place(take(self.ledger.best, (slice(None), None)))
        absolute = summarise(self.evaluator.score(best))
        return summarise(self.evaluator.score(self.trainer.policy(self.state))) | {
            "absolute": absolute | {"steps": self.ledger.best_step.tolist()},
            "steps": self.steps,
            "compile_seconds": compile_seconds,
            "steps_per_second": self.steps * self.experiment.seeds / self.ledger.seconds,
        }

    def _start(self) -> None:
        compiling = self.programs.compile()
        like = self.trainer.policy(self.programs.shapes)
        self.evaluator = make_evaluator(self.experiment, self.trainer.task, self.layout, like)
        compiling.append(self.evaluator.compile())
        if self._saved is None:
            self._begin()
        else:
            (state, self.ledger), self._saved = self._saved, None
            self.state = self.layout.place(state._replace(world=None))
            self.state = self.state._replace(
                world=self.programs.init().world
                if state.world is None
                else self.layout.place(state.world, like=self.programs.shapes.world)
            )
        self.folder.rewind(self.steps)
        if self._inherited:
            self._save()  # From here on the run needs no other.
        wait(compiling)

    def _begin(self) -> None:
        self.state = starting.with_inherited(self.programs, self.programs.init(), self._inherited)
        self.rollouts = 0
        self.ledger = Ledger.begin(self._policy(), self.experiment.seeds)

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
            self.ledger.seconds, clock = self.ledger.seconds + now - clock, now
            rows = self._log(scores) if self.rollouts in (log_at, eval_at) else []
            self.monitor.progressed(self.steps, rows)

            chunk, due, stop = cluster.agree(chunk, now >= save_at, self.monitor.should_stop())
            if due and not stop and self.rollouts < self.total:
                self._save()
                pause = (time.perf_counter() - now) / CHECKPOINT_SHARE
                save_at = now + max(self.experiment.log.checkpoint_seconds, pause)

    def _advance(self, count: int) -> None:
        self.state, figures = self.programs.train(self.state, count, self.total)
        self.rollouts += count
        self.ledger.add(figures)
        for name in ("loss", "grad_norm"):
            for seed, _ in np.argwhere(~np.isfinite(figures[name].total)):
                self._diverge(f"The {name} of seed {seed} became NaN or infinite")

    def _evaluate(self) -> Arrays:
        scores = seed_means(self.evaluator.check(self.trainer.policy(self.state), self.rollouts))
        policy = self._policy()
        self.ledger.consider(policy, scores[self.experiment.eval.metric], self.steps)
        if self.experiment.log.snapshots:
            saving.save_policies(self.folder, str(self.steps), policy)
        return scores

    def _log(self, scores: Arrays) -> list[Record]:
        rows = [
            {"step": self.steps, "seed": seed}
            | row
            | {f"eval/{name}": values[seed].tolist() for name, values in scores.items()}
            for seed, row in enumerate(self.ledger.flush())
        ]
        self.folder.append_log(METRICS, rows)
        self.folder.append_log(TIMES, [{"step": self.steps, "seconds": self.ledger.seconds}])
        return rows

    def _save(self) -> None:
        policy = self._policy()
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            self._diverge("A weight became NaN or infinite")
        saving.save(self.folder, self.steps, Saved(self.state, self.ledger), policy)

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

    def _policy(self) -> Policy:
        """Each seed's current policy, on the host."""
        return saving.one_shard(self.layout.fetch(self.trainer.policy(self.state)))


def _next_point(rollouts: int, points: int, total: int) -> int:
    """The first of `points` evenly spaced rollouts, the last being `total`, after `rollouts`."""
    return -(-(rollouts * points // total + 1) * total // points)


def _check_settings(trainer: Trainer) -> None:
    experiment = trainer.experiment
    check_measured(experiment.eval.metric, trainer.task.metric_names)
    work = trainer.learner.workload()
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
