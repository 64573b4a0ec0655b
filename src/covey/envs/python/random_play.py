"""Random play in one copy of an environment, which is the same whenever it is repeated."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.core.spec import Continuous
from covey.envs.python.adapter import Adapter


class RngState:
    """A copy's own streams in NumPy's and Python's global generators.

    Many environments draw from those. Without this, a copy's draws would depend on which other
    copies share its process.
    """

    def __init__(self, seed: int = 0) -> None:
        self._numpy_stream = np.random.MT19937(0)
        self._python_stream = random.Random()
        self.seed(seed)
        _forward_pythons_functions()

    def seed(self, seed: int) -> None:
        self.take_over()
        np.random.seed(seed)
        self._python_stream.seed(seed)

    def take_over(self) -> None:
        """Put this copy's streams in the global generators."""
        np.random.set_bit_generator(self._numpy_stream)  # type: ignore[attr-defined]
        random._inst = self._python_stream  # type: ignore[attr-defined]


@functools.cache
def _forward_pythons_functions() -> None:
    """Make the functions of `random` draw from whichever generator is its global one at the time.

    They are bound to the first, and swapping its state would take longer than many a whole step.
    This has to precede the environment's imports, which may take the functions by name.
    """
    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            setattr(random, name, _forwarder(name))


def _forwarder(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(random, name))
    def forward(*arguments: Any, **options: Any) -> Any:
        return getattr(random._inst, name)(*arguments, **options)  # type: ignore[attr-defined]

    return forward


def random_episode(adapter: Adapter, seed: int, most_steps: int) -> Iterator[np.ndarray]:
    """Yield the adapter's record after each step of an episode of random, legal actions."""
    generator = np.random.default_rng([seed, 1])  # The environment may draw from `seed` itself.
    actions = adapter.spec.actions
    RngState(seed)
    record = adapter.reset(seed)
    while not adapter.ended and adapter.steps < most_steps:
        if isinstance(actions, Continuous):
            chosen = actions.stretch(generator.uniform(-1, 1, record["action"].shape))
        else:
            chosen = (generator.random(record["legal"].shape) * record["legal"]).argmax(-1)
        yield adapter.step(chosen)
