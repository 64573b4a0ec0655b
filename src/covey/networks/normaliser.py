"""Standardising inputs by their running mean and variance."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.maths.averages import Shards, moments

LIMIT = 10.0
CONSTANT = -1e-30
"""The variance that marks a feature which has never varied, and so is centred but not scaled.

The rule is in the numbers, so a stored policy keeps the one that it was trained with.
"""


class RunningNormaliser(eqx.Module):
    """Statistics that live among the weights, so that they are copied and saved with them.

    No gradient reaches them; only `observe` changes them. Until it is called they change nothing.
    Each agent may have its own, on a first axis.
    """

    mean: Float[Array, "*item"]
    variance: Float[Array, "*item"]
    count: Float[Array, "*agent"]

    @staticmethod
    def identity(*shape: int, agents: int | None = None) -> "RunningNormaliser":
        each = () if agents is None else (agents,)
        return RunningNormaliser(jnp.zeros(each + shape), jnp.ones(each + shape), jnp.zeros(each))

    def __call__(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        """Standardised, and clipped so that a value rarely seen cannot swamp the rest."""
        return jnp.clip(self.standardise(x), -LIMIT, LIMIT)

    def standardise(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        mean, deviation = self._frozen()
        return (x - mean) / deviation

    def restore(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        """The inverse of `standardise`."""
        mean, deviation = self._frozen()
        return x * deviation + mean

    def observe(
        self,
        x: Float[Array, "*batch item"],
        mask: Bool[Array, "*batch"],
        shards: Shards,
        keep: float = 1.0,
    ) -> "RunningNormaliser":
        """Merge in the samples where `mask` is set, from all shards (Chan et al. 1979).

        The weight of all earlier samples is first multiplied by `keep`.
        """
        if self.count.ndim:
            observe = partial(RunningNormaliser.observe, shards=shards, keep=keep)
            return jax.vmap(observe, (0, mask.ndim - 1, -1))(self, x, mask)
        mean, variance = moments(x.astype(jnp.float32), mask, shards)
        count = keep * self.count + mean.weight
        share = mean.weight / jnp.maximum(count, 1)
        shift = mean.value - self.mean
        within = (1 - share) * jnp.maximum(self.variance, 0) + share * variance.value
        centre, spread = self.mean + share * shift, within + share * (1 - share) * shift**2
        constant = spread <= (4e-6 * centre) ** 2  # To within the rounding of a sum.
        return RunningNormaliser(centre, jnp.where(constant, CONSTANT, spread), count)

    def _frozen(self) -> tuple[Array, Array]:
        mean, variance = jax.lax.stop_gradient((self.mean, self.variance))
        return mean, jnp.where(variance < 0, 1, jnp.sqrt(variance + 1e-8))
