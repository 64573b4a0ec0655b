"""Standardising inputs by their running mean and variance."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.maths.averages import Shards, moments

CLIP_LIMIT = 10.0
"""The number of standard deviations at which a standardised input is clipped."""
CONSTANT_FEATURE = -1e-30
"""The stored variance of a feature that has never varied. Such a feature is centred, not scaled.

The mark is saved with the statistics, so a stored policy scales its inputs as it did in training.
"""


class RunningNormaliser(eqx.Module):
    """A running mean and variance, like Gymnasium's `RunningMeanStd`.

    The statistics are stored among a network's weights, so that they are copied and saved with the
    weights. No gradient reaches them, and only `observe` changes them. Until `observe` is called,
    the mean is 0 and the variance is 1. A first axis may hold separate statistics for each agent.
    """

    mean: Float[Array, "*item"]
    variance: Float[Array, "*item"]
    count: Float[Array, "*agent"]

    @staticmethod
    def identity(*shape: int, agents: int | None = None) -> "RunningNormaliser":
        """Return statistics that have seen no data. With `agents`, each agent gets a set."""
        agent_axis = () if agents is None else (agents,)
        return RunningNormaliser(
            mean=jnp.zeros(agent_axis + shape),
            variance=jnp.ones(agent_axis + shape),
            count=jnp.zeros(agent_axis),
        )

    def __call__(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        """Standardise `x`, and clip it so that one rare value cannot swamp the other inputs."""
        return jnp.clip(self.standardise(x), -CLIP_LIMIT, CLIP_LIMIT)

    def standardise(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        """Subtract the mean and divide by the standard deviation, without clipping."""
        mean, std = self._mean_and_std()
        return (x - mean) / std

    def restore(self, x: Float[Array, "*batch item"]) -> Float[Array, "*batch item"]:
        """Undo `standardise`."""
        mean, std = self._mean_and_std()
        return x * std + mean

    def observe(
        self,
        x: Float[Array, "*batch item"],
        mask: Bool[Array, "*batch"],
        shards: Shards,
        keep: float = 1.0,
    ) -> "RunningNormaliser":
        """Return the statistics updated with the samples of all shards where `mask` is true.

        This is the parallel update of Chan et al. (1979). The count of the earlier samples is first
        multiplied by `keep`, so a value below 1 gradually forgets them.
        """
        if self.count.ndim > 0:  # Each agent has separate statistics.
            observe = partial(RunningNormaliser.observe, shards=shards, keep=keep)
            agent_axis = mask.ndim - 1
            return jax.vmap(observe, in_axes=(0, agent_axis, agent_axis))(self, x, mask)

        mean, variance = moments(x.astype(jnp.float32), mask, shards)
        return self.merge(mean.value, variance.value, mean.weight, keep)

    def merge(
        self,
        batch_mean: Float[Array, "*item"],
        batch_variance: Float[Array, "*item"],
        batch_count: Float[Array, "*#item"],
        keep: float = 1.0,
    ) -> "RunningNormaliser":
        """Return the statistics updated as by `observe`, given those of a batch of samples."""
        count = keep * self.count + batch_count
        batch_share = batch_count / jnp.maximum(count, 1)
        delta = batch_mean - self.mean
        old_variance = jnp.maximum(self.variance, 0)  # This reads CONSTANT_FEATURE as 0.
        variance_within = (1 - batch_share) * old_variance + batch_share * batch_variance
        mean = self.mean + batch_share * delta
        variance_between = batch_share * (1 - batch_share) * delta**2
        variance = variance_within + variance_between
        is_constant = variance <= (4e-6 * mean) ** 2  # Rounding alone can cause this much variance.
        return RunningNormaliser(mean, jnp.where(is_constant, CONSTANT_FEATURE, variance), count)

    def _mean_and_std(self) -> tuple[Array, Array]:
        mean, variance = jax.lax.stop_gradient((self.mean, self.variance))
        is_constant = variance < 0
        return mean, jnp.where(is_constant, 1, jnp.sqrt(variance + 1e-8))
