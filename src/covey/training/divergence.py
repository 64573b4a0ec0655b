"""Finding the seeds whose numbers have become NaN or infinite, so that the others can go on."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Bool, Int, Shaped

from covey.maths.averages import Metrics
from covey.policies.policy import AbstractPolicy

SeedMask = Bool[np.ndarray, " seed"]


def not_finite(values: Shaped[np.ndarray, "seed ..."]) -> SeedMask:
    """Return which seeds have a NaN or an infinity among their values."""
    return ~np.isfinite(values).reshape(len(values), -1).all(axis=1)


def diverged_losses(metrics: Metrics) -> Iterator[tuple[str, SeedMask]]:
    """Yield the name of each loss and gradient norm, with the seeds for which it is not finite."""
    for watched in ("loss", "grad_norm"):
        for name, mean in metrics.items():
            if name.split("/")[-1] == watched:  # A group's metrics begin with its name.
                yield name, not_finite(np.asarray(mean.total))


def diverged_weights(policy: AbstractPolicy) -> SeedMask:
    """Return which seeds have a weight that is not finite."""
    return np.any([not_finite(leaf) for leaf in jax.tree.leaves(policy) if leaf.size], axis=0)


def replacement_seeds(failed: SeedMask) -> Int[np.ndarray, " seed"]:
    """Return the seed whose state each seed should continue with.

    The compiled programs always run every seed. A failed seed therefore takes a copy of the first
    healthy seed's state, and its results are ignored. A healthy seed keeps its state.
    """
    first_healthy = np.argmin(failed)
    return np.where(failed, first_healthy, np.arange(len(failed)))
