"""Scoring a stored run with the partners that it trained with, which its checkpoint holds."""

from collections.abc import Callable
from contextlib import closing

import jax

from covey.config.experiment import Experiment
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.evaluation.evaluator import Evaluator, partners_evaluator
from covey.maths.arrays import by_name, with_leaves
from covey.maths.averages import WHOLE
from covey.maths.batching import take
from covey.planning.groups import learner_of
from covey.policies.policy import AbstractPolicy
from covey.rollouts.protocol import EpisodeStats
from covey.runs.folder import RunFolder
from covey.runs.migrations.format_1 import widen_statistics


def play_with_partners(
    folder: RunFolder,
    experiment: Experiment,
    task: Task,
    mesh: DeviceMesh,
    policies: list[AbstractPolicy],
    play: Callable[[Evaluator, AbstractPolicy], EpisodeStats],
) -> EpisodeStats:
    """Return the scores named pool/NAME, or none if the run's checkpoints have been deleted."""
    stored = folder.checkpoints.load_newest(("learner/pool/members",))
    if stored is None:
        return {}
    learner = learner_of(experiment, task.spec, WHOLE)
    shapes = {"learner": jax.eval_shape(learner.init, jax.random.key(0))}
    members = widen_statistics(take(stored, (0, 0)), by_name(shapes))  # All seeds have the same.
    state = with_leaves(shapes, members)["learner"]
    teams = mesh.stack([learner.with_partners(state, policy) for policy in policies])
    evaluator = partners_evaluator(task, mesh, teams, experiment.eval, experiment.env.sides)
    with closing(evaluator):
        return {f"pool/{name}": values for name, values in play(evaluator, teams).items()}
