"""Averages over the samples that count, and over the shards of a run."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from covey.maths.batching import Tree, take


@dataclass(frozen=True)
class Shards:
    """The parts that one seed is split into: how many, and the names of the axes they lie on.

    Likewise, the run's seeds. Their axes are listed innermost first, and may hold spare seeds.
    """

    count: int = 1
    axes: tuple[str, ...] = ()
    seeds: int = 1
    seed_axes: tuple[str, ...] = ()

    def sum(self, tree: Tree) -> Tree:
        """Add a tree up over all shards."""
        for axis in self.axes:
            tree = jax.lax.psum(tree, axis)
        return tree

    def max(self, values: Array) -> Array:
        return jax.lax.pmax(values, self.axes) if self.axes else values

    def add(self, first: "Mean", second: "Mean") -> "Mean":
        """A mean whose value, over all shards, is the sum of those of two with unlike counts."""
        ours, theirs = (jnp.maximum(n, 1) for n in self.sum((first.weight, second.weight)))
        return Mean(first.total + second.total * (ours / theirs), first.weight)

    def gather_seeds(self, tree: Tree) -> Tree:
        """Every seed's copy of a tree, stacked."""
        tree = take(tree, None)
        for axis in self.seed_axes:
            tree = jax.lax.all_gather(tree, axis, tiled=True)
        return take(tree, slice(self.seeds))


WHOLE = Shards()
"""A run that is not split."""


class Mean(NamedTuple):
    """A mean kept as a sum and a count, so that means can be added before dividing."""

    total: Float[Array, "*item"]
    weight: Float[Array, "*#item"]

    @property
    def value(self) -> Float[Array, "*item"]:
        """The mean, or 0 if nothing was counted."""
        return self.total / jnp.maximum(self.weight, 1)


class LoggedMean(Mean):
    """A mean that is only reported. Unlike a loss, it has no value if nothing was counted."""

    @property
    def value(self) -> Float[Array, "*item"]:
        """The mean, or NaN if nothing was counted."""
        return jnp.where(self.weight > 0, self.total / self.weight, jnp.nan)


Metrics = dict[str, Mean]
"""Named means, for the log."""


def single(value: ArrayLike) -> Mean:
    """One sample."""
    return Mean(jnp.asarray(value, jnp.float32), jnp.float32(1))


def masked_mean(values: Float[Array, "*batch item"], mask: Bool[Array, "*batch"]) -> Mean:
    """The mean over the mask's axes of the values where it is set."""
    counted = jnp.where(mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values, 0)
    total = counted.sum(tuple(range(mask.ndim)), dtype=jnp.float32)
    return Mean(total, mask.sum(dtype=jnp.float32))


def moments(
    values: Float[Array, "*batch item"], mask: Bool[Array, "*batch"], shards: Shards
) -> tuple[Mean, Mean]:
    """The mean and variance over all shards. Two passes, so that a large offset does no harm."""
    mean = shards.sum(masked_mean(values, mask))
    return mean, shards.sum(masked_mean((values - mean.value) ** 2, mask))


def explained_variance(
    value: Float[Array, "*batch item"],
    target: Float[Array, "*batch item"],
    mask: Bool[Array, "..."],
) -> Mean:
    """1 − Var(target − value) / Var(target), with each item's variance about its own mean."""
    both = jnp.where(mask, jax.lax.stop_gradient(jnp.stack([target, target - value])), 0)
    batch = tuple(range(-value.ndim, -1))
    mean = both.sum(batch, keepdims=True) / jnp.maximum(mask.sum(batch, keepdims=True), 1)
    whole, left = (jnp.where(mask, both - mean, 0) ** 2).reshape(2, -1).sum(-1)
    return Mean(whole - left, whole)
