"""How learners value the final observation of an episode that a time limit has cut short.

`envs/task.py` sets `outcome.truncated`, and keeps that observation in `outcome.successor`. The next
step of the rollout belongs to a new episode, so its value is of no use. The target must be
r + γ V(final observation), and `lambda_returns` makes it from a `next_value` and a `truncated`.

- PPO learns from the rollout itself, which has `truncated`. `successor_values` gives `next_value`,
  by running the critic on the final observation.
- Q-learning learns from a replay buffer, where `q_targets` takes each row's `next_value` from the
  target network's output for the next row. So `insert_final_rows` stores the final observation as
  a row of its own, and `trace_stops` gives `truncated` by finding those rows again.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from covey.core.rollout import Rollout, TimeStep
from covey.maths.batching import if_any, take
from covey.maths.platform import on_cpu
from covey.networks.critics import ActorCritic
from covey.networks.network import Network
from covey.policies.policy import PerAgent


def successor_values(model: ActorCritic | Network, rollout: Rollout, values: PerAgent) -> PerAgent:
    """Return the value of each step's true successor, given the `values` of the steps themselves.

    Usually that is the value of the next step. After a truncation the next step belongs to a new
    episode, and after the rollout's last step there is none. In those two cases the model is run on
    `outcome.successor`, with the memory as it was before any reset.
    """
    outcome = rollout.outcome
    num_steps = len(values)
    last = num_steps - 1
    needs_model = outcome.truncated.at[-1].set(True)

    def run_model(t: Int[Array, ""]) -> Float[Array, "env agent"]:
        # The memory after step t is the one that step t + 1 was handed, which is not yet reset.
        next_carry = take(rollout.carry, jnp.minimum(t + 1, last))
        memory = jax.tree.map(partial(jnp.where, t == last), rollout.last_carry, next_carry)
        _, outputs = model.step(memory, take(outcome.successor, t))
        return outputs["value"]

    def run_model_if_needed(t: Int[Array, ""]) -> Float[Array, "env agent"]:
        return if_any(needs_model[t], partial(run_model, t), values[0])

    times = jnp.arange(num_steps)
    if on_cpu():  # A CPU skips the steps that do not need the model.
        model_values = jax.lax.map(run_model_if_needed, times)
    else:  # A GPU is faster when it runs all the steps at once.
        model_values = jax.vmap(run_model_if_needed)(times)
    return jnp.where(needs_model[..., None], model_values, jnp.roll(values, -1, axis=0))


def insert_final_rows(
    rows: Any, successor: TimeStep, needs_final_row: Bool[Array, "time env"]
) -> tuple[Any, Bool[Array, "2*time env"]]:
    """Follow each step's `ReplayRow` with a row for its successor, and say which rows to store.

    The added row is stored only where `needs_final_row` is set, as it is after a truncation. It has
    no action or reward, and its `played` is false, so it gets no target. Its `first` is false too,
    so a recurrent network reads it with the memory of the episode that is ending.
    """
    final_rows = jax.tree.map(jnp.zeros_like, rows)._replace(timestep=successor)

    def interleave(even: Array, odd: Array) -> Array:
        return jax.lax.collapse(jnp.stack([even, odd], axis=1), 0, 2)

    keep = interleave(jnp.ones_like(needs_final_row), needs_final_row)
    return jax.tree.map(interleave, rows, final_rows), keep


def trace_stops(has_target: Bool[Array, "time sequence"]) -> Bool[Array, "time sequence"]:
    """Return `truncated` for replayed steps, since a replay buffer stores no such flag.

    A row has a target if it is a real step whose successor is stored, or that terminates. A step
    counts as truncated, which ends its TD(λ) trace, if the next row has none, like a final row.
    `lambda_returns` lets a termination override this. The entry that `roll` wraps round does not
    matter, because the last step of a sequence always bootstraps.
    """
    return ~jnp.roll(has_target, -1, axis=0)
