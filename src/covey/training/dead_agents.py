"""Learning in environments that go on paying agents after they die.

A dead agent's value is normally taken to be 0, and is never learned. That is wrong if it can still
be paid, because the rewards after the end of a rollout would not reach its last moves.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Shaped

from covey.core.rollout import Rollout, TimeStep


def dead_are_paid(rollout: Rollout) -> Bool[Array, ""]:
    """Say whether an agent got a reward for a step that it neither began nor ended alive."""
    dead = ~rollout.timestep.alive & ~rollout.outcome.successor.alive
    return (dead & (rollout.outcome.reward != 0)).any()


def with_dead_waiting(rollout: Rollout, enabled: Bool[Array, ""]) -> Rollout:
    """If `enabled`, show the dead as alive with one legal action, so their values are learned."""
    timestep = _as_waiting(rollout.timestep, rollout.action, enabled)
    successor = _as_waiting(rollout.outcome.successor, rollout.action, enabled)
    return rollout._replace(
        timestep=timestep, outcome=rollout.outcome._replace(successor=successor)
    )


def _as_waiting(
    timestep: TimeStep, action: Shaped[Array, "time env agent ..."], enabled: Bool[Array, ""]
) -> TimeStep:
    kept = enabled & ~timestep.valued()
    legal = timestep.legal
    if legal is not None:
        only = jax.nn.one_hot(action, legal.shape[-1], dtype=bool)
        legal = jnp.where(jnp.expand_dims(kept, tuple(range(kept.ndim, legal.ndim))), only, legal)
    waiting = None if timestep.waiting is None else timestep.waiting | kept
    return timestep._replace(alive=timestep.alive | kept, legal=legal, waiting=waiting)
