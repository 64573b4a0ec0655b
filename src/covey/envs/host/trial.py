"""What one copy of an environment shows of itself before training, and while it is checked."""

import random
from dataclasses import replace
from typing import Any

import numpy as np

from covey.core.settings import flatten
from covey.core.spec import EnvSpec
from covey.envs.host.adapter import Adapter, describe
from covey.envs.host.reading import Facts, Reading
from covey.envs.host.sides import with_sides

IGNORED_SEED = (
    "The environment ignores the seed that reset() is given, so runs will not repeat. It should "
    "draw from self.np_random, after calling super().reset(seed=seed)."
)
NO_MASK = (
    "The environment's actions are not masked, as {} does not hold a 0 or 1 for each. If it is no "
    "mask, set env.host.masks=none."
)


class Chance:
    """A copy's own stream in NumPy's global generator, which many environments draw from.

    Python's `random` cannot be exchanged as cheaply, so it is only seeded.
    """

    def __init__(self, seed: int = 0) -> None:
        self._stream = np.random.MT19937(0)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.take_over()
        np.random.seed(seed)
        random.seed(seed)

    def take_over(self) -> None:
        np.random.set_bit_generator(self._stream)  # type: ignore[attr-defined]


def try_out(env: Any, reading: Reading) -> tuple[EnvSpec, Facts]:
    """It is reset a few times, and stepped only if its agents may be opposed."""
    spec, chance, starts = describe(env, reading), Chance(), []
    adapter = Adapter(env, replace(spec, state=None), reading)
    for seed in (2, 1) * 4:  # In turns, as LBF will not start its agents where they last stood.
        chance.seed(seed)
        starts.append(adapter.reset(seed, again=True).tobytes())
    parts = {name: x for observer in adapter.observers for name, x in observer.words.items()}
    if "observation" in getattr(env, "declared", {}) and not reading.parts:
        parts = {}
    doubts = (IGNORED_SEED,) * (starts[2:-2] != starts[4:])
    if adapter.masks.passed_over and not adapter.masks.source:
        doubts += (NO_MASK.format(adapter.masks.passed_over),)
    return with_sides(spec, adapter), Facts(
        tuple(map(str, adapter.seats)), parts, adapter.masks.source, doubts
    )


def info_keys(adapter: Adapter) -> set[str]:
    """The keys of the latest infos."""
    infos = adapter.infos
    holders = [*(infos.get(agent) for agent in adapter.seats)]
    holders.append({key: value for key, value in infos.items() if key not in adapter.seats})
    return {key for info in holders if isinstance(info, dict) for key in flatten(info)}
