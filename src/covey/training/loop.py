"""The host's side of training: run compiled chunks, and between them log, evaluate and save."""

import time
import warnings
from concurrent.futures import wait
from pathlib import Path
from typing import NoReturn

import jax
import numpy as np

from covey.core.batching import take
from covey.core.errors import DivergedError, InputError, suggest
from covey.envs.protocol import Env
from covey.networks.policy import Policy
from covey.training.arrays import Arrays, MismatchError, by_name, fill
from covey.training.devices import Layout, choose_shards
from covey.training.episodes import figure_names
from covey.training.experiment import Experiment
from covey.training.folder import METRICS, TIMES, Record, RunFolder
from covey.training.footprint import check_fits, footprint
from covey.training.ledger import Ledger, seed_means, summarise
from covey.training.programs import LONGEST_CHUNK, Evaluator, Figures, TrainingPrograms
from covey.training.trainer import Trainer, TrainState

CHUNK_SECONDS = 0.5
CHECKPOINT_SHARE = 0.04


class Monitor:
    """Watches a run. Override what you need; this one does nothing."""

    def started(self, path: Path, experiment: Experiment, record: Record) -> None:
        """Compiling is about to begin. `record` is what the folder's run.json says."""

    def progressed(self, steps: int, rows: list[Record]) -> None:
        """Each seed has taken `steps` steps. `rows` are the new lines of the log, if any."""

    def should_stop(self) -> bool:
        """Asked between chunks. If true, the run writes a checkpoint and stops."""
        return False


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
        self.programs = TrainingPrograms(self.trainer, self.layout)
        self.memory = footprint(self.trainer, self.programs.shapes, self.layout)
        check_fits(self.memory, self.layout)
        self.rollouts, self.total = 0, experiment.total_rollouts
        self._saved: Arrays | None = None

    @property
    def steps(self) -> int:
        return self.rollouts * self.experiment.algo.rollout_size

    def restore(self) -> None:
        """Read the newest checkpoint, if there is one, and check that it fits."""
        if (saved := self.folder.checkpoints.load_newest()) is None:
            return
        like = self.layout.host_shapes(self.programs.shapes)
        try:
            fill(like.learner, saved, "learner/")
            self.rollouts = int(saved["rollouts"][0, 0])
        except (MismatchError, KeyError) as error:
            raise InputError(
                f"{self.folder.path}: the checkpoint does not fit config.yaml ({error}). "
                "Undo any edit to that file or to the environment."
            ) from error
        if self.rollouts > self.total:
            raise InputError(f"total_steps: the run has already taken {self.steps}. Ask for more.")
        self._saved = saved

    def run(self) -> Record | None:
        """Train to the end and return the result; or None, if asked to stop before that."""
        self._start()
        compile_seconds = time.perf_counter() - self._began
        if not self._train():
            return None
        final, best = (
            self.trainer.policy(self.state),
            self.layout.place(_with_shards(self.ledger.best)),
        )
        absolute = summarise(self.evaluator.score(best))
        return summarise(self.evaluator.score(final)) | {
            "absolute": absolute | {"steps": self.ledger.best_step.tolist()},
            "steps": self.steps,
            "compile_seconds": compile_seconds,
            "steps_per_second": self.steps * self.experiment.seeds / self.ledger.seconds,
        }

    def _start(self) -> None:
        compiling = self.programs.compile()
        like = self.trainer.policy(self.programs.shapes)
        self.evaluator = Evaluator(self.experiment, self.trainer.task, self.layout, like)
        compiling.append(self.evaluator.compile())
        if self._saved is None:
            self._begin()
        else:
            self._adopt(self._saved)
        self._saved = None
        self.folder.rewind_logs(self.steps)
        wait(compiling)

    def _begin(self) -> None:
        self.state, self.rollouts = self.programs.init(), 0
        self.ledger = Ledger.begin(self._policy(), self.experiment.seeds)

    def _adopt(self, saved: Arrays) -> None:
        like = self.layout.host_shapes(self.programs.shapes)
        stored = {name: array for name, array in saved.items() if not name.startswith("ledger/")}
        try:
            state = fill(like, stored)
        except MismatchError as error:
            warnings.warn(
                f"The environments' saved state no longer fits ({error}). Their episodes begin "
                "afresh; all else is restored.",
                stacklevel=1,
            )
            fresh = by_name({"world": self.layout.fetch(self.programs.init().world)})
            state = fill(
                like, {k: v for k, v in stored.items() if not k.startswith("world/")} | fresh
            )
        self.state = self.layout.place(state, like=self.programs.shapes)
        self.ledger = Ledger.from_arrays(saved, self._policy())

    def _train(self) -> bool:
        chunk, clock = 1, time.perf_counter()
        save_at = clock + self.experiment.log.checkpoint_seconds
        self.monitor.progressed(self.steps, [])
        while self.rollouts < self.total and not self.monitor.should_stop():
            points = (self.experiment.log.points, self.experiment.eval.points)
            log_at, eval_at = (_next_point(self.rollouts, n, self.total) for n in points)
            count = min(chunk, log_at - self.rollouts, eval_at - self.rollouts)

            began = time.perf_counter()
            figures = self._advance(count)
            pace = count / (time.perf_counter() - began)
            chunk = max(1, min(int(pace * CHUNK_SECONDS), 2 * chunk, LONGEST_CHUNK))

            rows = []
            if self.rollouts in (log_at, eval_at):
                rows = self._report(figures, evaluate=self.rollouts == eval_at)
            now = time.perf_counter()
            self.ledger.seconds, clock = self.ledger.seconds + now - clock, now
            self._log(rows)
            if now >= save_at and self.rollouts < self.total:
                self._save()
                pause = (time.perf_counter() - now) / CHECKPOINT_SHARE
                save_at = now + max(self.experiment.log.checkpoint_seconds, pause)
        self._save()
        return self.rollouts == self.total

    def _advance(self, count: int) -> Figures:
        self.state, figures = self.programs.train(self.state, count, self.total)
        self.rollouts += count
        self.ledger.add(figures)
        for seed, rows in enumerate(figures.rows):
            means = figures.unpack(rows.sum((0, 1), dtype=np.float64))
            for name in ("loss", "grad_norm"):
                if not np.isfinite(means[name].total):
                    self._diverge(f"The {name} of seed {seed} became NaN or infinite")
        return figures

    def _report(self, figures: Figures, *, evaluate: bool) -> list[Record]:
        """One line of the log for each seed."""
        scores = {}
        if evaluate:
            scores = seed_means(
                self.evaluator.check(self.trainer.policy(self.state), self.rollouts)
            )
            self.ledger.consider(self._policy(), scores[self.experiment.eval.metric], self.steps)
        return [
            {"step": self.steps, "seed": seed}
            | row
            | {f"eval/{name}": values[seed].tolist() for name, values in scores.items()}
            for seed, row in enumerate(self.ledger.flush(figures))
        ]

    def _log(self, rows: list[Record]) -> None:
        if rows:
            self.folder.append_log(METRICS, rows)
            self.folder.append_log(TIMES, [{"step": self.steps, "seconds": self.ledger.seconds}])
        self.monitor.progressed(self.steps, rows)

    def _save(self) -> None:
        """Write the policies and then the checkpoint, so that they are never behind it."""
        policy = self._policy()
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(policy)):
            self._diverge("A weight became NaN or infinite")
        for seed in range(self.experiment.seeds):
            evaluated = self.ledger.best_step[seed] > 0
            for best, kept in ((False, policy), (True, self.ledger.best if evaluated else policy)):
                self.folder.write_policy(seed, by_name(take(kept.network, seed)), best=best)
        arrays = by_name(self.layout.fetch(self.state)) | self.ledger.to_arrays()
        self.folder.checkpoints.save(self.steps, arrays)

    def _diverge(self, what: str) -> NoReturn:
        failed_at = self.steps
        if not self.folder.checkpoints.steps() and self.rollouts:
            self._begin()
            self._save()
        raise DivergedError(
            f"{what} by step {failed_at}, so training stopped. The last good checkpoint, from step "
            f"{max(self.folder.checkpoints.steps(), default=0)}, is kept in {self.folder.path}. "
            "Try a lower algo.lr, and check that rewards and observations are finite."
        )

    def _policy(self) -> Policy:
        """Each seed's current policy, on the host."""
        return take(self.layout.fetch(self.trainer.policy(self.state)), (slice(None), 0))


def _with_shards(policy: Policy) -> Policy:
    return take(policy, (slice(None), None))


def _next_point(rollouts: int, points: int, total: int) -> int:
    """The first of `points` evenly spaced rollouts, the last being `total`, after `rollouts`."""
    return -(-(rollouts * points // total + 1) * total // points)


def _check_settings(trainer: Trainer) -> None:
    experiment, known = trainer.experiment, figure_names(trainer.task.metric_names)
    if (metric := experiment.eval.metric) not in known:
        raise InputError(
            f"eval.metric: nothing called '{metric}' is measured. {suggest(metric, known)}"
        )
    if experiment.total_rollouts * trainer.learner.workload().updates >= 2**31:
        raise InputError(
            "total_steps: that is over 2³¹ gradient steps. Lower it, or raise algo.num_envs."
        )
