"""Where a run's randomness comes from. A seed's does not depend on how many seeds there are."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from covey.training.experiment import Experiment

TRAINING, CHECKING, SCORING = range(3)
"""Each seed's separate streams."""


def ints(*values: int) -> Int[np.ndarray, " value"]:
    """Passed as data, so that one compiled program serves every seed and length of run."""
    return np.array(values, np.int32)


def key_at(root: Int[Array, ""], *path: Any) -> PRNGKeyArray:
    """The key at `path` under the experiment's `seed`."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(root))


def env_seeds(
    experiment: Experiment, stream: int, number: int, copies: int
) -> Int[np.ndarray, " copy"]:
    """`copies` seeds for an environment in a worker, for each of the run's seeds in turn."""
    paths = ((experiment.seed, index, stream, number) for index in range(experiment.seeds))
    return np.concatenate([np.random.SeedSequence(p).generate_state(copies) >> 1 for p in paths])
