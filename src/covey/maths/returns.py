"""Targets for values."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from covey.maths.choice import greedy, pick


def lambda_returns(
    reward: Float[Array, "time ..."],
    next_value: Float[Array, "time ..."],
    terminated: Bool[Array, "time ..."],
    truncated: Bool[Array, "time ..."],
    *,
    gamma: Float[ArrayLike, "..."],
    lam: Float[ArrayLike, "..."],
    next_alive: Bool[Array, "time ..."] | None = None,
) -> Float[Array, "time ..."]:
    """The λ-returns of Sutton and Barto (2018, section 12.8), across episode ends.

        G_t = r_t + γ (1 − terminated_t) [(1 − λ) V'_t + λ G_{t+1}]

    V'_t, `next_value`, is the value of the true successor of step t. The bracket is V'_t alone
    at a truncation and at the last step. Subtracting V_t from G_t gives GAE(λ).

    The value of a dead agent is never learned, so it is never read: where `next_alive` is false,
    V'_t counts as 0 and λ as 1, and the agent is credited with the rewards that still reach it.
    The flags may broadcast over trailing axes of size 1. So may γ and λ, which can vary by step.
    """
    if reward.shape != next_value.shape or not reward.ndim == terminated.ndim == truncated.ndim:
        shapes = [array.shape for array in (reward, next_value, terminated, truncated)]
        raise ValueError(f"Rewards, values and flags do not line up: {shapes}.")
    trace = jnp.where(truncated, 0.0, lam)
    if next_alive is not None:
        next_value = jnp.where(next_alive, next_value, 0.0)
        trace = jnp.where(next_alive | truncated, trace, 1.0)
    own = reward + jnp.where(terminated, 0.0, gamma * (1 - trace) * next_value)
    carried = jnp.where(terminated, 0.0, gamma * trace)

    def step_back(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        target = now[0] + now[1] * later
        return target, target

    return jax.lax.scan(step_back, next_value[-1], (own, carried), reverse=True)[1]


def best_value(
    q_selector: Float[Array, "*batch choice"],
    q_target: Float[Array, "*batch choice"],
    legal: Bool[Array, "*batch choice"],
) -> Float[Array, "*batch"]:
    """`q_target` at the legal action that `q_selector` likes best (van Hasselt 2016)."""
    return pick(q_target, greedy(q_selector, legal))
