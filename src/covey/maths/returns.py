"""The targets that value functions learn: λ-returns, which give GAE, and the double Q target.

An episode can end in two ways, and the target of its last step differs between them:

    terminated   The task itself is over.    The target is r. Nothing is bootstrapped.
    truncated    A time limit cut it short.  The target is r + γ V(the true final observation).

The true final observation is the last one of the episode that ended, and not the first one after
the automatic reset. Collectors keep it in `Outcome.successor`. In both cases, no reward of the next
episode reaches the target.
"""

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
    """Return the λ-returns G_t (Sutton and Barto 2018, section 12.8), across episode ends.

        G_t = r_t                                    if step t terminated its episode
        G_t = r_t + γ V'_t                           if step t was truncated, or is the last given
        G_t = r_t + γ [(1 − λ) V'_t + λ G_{t+1}]     otherwise

    G_t is the value target of generalised advantage estimation (GAE; Schulman et al. 2016), which
    CleanRL calls `returns`. The GAE advantage is G_t − V_t. With λ = 0, G_t is the one-step TD
    target.

    The flags may broadcast over trailing axes of size 1. So may γ and λ, which can vary by step.

    Args:
        reward: r_t, the reward for the action of step t.
        next_value: V'_t, the value of the observation that followed step t. At a time limit, this
            must be the value of the episode's true final observation.
        terminated: Whether the task ended at step t, so that nothing is bootstrapped.
        truncated: Whether a time limit ended the episode at step t, so that V'_t is bootstrapped.
        gamma: The discount factor γ.
        lam: The trace decay λ, which CleanRL calls `gae_lambda`.
        next_alive: Whether the agent is alive after step t. Where it is not, λ counts as 1. So a
            dead agent is credited with the rewards that still reach it, and its V'_t is read only
            at a truncation or at the last step given.
    """
    if reward.shape != next_value.shape or not reward.ndim == terminated.ndim == truncated.ndim:
        raise ValueError(
            f"The shapes do not line up: reward is {reward.shape}, next_value {next_value.shape}, "
            f"terminated {terminated.shape} and truncated {truncated.shape}. The first two must "
            "be equal, and all four must have the same number of axes."
        )
    # At a truncation λ is 0, which puts all the weight on V'_t and none on the next episode.
    step_lambda = jnp.where(truncated, 0.0, lam)
    if next_alive is not None:
        step_lambda = jnp.where(next_alive | truncated, step_lambda, 1.0)

    # At a termination both the bootstrap and the weight of G_{t+1} are 0, which leaves r_t.
    bootstrap = jnp.where(terminated, 0.0, gamma * (1 - step_lambda) * next_value)
    immediate = reward + bootstrap
    next_return_weight = jnp.where(terminated, 0.0, gamma * step_lambda)

    # Solve G_t = immediate_t + next_return_weight_t G_{t+1}, backwards in time. After the last
    # step given, V' stands in for the unknown G.
    reversed_returns = linear_scan(next_return_weight[::-1], immediate[::-1], next_value[-1])
    return reversed_returns[::-1]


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
    """Return each agent's `lambda_returns`, also if it dies or is truncated before the others.

    A critic is not trained on agents that are marked as dead, so their entries of `next_value` are
    replaced. Where a dead agent's own value is needed, it is first marked as alive, as
    `training/dead_agents.py` does.

    Args:
        reward: Each agent's reward.
        next_value: Each agent's value of `successor`.
        successor: The time step that truly followed each step, before any automatic reset.
        terminated: Whether the task ended, so that nothing is bootstrapped.
        truncated: Whether a time limit ended the episode, so that `next_value` is bootstrapped.
        gamma: The discount factor γ.
        lam: The trace decay λ.
        common: Whether the team shares one reward. If so, a dead agent will earn what the living
            agents will, so it takes their mean value. If not, its value is 0.
        turns: Whether the game is turn-based. If so, γ and λ apply once for each of the agent's
            moves, and not at every step. See `turn_based_rates`.
    """
    waiting = successor.waiting if turns else None
    rates = turn_based_rates(waiting, gamma, lam)

    has_value = successor.has_value()
    value_when_dead: ArrayLike = 0.0
    if common:
        living_total = jnp.where(has_value, next_value, 0).sum(-1, keepdims=True)
        value_when_dead = living_total / jnp.maximum(has_value.sum(-1, keepdims=True), 1)

    agent_terminated = terminated[..., None]
    agent_truncated = truncated[..., None]
    if successor.cut is not None:  # One agent can be truncated while the others play on.
        agent_truncated = agent_truncated | successor.cut

    next_value = jnp.where(has_value, next_value, value_when_dead)
    return lambda_returns(
        reward, next_value, agent_terminated, agent_truncated, **rates, next_alive=has_value
    )


def turn_based_rates(
    waiting: Bool[Array, "time ..."] | None, gamma: float, lam: float
) -> dict[str, Any]:
    """Return the `gamma` and `lam` arguments of `lambda_returns` for a turn-based game.

    Both are 1 at the steps after which the agent is `waiting` for its turn. So one transition runs
    from one of the agent's moves to the next, and collects all the rewards in between. The value
    of a waiting agent is read only at a truncation or at the last step given.

    If `waiting` is None, the game has no turns, and γ and λ are the same at every step.
    """
    if waiting is None:
        return {"gamma": gamma, "lam": lam}
    return {"gamma": jnp.where(waiting, 1.0, gamma), "lam": jnp.where(waiting, 1.0, lam)}


def best_value(
    q_selector: Float[Array, "*batch choice"],
    q_target: Float[Array, "*batch choice"],
    legal: Bool[Array, "*batch choice"],
) -> Float[Array, "*batch"]:
    """Return `q_target` at the legal action for which `q_selector` is highest.

    With the online network as the selector, this is double Q-learning (van Hasselt et al. 2016).
    With the target network as both arguments, it is the plain maximum of DQN.
    """
    return pick(q_target, greedy(q_selector, legal))
