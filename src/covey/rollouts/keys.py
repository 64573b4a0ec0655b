"""Where a run's randomness comes from. A seed's does not depend on how many seeds there are.

Every key lies at a path under the experiment's `seed`. One that is handed on, to an environment or
to a learner, has no key derived from it here: its receiver may split it, which gives the same keys.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

TRAINING, CHECKING, SCORING, FILMING, MOVING, AT_RANDOM = range(6)
"""Each seed's separate streams. In the last, random actions replace the policy's."""


class EpisodeKey(NamedTuple):
    """Which episodes to play: the experiment's `seed`, a stream, and a number in that stream."""

    seed: Any
    stream: Any
    number: Any

    @property
    def at_random(self) -> Any:
        return self.stream == AT_RANDOM

    def key(self, index: Any) -> PRNGKeyArray:
        """The key of the run's `index`-th seed."""
        return key_at(self.seed, index, self.stream, self.number)

    def episode_keys(
        self, index: Any, episodes: Int[Array, " env"]
    ) -> tuple[PRNGKeyArray, PRNGKeyArray]:
        """For each of a seed's episodes, the key of its reset, and that of all its steps."""
        each = jax.vmap(jax.random.fold_in, (None, 0))
        moves = key_at(self.seed, index, MOVING, self.stream, self.number)
        return each(self.key(index), episodes), each(moves, episodes)

    def env_seeds(self, seeds: int, copies: int) -> Int[np.ndarray, " copy"]:
        """`copies` seeds for an environment in a worker, for each of the run's seeds in turn."""
        paths = ((self.seed, index, self.stream, self.number) for index in range(seeds))
        return np.concatenate(
            [np.random.SeedSequence(p).generate_state(copies) >> 1 for p in paths]
        )


def ints(*values: int) -> Int[np.ndarray, " value"]:
    """Passed as data, so that one compiled program serves every seed and length of run."""
    return np.array(values, np.int32)


def key_at(root: Int[Array, ""], *path: Any) -> PRNGKeyArray:
    """The key at `path` under the experiment's `seed`."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(root))
