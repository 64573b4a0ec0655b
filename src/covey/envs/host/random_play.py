"""Random play in one copy of an environment, which is the same whenever it is repeated."""

import random
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from covey.core.spec import Continuous
from covey.envs.host.adapter import Adapter


class Chance:
    """A copy's own streams in NumPy's and Python's global generators.

    Many environments draw from those. Without this, a copy's draws would depend on which other
    copies share its process.
    """

    _current: ClassVar["Chance | None"] = None

    def __init__(self, seed: int = 0) -> None:
        self._numpy_stream = np.random.MT19937(0)
        self._python_state = random.getstate()
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.take_over()
        np.random.seed(seed)
        random.seed(seed)

    def take_over(self) -> None:
        """Put this copy's streams in the global generators."""
        previous = Chance._current
        if previous is self:
            return
        if previous is not None:
            previous._python_state = random.getstate()
        random.setstate(self._python_state)
        np.random.set_bit_generator(self._numpy_stream)  # type: ignore[attr-defined]
        Chance._current = self


def random_episode(adapter: Adapter, seed: int, most_steps: int) -> Iterator[np.ndarray]:
    """Yield the adapter's record after each step of an episode of random, legal actions."""
    generator = np.random.default_rng([seed, 1])  # The environment may draw from `seed` itself.
    actions = adapter.spec.actions
    Chance(seed)
    record = adapter.reset(seed)
    while not adapter.ended and adapter.steps < most_steps:
        if isinstance(actions, Continuous):
            chosen = actions.stretch(generator.uniform(-1, 1, record["action"].shape))
        else:
            chosen = (generator.random(record["legal"].shape) * record["legal"]).argmax(-1)
        yield adapter.step(chosen)
