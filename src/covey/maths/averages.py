"""Masked means, and sums over the shards of a run."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from covey.maths.batching import Tree, take


@dataclass(frozen=True)
class Shards:
    """The means by which one shard of a seed communicates with other shards and other seeds.

    Sharding is data parallelism. Each shard has the same weights, and its share of the parallel
    environments and of each batch. The shards add up their gradients and statistics with `sum`.

    Attributes:
        count: The number of shards that each seed is split into.
        axes: The names of the mapped axes along which a seed's shards lie.
        seeds: The number of seeds in the run.
        seed_axes: The names of the mapped axes along which the seeds lie, innermost first. These
            axes may also hold spare seeds, which pad the run to a multiple of the devices.
    """

    count: int = 1
    axes: tuple[str, ...] = ()
    seeds: int = 1
    seed_axes: tuple[str, ...] = ()

    def sum(self, tree: Tree) -> Tree:
        """Sum every leaf of a pytree over all the shards of this seed."""
        for axis in self.axes:
            tree = self._sum_over(axis, tree)
        return tree

    def max(self, values: Array) -> Array:
        """Return the elementwise maximum over all the shards of this seed."""
        for axis in self.axes:
            values = self._gather_over(axis, values).max(0)
        return values

    def add(self, first: "Mean", second: "Mean") -> "Mean":
        """Add two means that may count different numbers of samples, such as two loss terms.

        Once the result is summed over the shards, its value is the sum of the two values.
        """
        first_count, second_count = self.sum((first.weight, second.weight))
        rescale = jnp.maximum(first_count, 1) / jnp.maximum(second_count, 1)
        return Mean(first.total + second.total * rescale, first.weight)

    def gather_seeds(self, tree: Tree) -> Tree:
        """Return every seed's value of a pytree, stacked on a new first axis."""
        tree = take(tree, jnp.newaxis)
        for axis in self.seed_axes:
            tree = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), self._gather_over(axis, tree))
        return take(tree, slice(self.seeds))  # This drops the spare seeds.

    def _sum_over(self, axis: str, tree: Tree) -> Tree:
        return jax.lax.psum(tree, axis)

    def _gather_over(self, axis: str, tree: Tree) -> Tree:
        return jax.lax.all_gather(tree, axis)


UNSHARDED = Shards()
"""The `Shards` of a run that has one seed and is not split."""


class Mean(NamedTuple):
    """A mean that is kept as a sum and a count, so that means can be pooled before dividing.

    Attributes:
        total: The sum of the samples.
        weight: The number of samples.
    """

    total: Float[Array, "*item"]
    weight: Float[Array, "*#item"]

    @property
    def value(self) -> Float[Array, "*item"]:
        """The mean, or 0 if there were no samples."""
        return self.total / jnp.maximum(self.weight, 1)


class LoggedMean(Mean):
    """A mean that is only logged. Unlike a loss, it has no value if there were no samples."""

    @property
    def value(self) -> Float[Array, "*item"]:
        """The mean, or NaN if there were no samples."""
        return jnp.where(self.weight > 0, self.total / self.weight, jnp.nan)


Metrics = dict[str, Mean]
"""The means to log, by name."""


def single(value: ArrayLike) -> Mean:
    """Return the `Mean` of one sample."""
    return Mean(jnp.asarray(value, jnp.float32), jnp.float32(1))


def masked_mean(values: Float[Array, "*batch item"], mask: Bool[Array, "*batch"]) -> Mean:
    """Average the values where `mask` is true, over the mask's axes. Later axes are kept."""
    item_axes = (1,) * (values.ndim - mask.ndim)
    masked = jnp.where(mask.reshape(mask.shape + item_axes), values, 0)
    # A product with ones would be quicker, but its rounding hides that a feature is constant.
    total = masked.sum(tuple(range(mask.ndim)), dtype=jnp.float32)
    return Mean(total, mask.sum(dtype=jnp.float32))


def moments(
    values: Float[Array, "*batch item"], mask: Bool[Array, "*batch"], shards: Shards
) -> tuple[Mean, Mean]:
    """Return the mean and the variance of the masked values, over all shards.

    The variance is computed in a second pass, so that it stays accurate when the mean is large.
    """
    mean = shards.sum(masked_mean(values, mask))
    variance = shards.sum(masked_mean((values - mean.value) ** 2, mask))
    return mean, variance


def explained_variance(
    value: Float[Array, "*batch item"],
    target: Float[Array, "*batch item"],
    mask: Bool[Array, "..."],
) -> Mean:
    """Return 1 − Var(target − value) / Var(target), which is 1 for a perfect critic.

    The last axis usually holds the agents. Each agent's variance is taken about that agent's mean.
    """
    # The targets and the errors are stacked, so that one pass finds the variances of both.
    stacked = jax.lax.stop_gradient(jnp.stack([target, target - value]))
    stacked = jnp.where(mask, stacked, 0)
    batch_axes = tuple(range(-value.ndim, -1))
    total = stacked.sum(batch_axes, keepdims=True)
    mean = total / jnp.maximum(mask.sum(batch_axes, keepdims=True), 1)
    squared_deviations = jnp.where(mask, stacked - mean, 0) ** 2
    target_squares, error_squares = squared_deviations.reshape(2, -1).sum(-1)
    return Mean(target_squares - error_squares, target_squares)
