"""Applying the environment checks to a run: before it starts, and as its rollouts come in."""

from contextlib import closing
from itertools import islice

import jax

from covey.envs.checks.rules import (
    ROLLOUT_CHECKS,
    SPEC_CHECKS,
    check_team_reward,
    needs_random_play,
    report,
)
from covey.maths.averages import Metrics
from covey.rollouts.random_rollouts import SAMPLES_BEFORE_TRAINING, samples
from covey.training.trainer import EVENT_PREFIX, Trainer

FEWEST_STEPS = 128
"""A run with fewer steps than this is too short to conclude that an event never happens."""


class EnvChecks:
    """Runs the checks in `envs/checks/` on a run's rollouts, and reports each problem once."""

    def __init__(self, trainer: Trainer) -> None:
        self._experiment = trainer.experiment
        self._trainer = trainer
        self._survey = trainer.survey()
        self._pending = list(ROLLOUT_CHECKS)
        # A run that was stored before these checks existed only gets warnings, so that it resumes.
        self._may_refuse = not trainer.experiment.env.uses_format_2_rules

    def before_training(self) -> None:
        """Check a new run's environment, by random play if that could lead to a refusal."""
        survey = self._trainer.survey()
        if self._may_refuse and needs_random_play(survey):
            count = jax.jit(survey.count)
            with closing(samples(survey.task)) as stream:
                for sample in islice(stream, SAMPLES_BEFORE_TRAINING):
                    survey.add(count(sample.timestep, sample.outcome), sample.environments)
            check_team_reward(survey)
        report(survey, SPEC_CHECKS)

    def resumed(self) -> None:
        """Drop the checks for events that never happen, since a trained policy may avoid them."""
        self._pending = [check for check in self._pending if not check.steps]

    def read(self, metrics: Metrics) -> Metrics:
        """Apply the checks that are due, and return the metrics without the counts of events."""
        counts = {
            name.removeprefix(EVENT_PREFIX): mean.total.sum()
            for name, mean in metrics.items()
            if name.startswith(EVENT_PREFIX)
        }
        self._survey.add(counts, self._experiment.seeds * self._experiment.algo.num_envs)
        steps = self._survey.seen["steps"]
        due = [check for check in self._pending if check.steps < steps]
        later = [check for check in self._pending if check.steps >= steps]
        self._pending = report(self._survey, due, refuse=self._may_refuse) + later
        return {name: mean for name, mean in metrics.items() if not name.startswith(EVENT_PREFIX)}

    def after_training(self) -> None:
        """Apply the checks for which the run was too short."""
        if self._survey.seen["steps"] >= FEWEST_STEPS:
            report(self._survey, self._pending, refuse=False)
