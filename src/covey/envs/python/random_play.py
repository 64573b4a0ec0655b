"""Repeatable random play in one environment, and control of the global random generators."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.core.spec import Continuous
from covey.envs.python.adapter import Adapter


class RngState:
    """One environment's private state of NumPy's and Python's global random generators.

    Many environments draw from the global generators. Without a private state, an environment's
    draws would depend on which other environments share its process. A new state is active at once.
    """

    def __init__(self, seed: int = 0) -> None:
        self._numpy_generator = np.random.MT19937(0)
        self._python_generator = random.Random()
        self.seed(seed)
        _forward_random_functions()

    def seed(self, seed: int) -> None:
        """Activate this state, and seed it."""
        self.activate()
        np.random.seed(seed)
        self._python_generator.seed(seed)

    def activate(self) -> None:
        """Make the global generators draw from this state."""
        np.random.set_bit_generator(self._numpy_generator)  # type: ignore[attr-defined]
        random._inst = self._python_generator  # type: ignore[attr-defined]


def seed_global_generators(seed: int = 0) -> None:
    """Give the global generators a new state, without disturbing any environment's `RngState`."""
    RngState(seed)


@functools.cache
def _forward_random_functions() -> None:
    """Make the functions of the module `random` draw from whichever generator is active.

    Those functions are bound to the module's first generator, and swapping that generator's state
    would take longer than a whole step of many environments. This has to run before an environment
    is imported, since its module may import the functions by name.
    """
    for name in random.__all__:
        bound_to = getattr(getattr(random, name), "__self__", None)
        if isinstance(bound_to, random.Random):
            setattr(random, name, _forwarder(name))


def _forwarder(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(random, name))
    def forward(*arguments: Any, **keywords: Any) -> Any:
        return getattr(random._inst, name)(*arguments, **keywords)  # type: ignore[attr-defined]

    return forward


def random_episode(adapter: Adapter, seed: int, max_steps: int) -> Iterator[np.ndarray]:
    """Yield the adapter's record after each step of an episode of random, legal actions."""
    generator = np.random.default_rng([seed, 1])  # The environment may draw from `seed` itself.
    action_spec = adapter.spec.actions
    seed_global_generators(seed)
    record = adapter.reset(seed)
    while not adapter.ended and adapter.steps < max_steps:
        if isinstance(action_spec, Continuous):
            actions = action_spec.stretch(generator.uniform(-1, 1, record["action"].shape))
        else:
            noise = generator.random(record["legal"].shape)
            actions = np.where(record["legal"], noise, 0).argmax(-1)
        yield adapter.step(actions)
