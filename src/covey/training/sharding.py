"""How many shards each seed of a run is split into."""

import jax

from covey.core.spec import Grid, Image
from covey.devices.mesh import choose_shards
from covey.maths.platform import on_cpu
from covey.rollouts.collectors import runs_in_workers
from covey.training.parameters import count_parameters
from covey.training.trainer import Trainer

SMALL_UPDATE = 1.5e7
"""The weights times the samples that one core learns from in about a millisecond."""


def shards_for(trainer: Trainer) -> int:
    """Return the setting `shards` if it is given, and otherwise the quickest number."""
    experiment = trainer.experiment
    shards = choose_shards(experiment.shards, experiment.seeds, trainer.plan.sharded_sizes)
    if experiment.shards is None and shards > 1 and _acting_would_cost_more(trainer):
        return 1
    return shards


def _acting_would_cost_more(trainer: Trainer) -> bool:
    """Return whether shards would lose more time in acting than they would save in learning.

    A Python environment's actions are chosen by one call for each step. Such a call takes about
    half a millisecond longer on several CPU devices than on one.
    """
    spec = trainer.task.spec
    has_pictures = any(isinstance(part, Grid | Image) for part in jax.tree.leaves(spec.observation))
    if not (runs_in_workers(trainer.task) and on_cpu()) or has_pictures:
        return False
    learner = trainer.learner
    policy = jax.eval_shape(lambda: learner.policy(learner.init(jax.random.key(0))))
    weights = count_parameters(policy, trainer.plan)
    workload = learner.workload()
    samples = workload.updates * workload.batch_steps * spec.agents
    return weights * samples < SMALL_UPDATE * trainer.experiment.algo.rollout_steps
