"""The terms of PPO's loss (Schulman et al. 2017), per sample."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.maths.averages import Shards, moments

PerSample = Float[Array, "*batch"]


def clipped_policy_loss(log_ratio: PerSample, advantage: PerSample, clip: float) -> PerSample:
    """−min(q A, clip(q, 1 − ε, 1 + ε) A), for the ratio q of new to old probability."""
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def clipped_value_loss(
    value: PerSample, old_value: PerSample, target: PerSample, clip: float | None
) -> PerSample:
    """Half the larger squared error: of the value, or of it kept within `clip` of the old one."""
    error = (value - target) ** 2
    if clip is not None:
        kept = old_value + jnp.clip(value - old_value, -clip, clip)
        error = jnp.maximum(error, (kept - target) ** 2)
    return 0.5 * error


def approximate_kl(log_ratio: PerSample) -> PerSample:
    """q − 1 − ln q, which is never negative and whose mean estimates KL(old, new)."""
    return jnp.expm1(log_ratio) - log_ratio


def standardise(values: PerSample, mask: Bool[Array, "*batch"], shards: Shards) -> PerSample:
    """Shift and scale so that the values that count have mean 0 and deviation 1."""
    mean, variance = moments(values, mask, shards)
    return (values - mean.value) / (jnp.sqrt(variance.value) + 1e-8)
