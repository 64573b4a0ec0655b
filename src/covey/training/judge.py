"""Scoring a run's policies while it trains: with themselves, and with any partners."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from covey.config.experiment import Experiment
from covey.envs.task import Task
from covey.maths.arrays import Arrays
from covey.networks.policy import AbstractPolicy
from covey.rollouts.baselines import Baselines
from covey.rollouts.episodes import check_measured
from covey.rollouts.evaluation import Evaluator, seed_means
from covey.rollouts.panel import EXPLOITABILITY, Panel, measured
from covey.rollouts.protocol import EpisodeStats
from covey.rollouts.streams import AT_RANDOM, CHECKING, Draw
from covey.training.allowance import Allowance
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class Judge:
    """Scores with the partners have names that begin with "pool/"."""

    def __init__(
        self, programs: Programs, monitor: Monitor, steps: int, opponents: Any, **record: float
    ) -> None:
        """The run has taken `steps` steps, and `record` is what its checkpoint kept of a judge."""
        trainer, mesh, like = programs.trainer, programs.mesh, programs.policy_shapes
        self._seed, config = trainer.experiment.seed, trainer.experiment.eval
        self._team = jax.jit(
            jax.vmap(jax.vmap(trainer.learner.with_partners)), out_shardings=mesh.sharding
        )
        self._panel = Panel(trainer.task, mesh, like, config, trainer.experiment.groups, opponents)
        self._evaluators, self._partnered = list(self._panel.evaluators.values()), None
        if trainer.experiment.algo.has_partners:
            team = mesh.placed_shapes(jax.eval_shape(self._team, programs.shapes.learner, like))
            self._partnered = Evaluator(trainer.task, mesh, team, config)
            if not trainer.experiment.env.sides:  # It is then scored by the sum.
                self._partnered.rotation = ()
            self._evaluators.append(self._partnered)
        self.programs = [x for each in self._evaluators for x in each.collector.programs]
        self._monitor, self._total, self._allowance = monitor, trainer.experiment.total_steps, None
        self._resumed_at, self._experiment = steps, trainer.experiment
        in_workers = programs.shapes.collector.envs is None
        if config.share and in_workers and not self._partnered:  # Each partner needs its games.
            budget = config.share * self._total / len(self._evaluators)
            self._allowance = Allowance(budget, config.episodes, **record)

    def record(self) -> dict[str, float]:
        return self._allowance.record() if self._allowance else {}

    def baselines(self, state: TrainState, policy: AbstractPolicy) -> Baselines | None:
        """Of a policy that has not learned yet. There are none if the allowance is too little."""
        size, allowance, at_random = math.inf, self._allowance, Draw(self._seed, AT_RANDOM, 0)
        if allowance:
            if not allowance.for_baselines():
                return None
            allowance.charge(self._check(state, policy, 1))
            if not (size := allowance.for_baselines()):
                return None
        untrained = self._check(state, policy, size)
        random = self._panel.play(policy, partial(Evaluator.play, draw=at_random, most=size))
        for stats in (untrained, random) if allowance else ():
            allowance.charge(stats)  # type: ignore[union-attr]
        return Baselines.of(_comparable(random, self._experiment), untrained)

    def check(self, state: TrainState, policy: AbstractPolicy, steps: int, needed: bool) -> Arrays:
        """Each seed's means, on episodes that are always the same, so that luck picks no best.

        There are none if it is not `needed`, and the allowance at `steps` is too little.
        """
        if not (allowance := self._allowance):
            return seed_means(self._check(state, policy, math.inf))
        plan = partial(allowance.for_check, steps / self._total, needed=needed)
        if plan() and not allowance.length:  # One episode shows how long they are.
            allowance.charge(first := self._check(state, policy, 1))
            if needed and plan() == 1:
                allowance.size = 1
                return seed_means(first)
        if not (size := plan()):
            return {}
        stats, allowance.size = self._check(state, policy, size), size
        if steps > self._resumed_at:  # Playing again after a resume must not change what follows.
            allowance.charge(stats)
        return seed_means(stats)

    def score(self, state: TrainState, *policies: AbstractPolicy) -> list[EpisodeStats]:
        episodes = self._allowance.for_score() if self._allowance else None
        self._monitor.evaluating(final=True)
        play = partial(Evaluator.score, seed=self._seed, episodes=episodes)
        return [self._play(state, policy, play) for policy in policies]

    def close(self) -> None:
        for evaluator in self._evaluators:
            evaluator.close()

    def _check(self, state: TrainState, policy: AbstractPolicy, most: float) -> EpisodeStats:
        self._monitor.evaluating(final=False)
        play = partial(Evaluator.play, draw=Draw(self._seed, CHECKING, 0), most=most)
        return self._play(state, policy, play)

    def _play(self, state: TrainState, policy: AbstractPolicy, play: Callable) -> EpisodeStats:
        played = play(self._partnered, self._team(state.learner, policy)) if self._partnered else {}
        return self._panel.play(policy, play) | {f"pool/{k}": x for k, x in played.items()}


def check_objective(experiment: Experiment, task: Task) -> None:
    more = measured(task, experiment.groups, experiment.opponents)
    check_measured(experiment.eval.metric, task.metric_names, more)


def _comparable(random: EpisodeStats, experiment: Experiment) -> EpisodeStats:
    """Random actions took every seat, which says nothing of a score against any other player."""
    fixed = {group.play for group in experiment.groups.values() if not group.learns}
    if (fixed | {*experiment.opponents[:1]}) - {"random"}:
        return {}
    others = [f"/{name}/" for name in experiment.opponents[1:]]
    return {
        name: x
        for name, x in random.items()
        if name != EXPLOITABILITY and not any(other in name for other in others)
    }
