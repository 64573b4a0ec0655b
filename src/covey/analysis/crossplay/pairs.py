"""Playing every pair of some policies, as a team or against each other."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import jax
import numpy as np
from jaxtyping import Float

from covey.config.experiment import Experiment
from covey.core.groups import Places
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.evaluation.evaluator import Evaluator
from covey.policies.joint import Match
from covey.policies.policy import AbstractPolicy
from covey.rollouts.episodes import OUTCOMES
from covey.rollouts.keys import CHECKING, EpisodeKey


def play_pairs(
    experiment: Experiment,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
) -> Float[np.ndarray, "row column"]:
    """Each pair's mean return as a team, with the row in seat 0."""
    return play_matches(experiment, task, rows, columns, episodes, ((0,),))["return"]


def play_matches(
    experiment: Experiment,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
    rotation: tuple[Places, ...],
) -> dict[str, Float[np.ndarray, "row column"]]:
    """Each pair's mean `OUTCOMES`, on episodes of its own. Pairs of one build share a program."""
    rounds = math.ceil(episodes / experiment.eval.episodes)
    batch = experiment.eval.model_copy(update={"episodes": math.ceil(episodes / rounds)})
    # Another root, so that these are not the episodes on which the best policies were chosen.
    seed = int(np.random.SeedSequence(experiment.seed).generate_state(1)[0] >> 1)
    mesh = DeviceMesh(1, jax.device_count())

    pairs = [Match(row, column, rotation) for row in rows for column in columns]
    builds = defaultdict(list)
    for index, pair in enumerate(pairs):
        builds[jax.tree.structure(pair)].append(index)

    means = {name: np.empty(len(pairs)) for name in OUTCOMES[: None if task.spec.opposed else 1]}
    for indices in builds.values():
        with closing(Evaluator(task, mesh, mesh.stack([pairs[indices[0]]]), batch)) as evaluator:
            for index in indices:
                pair, numbers = mesh.stack([pairs[index]]), index * rounds + np.arange(rounds)
                played = [evaluator.play(pair, EpisodeKey(seed, CHECKING, n)) for n in numbers]
                for name, found in means.items():
                    each = np.hstack([stats[name] for stats in played])
                    found[index] = each[0, :episodes].mean(dtype=np.float64)
    return {name: found.reshape(len(rows), len(columns)) for name, found in means.items()}
