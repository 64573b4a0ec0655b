"""Targets for values."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from covey.core.rollout import TimeStep
from covey.maths.choice import greedy, pick
from covey.maths.loops import linear_scan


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

    Where `next_alive` is false λ counts as 1, so a dead agent is credited with the rewards that
    still reach it, and V'_t is read only where they are cut off.
    The flags may broadcast over trailing axes of size 1. So may γ and λ, which can vary by step.
    """
    if reward.shape != next_value.shape or not reward.ndim == terminated.ndim == truncated.ndim:
        shapes = [array.shape for array in (reward, next_value, terminated, truncated)]
        raise ValueError(f"Rewards, values and flags do not line up: {shapes}.")
    trace = jnp.where(truncated, 0.0, lam)
    if next_alive is not None:
        trace = jnp.where(next_alive | truncated, trace, 1.0)
    own = reward + jnp.where(terminated, 0.0, gamma * (1 - trace) * next_value)
    carried = jnp.where(terminated, 0.0, gamma * trace)
    return linear_scan(carried[::-1], own[::-1], next_value[-1])[::-1]


def agent_returns(
    reward: Float[Array, "time env agent"],
    next_value: Float[Array, "time env agent"],
    successor: TimeStep,
    terminated: Bool[Array, "time env"],
    truncated: Bool[Array, "time env"],
    *,
    gamma: float,
    lam: float,
    common: bool,
    turns: bool = False,
) -> Float[Array, "time env agent"]:
    """Each agent's `lambda_returns`, also when it dies or is truncated before the others.

    The value of a dead agent is never learned. If the reward is `common` to the team, the dead will
    earn what the living will, so they take the living's mean value; otherwise it is 0.

    With `turns`, γ and λ apply only on reaching the agent's next move.
    """
    rates = per_move(successor.waiting if turns else None, gamma, lam)
    valued, cut = successor.valued(), False if successor.cut is None else successor.cut
    living = jnp.where(valued, next_value, 0).sum(-1, keepdims=True)
    others = living / jnp.maximum(valued.sum(-1, keepdims=True), 1) if common else 0.0
    flags = terminated[..., None], truncated[..., None] | cut
    next_value = jnp.where(valued, next_value, others)
    return lambda_returns(reward, next_value, *flags, **rates, next_alive=valued)


def per_move(waits: Bool[Array, "time ..."] | None, gamma: float, lam: float) -> dict[str, Any]:
    """γ and λ for each step: 1 where it leads to a wait. So a transition runs from one move to the
    next, with all the rewards between. A wait's own value is read only where steps are cut off."""
    rates = {"gamma": gamma, "lam": lam}
    return rates if waits is None else {k: jnp.where(waits, 1.0, x) for k, x in rates.items()}


def best_value(
    q_selector: Float[Array, "*batch choice"],
    q_target: Float[Array, "*batch choice"],
    legal: Bool[Array, "*batch choice"],
) -> Float[Array, "*batch"]:
    """`q_target` at the legal action that `q_selector` likes best (van Hasselt 2016)."""
    return pick(q_target, greedy(q_selector, legal))
