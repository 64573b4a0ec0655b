"""Playing teams that are made of two policies."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from covey.core.batching import take
from covey.core.rollout import Percept
from covey.envs.task import Task
from covey.networks.policy import Action, Noise, Policy
from covey.training.devices import Layout
from covey.training.experiment import Experiment
from covey.training.host_evaluator import make_evaluator


class Pair(NamedTuple):
    """`first` in seat 0 and `second` in every other. It acts as a `Policy` does.

    Each is run for the whole team, on what really happened, and is obeyed in its own seats only.
    So any two networks can meet, and each seat has its own memory and its own random numbers.
    """

    first: Policy
    second: Policy

    @property
    def network(self) -> "Pair":
        return self

    def initial_memory(self, envs: int) -> tuple[Any, Any]:
        return self.first.network.initial_memory(envs), self.second.network.initial_memory(envs)

    def decide(self, memory: Any, percept: Percept, noise: Noise | None) -> tuple[Any, Action]:
        memories, actions = zip(
            self.first.decide(memory[0], percept, noise),
            self.second.decide(memory[1], percept, noise),
            strict=True,
        )
        return memories, jnp.concatenate([actions[0][:, :1], actions[1][:, 1:]], axis=1)


def play_pairs(
    experiment: Experiment,
    task: Task,
    rows: Sequence[Policy],
    columns: Sequence[Policy],
    episodes: int,
) -> Float[np.ndarray, "row column"]:
    """Each pair's mean return, on episodes of its own. Pairs of the same build share a program."""
    rounds = math.ceil(episodes / experiment.eval.episodes)
    batch = experiment.eval.model_copy(update={"episodes": math.ceil(episodes / rounds)})
    # Another root, so that these are not the episodes on which the best policies were chosen.
    seed = int(np.random.SeedSequence(experiment.seed).generate_state(1)[0] >> 1)
    experiment = experiment.model_copy(update={"seed": seed, "seeds": 1, "eval": batch})
    layout = Layout(1, jax.device_count())

    pairs = [Pair(row, column) for row in rows for column in columns]
    builds = defaultdict(list)
    for index, pair in enumerate(pairs):
        builds[jax.tree.structure(pair)].append(index)

    def placed(index: int) -> Any:
        return layout.place(take(jax.device_get(pairs[index]), (None, None)))

    means = np.empty(len(pairs))
    for indices in builds.values():
        with closing(make_evaluator(experiment, task, layout, placed(indices[0]))) as evaluator:
            evaluator.compile()
            for index in indices:
                pair, numbers = placed(index), range(index * rounds, (index + 1) * rounds)
                returns = np.hstack([evaluator.check(pair, n)["return"] for n in numbers])
                means[index] = returns[0, :episodes].mean(dtype=np.float64)
    return means.reshape(len(rows), len(columns))
