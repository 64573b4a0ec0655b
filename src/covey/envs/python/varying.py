"""A worker's side of `env.randomise` and `env.curriculum`.

Nothing but its factory is sure to apply an option, so a worker makes its environment again whenever
an episode's options differ from the last episode's.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from covey.envs.python import pickling
from covey.envs.python.making import make_wrapped
from covey.envs.python.protocol import AdapterOptions
from covey.envs.python.random_play import seed_global_generators
from covey.envs.python.wrappers import layers
from covey.envs.variation import Variation, VariedOption, declared_type

_OPTIONS_STREAM = 1
"""Added to an episode's seed, this keeps its options independent of the environment's own draws."""


def draw_options(variation: Variation, seed: int, progress: float) -> dict[str, Any]:
    """Return the options of the episode that has this seed."""
    rng = np.random.default_rng([seed, _OPTIONS_STREAM])
    return {option.name: _draw(option, rng, progress) for option in variation.options}


def _draw(option: VariedOption, rng: np.random.Generator, progress: float) -> Any:
    if option.kind == "curriculum":
        return option.at(progress)
    if option.kind == "choices":
        return option.values[rng.integers(len(option.values))]
    low, high = option.values
    return int(rng.integers(low, high + 1)) if option.is_whole else rng.uniform(low, high)


def inspect_option(
    factory: Callable[..., Any],
    arguments: Mapping[str, Any],
    options: AdapterOptions,
    name: str,
    values: Sequence[Any],
) -> tuple[type | None, bool]:
    """Return an option's declared type, and whether its `values` all make the same environment."""
    with closing(make_wrapped(factory, arguments, options)) as env:
        declared = declared_type(name, [factory, *reversed(list(layers(env)))])

    pickles = set()
    for value in values:
        seed_global_generators()
        try:
            with closing(make_wrapped(factory, {**arguments, name: value}, options)) as env:
                pickles.add(pickling.dumps(env))
        except Exception:  # It cannot be pickled, or the value is wrong, which is reported later.
            return declared, False
    return declared, len(pickles) == 1 and len(set(map(repr, values))) > 1
