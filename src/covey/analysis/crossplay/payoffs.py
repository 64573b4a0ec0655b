"""The payoff matrix: every row's policy plays with, or against, every column's."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import jax
import numpy as np
from jaxtyping import Float

from covey.config.experiment import Experiment
from covey.core.groups import Seats
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.evaluation.evaluator import Evaluator
from covey.evaluation.matchups import Matchup
from covey.policies.joint import join_pair
from covey.policies.policy import AbstractPolicy
from covey.rollouts.episodes import OUTCOMES
from covey.rollouts.keys import PERIODIC_EVALUATION, EpisodeKey

Matrix = Float[np.ndarray, "row column"]
_PAIR = Matchup(by_seat=True)


def payoff_matrix(
    experiment: Experiment,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
    assignments: tuple[Seats, ...],
) -> dict[str, Matrix]:
    """Return each pair's mean return, with the row's policy in the assigned seats.

    If the agents are opposed, the return is the row's, and the row's rates of wins, draws and
    losses are returned too. No two pairs play the same episodes.
    """
    batches = math.ceil(episodes / experiment.eval.episodes)
    batch_size = math.ceil(episodes / batches)
    eval_config = experiment.eval.model_copy(update={"episodes": batch_size})
    # A new 31-bit root seed avoids the episodes on which the best policies were chosen.
    seed = int(np.random.SeedSequence(experiment.seed).generate_state(1)[0] >> 1)
    mesh = DeviceMesh(1, jax.device_count())

    pairs = [join_pair(row, column, assignments) for row in rows for column in columns]
    by_architecture = defaultdict(list)  # Such pairs share one compiled program.
    for index, pair in enumerate(pairs):
        by_architecture[jax.tree.structure(pair)].append(index)

    names = OUTCOMES if task.spec.opposed else ("return",)
    means = {name: np.empty(len(pairs)) for name in names}
    for indices in by_architecture.values():
        template = {_PAIR: mesh.stack([pairs[indices[0]]])}
        with closing(Evaluator(task, mesh, template, eval_config)) as evaluator:
            for index in indices:
                players = {_PAIR: mesh.stack([pairs[index]])}
                batch_numbers = range(index * batches, (index + 1) * batches)
                keys = [EpisodeKey(seed, PERIODIC_EVALUATION, number) for number in batch_numbers]
                stats_by_batch = [evaluator.play(players, key) for key in keys]
                for name in names:
                    values = np.hstack([stats[name] for stats in stats_by_batch])
                    means[name][index] = values[0, :episodes].mean(dtype=np.float64)
    return {name: values.reshape(len(rows), len(columns)) for name, values in means.items()}
