"""A run's evaluations: its baselines, the periodic ones that pick the best policy, and the last."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from covey.evaluation.baselines import Baselines
from covey.evaluation.budget import EvaluationBudget
from covey.evaluation.exploitability import EXPLOITABILITY
from covey.evaluation.players import Players, seat_players
from covey.evaluation.summary import seed_means
from covey.maths.arrays import Arrays
from covey.policies.policy import AbstractPolicy
from covey.rollouts.collectors import runs_in_workers
from covey.rollouts.keys import AT_RANDOM, PERIODIC_EVALUATION, EpisodeKey
from covey.rollouts.protocol import EpisodeStats
from covey.training.monitor import Monitor
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class RunEvaluations:
    """Decides how many episodes each of a run's evaluations gets, and has the evaluator play them.

    Args:
        steps: The steps that the run has already taken.
        opponents: The policy that each seed meets, under each opponent's label.
        budget_record: What the run's checkpoint kept of its evaluation budget.
    """

    def __init__(
        self,
        programs: Programs,
        monitor: Monitor,
        steps: int,
        opponents: Mapping[str, list[AbstractPolicy]],
        budget_record: Mapping[str, Any],
    ) -> None:
        trainer = programs.trainer
        mesh = programs.mesh
        self._plan = trainer.plan
        self._experiment = trainer.experiment
        self._programs = programs
        self._monitor = monitor
        self._resumed_at = steps
        self._opponents = {label: mesh.stack(policies) for label, policies in opponents.items()}
        self._with_partners = jax.jit(
            jax.vmap(jax.vmap(trainer.learner.with_partners)), out_shardings=mesh.sharding
        )

        policy = programs.policy_shapes
        with_pool = None
        if self._plan.scored_with_partners:
            shapes = jax.eval_shape(self._with_partners, programs.shapes.learner, policy)
            with_pool = mesh.placed_shapes(shapes)
        players = seat_players(self._plan.matchups, policy, self._opponents, with_pool)
        config = self._experiment.eval
        self.evaluator = programs.make_evaluator(players)

        self._budget = None
        # A pool has no budget, because every partner needs its episodes.
        if config.share and runs_in_workers(trainer.task) and not self._plan.scored_with_partners:
            self._budget = self._make_budget(config.share, budget_record)

    def budget_record(self) -> dict[str, np.ndarray]:
        """Return what a checkpoint must keep of the evaluation budget."""
        return self._budget.record() if self._budget else {}

    def baselines(self, state: TrainState, policy: AbstractPolicy) -> Baselines | None:
        """Score the random and untrained policies. Return None if the budget is too small."""
        budget = self._budget
        if not budget:
            untrained = self._play(state, policy, math.inf)
            random = self._play_randomly(policy, math.inf)
            return Baselines.of(self._comparable(random), untrained)
        if not budget.for_baselines().any():
            return None
        first_episode = self._play(state, policy, 1)  # One episode shows how long they are.
        budget.charge(first_episode)
        counts = budget.for_baselines()
        if not counts.any():
            return None
        untrained = self._play(state, policy, counts)
        random = self._play_randomly(policy, counts)
        budget.charge(untrained)
        budget.charge(random)
        exhausted = counts == 0
        if exhausted.any():  # The first episode is all that these seeds can afford.
            for name, values in untrained.items():
                values[exhausted, :1] = first_episode[name][exhausted]
        return Baselines.of(self._comparable(random), untrained)

    def periodic(
        self, state: TrainState, policy: AbstractPolicy, steps: int, needed: bool
    ) -> Arrays:
        """Return each seed's mean scores. The episodes are always the same, to be comparable.
        Unless the evaluation is `needed`, a seed whose budget is too small at `steps` skips it.
        Its means are then NaN. If all seeds skip it, there are no means.
        """
        budget = self._budget
        if not budget:
            return seed_means(self._play(state, policy, math.inf))
        progress = steps / self._experiment.total_steps
        unmeasured = (budget.for_periodic(progress, needed=needed) > 0) & (budget.length == 0)
        if unmeasured.any():  # One episode shows how long they are.
            budget.charge(self._play(state, policy, unmeasured.astype(int)))
        counts = budget.for_periodic(progress, needed=needed)
        if not counts.any():
            return {}
        stats = self._play(state, policy, counts)
        budget.size = np.maximum(budget.size, counts)
        if steps > self._resumed_at:  # Playing again after a resume must not change what follows.
            budget.charge(stats)
        return seed_means(stats)

    def final(self, state: TrainState, *policies: AbstractPolicy) -> list[EpisodeStats]:
        """Score each of the policies on fresh episodes."""
        episodes = self._budget.for_final() if self._budget else None
        self._monitor.evaluating(final=True)
        return [
            self.evaluator.score(self._players(state, policy), self._experiment.seed, episodes)
            for policy in policies
        ]

    def _make_budget(self, share: float, record: Mapping[str, Any]) -> EvaluationBudget:
        experiment = self._experiment
        pooled = experiment.env.uses_format_2_rules
        multiple = self.evaluator.episodes_for_all_seats
        if pooled or multiple > experiment.eval.episodes:
            multiple = 1
        return EvaluationBudget(
            share * experiment.total_steps / len(self._plan.matchups),
            experiment.eval.episodes,
            experiment.seeds,
            multiple=multiple,
            pooled=pooled,
            **record,
        )

    def _players(self, state: TrainState, policy: AbstractPolicy) -> Players:
        with_pool = None
        if self._plan.scored_with_partners:
            with_pool = self._with_partners(self._programs.arrays(state).learner, policy)
        return seat_players(self._plan.matchups, policy, self._opponents, with_pool)

    def _play(
        self, state: TrainState, policy: AbstractPolicy, max_episodes: ArrayLike
    ) -> EpisodeStats:
        self._monitor.evaluating(final=False)
        key = EpisodeKey(self._experiment.seed, PERIODIC_EVALUATION, 0)
        return self.evaluator.play(self._players(state, policy), key, max_episodes)

    def _play_randomly(self, policy: AbstractPolicy, max_episodes: ArrayLike) -> EpisodeStats:
        """Play with random actions in every seat. The policy only selects the compiled program."""
        players = seat_players(self._plan.matchups, policy, self._opponents)
        return self.evaluator.play(
            players, EpisodeKey(self._experiment.seed, AT_RANDOM, 0), max_episodes
        )

    def _comparable(self, random: EpisodeStats) -> EpisodeStats:
        """Keep the scores of random play that the run's own scores can be compared with.

        Random actions took every seat, which says nothing of a score against any other player.
        """
        fixed = [group.play for group in self._plan.groups.values() if not group.learns]
        labels = list(self._plan.opponents)
        if any(player != "random" for player in fixed + labels[:1]):
            return {}
        comparable = {}
        for name, values in random.items():
            is_against_another = any(f"/{label}/" in name for label in labels[1:])
            if values.ndim == 2 and name != EXPLOITABILITY and not is_against_another:
                # These are all seeds' episodes, however many each has played.
                comparable[name] = np.ma.compressed(values)[None]
        return comparable
