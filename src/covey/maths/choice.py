"""Choosing actions, among the legal ones only.

Sampling takes uniform noise in place of a key, so that a whole rollout's noise is one draw.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from covey.core.spec import Actions, Continuous

Logits = Float[Array, "*batch choice"]
Legal = Bool[Array, "*batch choice"]

_NEVER = -1e30  # Finite, so that 0 × log 0 is 0 and gradients stay finite.


def greedy(scores: Logits, legal: Legal) -> Int[Array, "*batch"]:
    """The legal action with the highest score."""
    return jnp.argmax(jnp.where(legal, scores, -jnp.inf), axis=-1)


def pick(scores: Logits, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Each action's own score. A masked sum, as the gradient of a gather is a slow scatter."""
    return jnp.where(action[..., None] == jnp.arange(scores.shape[-1]), scores, 0).sum(-1)


def log_softmax(logits: Logits, legal: Legal) -> Logits:
    """Log-probabilities that give illegal actions probability 0."""
    return jax.nn.log_softmax(jnp.where(legal, logits, _NEVER))


def entropy(log_probabilities: Logits) -> Float[Array, "*batch"]:
    return -(jnp.exp(log_probabilities) * log_probabilities).sum(-1)


def epsilon_greedy(values: Logits, legal: Legal, epsilon: ArrayLike) -> Logits:
    """Probabilities: the greedy action, or with probability ε any legal one."""
    best = jax.nn.one_hot(greedy(values, legal), values.shape[-1])
    return (1 - epsilon) * best + epsilon * legal / legal.sum(-1, keepdims=True)


def sample(probabilities: Logits, noise: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """Invert the distribution at `noise` in [0, 1). Rounding never yields an impossible action."""
    cumulative = jnp.where(probabilities > 0, jnp.cumsum(probabilities, axis=-1), 0)
    threshold = noise[..., None] * cumulative.max(-1, keepdims=True)
    return jnp.argmax(cumulative > threshold, axis=-1)


def sample_gaussian(
    mean: Float[Array, "*batch"], log_std: Float[Array, "*batch"], noise: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Invert a normal distribution at `noise` in [0, 1)."""
    return mean + jnp.exp(log_std) * jax.scipy.special.ndtri(jnp.maximum(noise, 2.0**-24))


def gaussian_log_density(
    mean: Float[Array, "*batch"], log_std: Float[Array, "*batch"], value: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    return -0.5 * ((value - mean) * jnp.exp(-log_std)) ** 2 - log_std - 0.5 * math.log(2 * math.pi)


def gaussian_entropy(log_std: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    return log_std + 0.5 * math.log(2 * math.pi * math.e)


def widened(action: Shaped[Array, "*batch"]) -> Shaped[Array, "*batch"]:
    """Choices as int32, for code in which narrow or unsigned ones would wrap around."""
    return jnp.int32(action) if jnp.issubdtype(jnp.result_type(action), jnp.integer) else action


def bounded(action: Shaped[Array, "*batch"], space: Actions) -> Shaped[Array, "*batch"]:
    """Continuous actions clipped to their range; others as they are."""
    return jnp.clip(action, *space.bounds) if isinstance(space, Continuous) else action


def uniform_action(
    actions: Actions, legal: Bool[Array, "*batch choice"] | None, noise: Float[Array, "*batch"]
) -> Shaped[Array, "*batch"]:
    """Turn noise in [0, 1) into any legal choice, or any point of a range, with equal chances."""
    if isinstance(actions, Continuous):
        return actions.stretch(2 * noise - 1)
    assert legal is not None
    return sample(1.0 * legal, noise)
