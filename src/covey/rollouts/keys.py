"""Where a run's random keys come from. A seed's keys do not depend on how many seeds there are.

Every key is made by folding a path of numbers into the experiment's `seed`: the index of one of the
run's seeds, then a stream, then any further numbers. Once a key is handed to an environment or a
learner, no other is derived from it here, since its receiver may split it and get the same keys.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

# Each seed has these independent streams of keys.
TRAINING = 0
PERIODIC_EVALUATION = 1
"""The periodic evaluations, which pick the best policy."""
FINAL_EVALUATION = 2
RENDERING = 3
"""The episodes in videos."""
EPISODE_STEPS = 4
"""The steps of another stream's episodes. That stream itself gives the keys of their resets."""
AT_RANDOM = 5
"""The random baseline, in which random actions replace the policy's."""


class EpisodeKey(NamedTuple):
    """Which episodes to play: the experiment's `seed`, a stream, and a number in that stream."""

    seed: Any
    stream: Any
    number: Any

    @property
    def at_random(self) -> Any:
        return self.stream == AT_RANDOM

    def key(self, index: Any) -> PRNGKeyArray:
        """Return the key of the run's `index`-th seed."""
        return key_at(self.seed, index, self.stream, self.number)

    def episode_keys(
        self, index: Any, episodes: Int[Array, " env"]
    ) -> tuple[PRNGKeyArray, PRNGKeyArray]:
        """Return two keys for each of a seed's episodes: one for its reset, one for its steps."""
        fold_in_each = jax.vmap(jax.random.fold_in, in_axes=(None, 0))
        steps_key = key_at(self.seed, index, EPISODE_STEPS, self.stream, self.number)
        return fold_in_each(self.key(index), episodes), fold_in_each(steps_key, episodes)

    def env_seeds(self, seeds: int, envs: int, first_seed: int = 0) -> Int[np.ndarray, " env"]:
        """Return integers to seed Python environments with: `envs` for each of the run's seeds."""
        by_seed = []
        for index in range(first_seed, first_seed + seeds):
            sequence = np.random.SeedSequence((self.seed, index, self.stream, self.number))
            by_seed.append(sequence.generate_state(envs) >> 1)  # They must fit a signed integer.
        return np.concatenate(by_seed)


def ints(*values: int) -> Int[np.ndarray, " value"]:
    """Pack integers as an array, so that one compiled program serves any values of them."""
    return np.array(values, np.int32)


def key_at(root: Int[Array, ""], *path: Any) -> PRNGKeyArray:
    """Return the key at `path` under the experiment's seed, `root`."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(root))
