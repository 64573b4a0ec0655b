"""Action distributions: masked categorical, ε-greedy, Gaussian and uniform.

`legal` is the action mask. The samplers take uniform noise in [0, 1) in place of a random key, so
that the noise for a whole rollout can be drawn at once.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from covey.core.spec import Actions, Continuous

Logits = Float[Array, "*batch choice"]
Legal = Bool[Array, "*batch choice"]

_ILLEGAL_LOGIT = -1e30  # This is finite so that 0 × log 0 is 0, and gradients stay finite.
_SMALLEST_NOISE = 2.0**-24  # A noise of exactly 0 would give a Gaussian sample of −∞.


def greedy(scores: Logits, legal: Legal) -> Int[Array, "*batch"]:
    """Return the legal action with the highest score, which is a Q-value or a logit."""
    return jnp.argmax(jnp.where(legal, scores, -jnp.inf), axis=-1)


def pick(scores: Logits, action: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return `scores[..., action]` for each sample, like PyTorch's `gather`.

    This is written as a masked sum, because the gradient of a gather is a slow scatter.
    """
    is_chosen = action[..., None] == jnp.arange(scores.shape[-1])
    return jnp.where(is_chosen, scores, 0).sum(-1)


def log_softmax(logits: Logits, legal: Legal) -> Logits:
    """Return log-probabilities under which every illegal action has probability 0."""
    return jax.nn.log_softmax(jnp.where(legal, logits, _ILLEGAL_LOGIT))


def entropy(log_probabilities: Logits) -> Float[Array, "*batch"]:
    return -(jnp.exp(log_probabilities) * log_probabilities).sum(-1)


def epsilon_greedy(values: Logits, legal: Legal, epsilon: ArrayLike) -> Logits:
    """Return probabilities that give 1 − ε to the greedy action, and share ε among legal ones."""
    best = jax.nn.one_hot(greedy(values, legal), values.shape[-1])
    return (1 - epsilon) * best + epsilon * legal / legal.sum(-1, keepdims=True)


def sample(probabilities: Logits, noise: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """Sample an action by inverting the cumulative distribution at `noise`.

    The probabilities need not sum to 1. An action of probability 0 is never returned, whatever
    the rounding.
    """
    cumulative = jnp.where(probabilities > 0, jnp.cumsum(probabilities, axis=-1), 0)
    threshold = noise[..., None] * cumulative.max(-1, keepdims=True)
    return jnp.argmax(cumulative > threshold, axis=-1)


def sample_gaussian(
    mean: Float[Array, "*batch"], log_std: Float[Array, "*batch"], noise: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Sample from a Gaussian by inverting its cumulative distribution at `noise`."""
    std = jnp.exp(log_std)
    standard_normal = jax.scipy.special.ndtri(jnp.maximum(noise, _SMALLEST_NOISE))
    return mean + std * standard_normal


def gaussian_log_density(
    mean: Float[Array, "*batch"], log_std: Float[Array, "*batch"], value: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    z_score = (value - mean) * jnp.exp(-log_std)
    return -0.5 * z_score**2 - log_std - 0.5 * math.log(2 * math.pi)


def gaussian_entropy(log_std: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    return log_std + 0.5 * math.log(2 * math.pi * math.e)


def as_int32_if_discrete(action: Shaped[Array, "*batch"]) -> Shaped[Array, "*batch"]:
    """Cast discrete actions to int32, for code in which a narrow or unsigned type would wrap."""
    if jnp.issubdtype(jnp.result_type(action), jnp.integer):
        return jnp.int32(action)
    return action


def clip_to_bounds(action: Shaped[Array, "*batch"], space: Actions) -> Shaped[Array, "*batch"]:
    """Clip continuous actions to their bounds. Discrete actions are returned unchanged."""
    if isinstance(space, Continuous):
        low, high = space.bounds
        return jnp.clip(action, low, high)
    return action


def uniform_action(
    actions: Actions, legal: Bool[Array, "*batch choice"] | None, noise: Float[Array, "*batch"]
) -> Shaped[Array, "*batch"]:
    """Sample uniformly from the legal discrete actions, or from the range of continuous ones."""
    if isinstance(actions, Continuous):
        return actions.stretch(2 * noise - 1)
    assert legal is not None
    return sample(jnp.asarray(legal, jnp.float32), noise)
