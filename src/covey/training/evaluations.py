"""Scoring a run's policies while it trains: with themselves, and with any partners."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from covey.config.experiment import Experiment
from covey.envs.task import Task
from covey.evaluation.baselines import Baselines
from covey.evaluation.budget import EvaluationBudget
from covey.evaluation.evaluator import Evaluator, partners_evaluator, runs_in_workers, seed_means
from covey.evaluation.matchups import EXPLOITABILITY, Panel, measured
from covey.maths.arrays import Arrays
from covey.policies.policy import AbstractPolicy
from covey.rollouts.episodes import check_measured
from covey.rollouts.keys import AT_RANDOM, CHECKING, EpisodeKey
from covey.rollouts.protocol import EpisodeStats
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class Judge:
    """Scores with the partners have names that begin with "pool/"."""

    def __init__(
        self, programs: Programs, monitor: Monitor, steps: int, opponents: Any, **record: Any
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
            by_side = trainer.experiment.env.sides
            self._partnered = partners_evaluator(trainer.task, mesh, team, config, by_side)
            self._evaluators.append(self._partnered)
        self.programs = [x for each in self._evaluators for x in each.collector.programs]
        self._monitor = monitor
        self._resumed_at = steps
        self._experiment = trainer.experiment
        self._budget = None
        has_slow_steps = runs_in_workers(trainer.task)
        if config.share and has_slow_steps and not self._partnered:  # Each partner needs its games.
            self._budget = self._make_budget(config.share, record)

    def record(self) -> dict[str, np.ndarray]:
        return self._budget.record() if self._budget else {}

    def baselines(self, state: TrainState, policy: AbstractPolicy) -> Baselines | None:
        """Score the random and untrained policies. Return None if the budget is too small."""
        if not self._budget:
            untrained = self._check(state, policy, math.inf)
            random = self._play_randomly(policy, math.inf)
            return Baselines.of(_comparable(random, self._experiment), untrained)
        if not self._budget.for_baselines().any():
            return None
        first = self._check(state, policy, 1)  # One episode shows how long they are.
        self._budget.charge(first)
        counts = self._budget.for_baselines()
        if not counts.any():
            return None
        untrained = self._check(state, policy, counts)
        random = self._play_randomly(policy, counts)
        self._budget.charge(untrained)
        self._budget.charge(random)
        poor = counts == 0
        if poor.any():  # The first episode is all that these seeds can afford.
            for name, values in untrained.items():
                values[poor, :1] = first[name][poor]
        return Baselines.of(_comparable(random, self._experiment), untrained)

    def check(self, state: TrainState, policy: AbstractPolicy, steps: int, needed: bool) -> Arrays:
        """Return each seed's means, on episodes that are always the same, so luck picks no best.

        Unless the check is `needed`, a seed whose budget is too small at `steps` puts it off. Its
        means are then NaN. If all seeds put it off, there are no means.
        """
        budget = self._budget
        if not budget:
            return seed_means(self._check(state, policy, math.inf))
        progress = steps / self._experiment.total_steps
        unmeasured = (budget.for_check(progress, needed=needed) > 0) & (budget.length == 0)
        if unmeasured.any():  # One episode shows how long they are.
            budget.charge(self._check(state, policy, unmeasured.astype(int)))
        counts = budget.for_check(progress, needed=needed)
        if not counts.any():
            return {}
        stats = self._check(state, policy, counts)
        budget.size = np.maximum(budget.size, counts)
        if steps > self._resumed_at:  # Playing again after a resume must not change what follows.
            budget.charge(stats)
        return seed_means(stats)

    def score(self, state: TrainState, *policies: AbstractPolicy) -> list[EpisodeStats]:
        episodes = self._budget.for_score() if self._budget else None
        self._monitor.evaluating(final=True)
        play = partial(Evaluator.score, seed=self._seed, episodes=episodes)
        return [self._play(state, policy, play) for policy in policies]

    def close(self) -> None:
        for evaluator in self._evaluators:
            evaluator.close()

    def _make_budget(self, share: float, record: dict[str, Any]) -> EvaluationBudget:
        experiment = self._experiment
        pooled = experiment.env.format == 2
        seatings = math.lcm(*(len(each.rotation) or 1 for each in self._evaluators))
        return EvaluationBudget(
            share * experiment.total_steps / len(self._evaluators),
            experiment.eval.episodes,
            experiment.seeds,
            multiple=1 if pooled or seatings > experiment.eval.episodes else seatings,
            pooled=pooled,
            **record,
        )

    def _play_randomly(self, policy: AbstractPolicy, most: ArrayLike) -> EpisodeStats:
        draw = EpisodeKey(self._seed, AT_RANDOM, 0)
        return self._panel.play(policy, partial(Evaluator.play, draw=draw, most=most))

    def _check(self, state: TrainState, policy: AbstractPolicy, most: ArrayLike) -> EpisodeStats:
        self._monitor.evaluating(final=False)
        play = partial(Evaluator.play, draw=EpisodeKey(self._seed, CHECKING, 0), most=most)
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
        name: np.ma.compressed(x)[None]  # All seeds' episodes, however many each has played.
        for name, x in random.items()
        if x.ndim == 2 and name != EXPLOITABILITY and not any(other in name for other in others)
    }
