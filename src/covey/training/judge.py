"""Scoring a run's policies while it trains: with themselves, and with any partners."""

from collections.abc import Callable

import jax

from covey.maths.arrays import Arrays
from covey.networks.policy import AbstractPolicy
from covey.rollouts.evaluation import Evaluator, seed_means
from covey.rollouts.protocol import EpisodeStats
from covey.rollouts.streams import CHECKING, Draw
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class Judge:
    """Scores with the partners have names that begin with "pool/"."""

    def __init__(self, programs: Programs) -> None:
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

    def check(self, state: TrainState, policy: AbstractPolicy) -> Arrays:
        """Each seed's means. The episodes are always the same, so luck does not pick the best."""
        draw = Draw(self._seed, CHECKING, 0)
        return seed_means(self._play(state, policy, lambda evaluator, x: evaluator.play(x, draw)))

    def score(self, state: TrainState, policy: AbstractPolicy) -> EpisodeStats:
        return self._play(state, policy, lambda evaluator, x: evaluator.score(x, self._seed))

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()

    def _play(self, state: TrainState, policy: AbstractPolicy, play: Callable) -> EpisodeStats:
        stats: EpisodeStats = {}
        for prefix, evaluator in self._evaluators.items():
            played = play(evaluator, self._team(state.learner, policy) if prefix else policy)
            stats |= {prefix + name: values for name, values in played.items()}
        return stats
