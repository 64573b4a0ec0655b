"""Playing teams that are made of two policies."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from covey.config.experiment import Experiment
from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.networks.policy import AbstractPolicy, Action, Noise
from covey.rollouts.evaluation import Evaluator
from covey.rollouts.streams import CHECKING, Draw


class Pair(AbstractPolicy):
    """`first` in seat 0 and `second` in every other.

    Each is run for the whole team, on what really happened, and is obeyed in its own seats only.
    So any two networks can meet, and each seat has its own memory and its own random numbers.
    """

    first: AbstractPolicy
    second: AbstractPolicy
    spec: EnvSpec = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    def initial_carry(self, envs: int) -> tuple[Any, Any]:
        return self.first.initial_carry(envs), self.second.initial_carry(envs)

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        carries, actions = zip(
            self.first.decide(carry[0], timestep, noise),
            self.second.decide(carry[1], timestep, noise),
            strict=True,
        )
        return carries, jnp.concatenate([actions[0][:, :1], actions[1][:, 1:]], axis=1)


def play_pairs(
    experiment: Experiment,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
) -> Float[np.ndarray, "row column"]:
    """Each pair's mean return, on episodes of its own. Pairs of the same build share a program."""
    rounds = math.ceil(episodes / experiment.eval.episodes)
    batch = experiment.eval.model_copy(update={"episodes": math.ceil(episodes / rounds)})
    # Another root, so that these are not the episodes on which the best policies were chosen.
    seed = int(np.random.SeedSequence(experiment.seed).generate_state(1)[0] >> 1)
    mesh = DeviceMesh(1, jax.device_count())

    pairs = [Pair(row, column, task.spec) for row in rows for column in columns]
    builds = defaultdict(list)
    for index, pair in enumerate(pairs):
        builds[jax.tree.structure(pair)].append(index)

    means = np.empty(len(pairs))
    for indices in builds.values():
        with closing(Evaluator(task, mesh, mesh.stack([pairs[indices[0]]]), batch)) as evaluator:
            for index in indices:
                pair, numbers = mesh.stack([pairs[index]]), index * rounds + np.arange(rounds)
                returns = [evaluator.play(pair, Draw(seed, CHECKING, n))["return"] for n in numbers]
                means[index] = np.hstack(returns)[0, :episodes].mean(dtype=np.float64)
    return means.reshape(len(rows), len(columns))
