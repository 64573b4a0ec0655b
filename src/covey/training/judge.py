"""Scoring a run's policies while it trains: with themselves, and with any partners."""

import math
from collections.abc import Callable
from functools import partial

import jax

from covey.maths.arrays import Arrays
from covey.networks.policy import AbstractPolicy
from covey.rollouts.evaluation import Evaluator, seed_means
from covey.rollouts.protocol import EpisodeStats
from covey.rollouts.streams import CHECKING, Draw
from covey.training.allowance import Allowance
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class Judge:
    """Scores with the partners have names that begin with "pool/"."""

    def __init__(self, programs: Programs, monitor: Monitor, steps: int) -> None:
        trainer, mesh, like = programs.trainer, programs.mesh, programs.policy_shapes
        self._seed, config = trainer.experiment.seed, trainer.experiment.eval
        self._team = jax.jit(
            jax.vmap(jax.vmap(trainer.learner.with_partners)), out_shardings=mesh.sharding
        )
        likes = {"": like}
        if trainer.experiment.algo.has_partners:
            likes["pool/"] = mesh.placed_shapes(
                jax.eval_shape(self._team, programs.shapes.learner, like)
            )
        self._evaluators = {
            name: Evaluator(trainer.task, mesh, x, config) for name, x in likes.items()
        }
        self.programs = [x for each in self._evaluators.values() for x in each.collector.programs]
        self._monitor, self._total, self._allowance = monitor, trainer.experiment.total_steps, None
        if config.share and programs.shapes.collector.envs is None:  # They are in worker processes.
            share = config.share
            self._allowance = Allowance(share * self._total, config.episodes, share * steps / 2)

    def check(self, state: TrainState, policy: AbstractPolicy, steps: int, needed: bool) -> Arrays:
        """Each seed's means, on episodes that are always the same, so that luck picks no best.

        There are none if it is not `needed`, and the allowance at `steps` is too little.
        """
        most = math.inf
        if allowance := self._allowance:
            plan = partial(allowance.for_check, steps / self._total, needed=needed)
            if plan() and not allowance.length:  # One episode shows how long they are.
                first = self._check(state, policy, 1)
                if plan() <= 1:
                    return first if needed else {}
            most = plan()
        return self._check(state, policy, most) if most else {}

    def score(self, state: TrainState, *policies: AbstractPolicy) -> list[EpisodeStats]:
        episodes = self._allowance.for_score() if self._allowance else None
        self._monitor.evaluating(final=True)
        play = partial(Evaluator.score, seed=self._seed, episodes=episodes)
        return [self._play(state, policy, play) for policy in policies]

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()

    def _check(self, state: TrainState, policy: AbstractPolicy, most: float) -> Arrays:
        self._monitor.evaluating(final=False)
        play = partial(Evaluator.play, draw=Draw(self._seed, CHECKING, 0), most=most)
        stats = self._play(state, policy, play)
        if self._allowance:
            self._allowance.charge(stats)
        return seed_means(stats)

    def _play(self, state: TrainState, policy: AbstractPolicy, play: Callable) -> EpisodeStats:
        stats: EpisodeStats = {}
        for prefix, evaluator in self._evaluators.items():
            played = play(evaluator, self._team(state.learner, policy) if prefix else policy)
            stats |= {prefix + name: values for name, values in played.items()}
        return stats
