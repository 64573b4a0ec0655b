"""Learning in environments that go on paying agents after they die.

An agent with a reward of its own normally has the value 0 once it is dead. That is wrong if it can
still be paid, because the rewards after the end of a rollout would not reach its last moves.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Shaped

from covey.core.rollout import Rollout, TimeStep


def dead_are_paid(rollout: Rollout) -> Bool[Array, ""]:
    """Return whether an agent got a reward for a step that it neither began nor ended alive."""
    dead = ~rollout.timestep.alive & ~rollout.outcome.successor.alive
    return (dead & (rollout.outcome.reward != 0)).any()


def treat_dead_as_alive(rollout: Rollout, enabled: Bool[Array, ""]) -> Rollout:
    """If `enabled`, show the dead as alive with one legal action, so their values are learned."""
    timestep = _as_waiting(rollout.timestep, rollout.action, enabled)
    successor = _as_waiting(rollout.outcome.successor, rollout.action, enabled)
    return rollout._replace(
        timestep=timestep, outcome=rollout.outcome._replace(successor=successor)
    )


def _as_waiting(
    timestep: TimeStep, action: Shaped[Array, "time env agent ..."], enabled: Bool[Array, ""]
) -> TimeStep:
    revived = enabled & ~timestep.has_value()
    legal = timestep.legal
    if legal is not None:
        only_taken = jax.nn.one_hot(action, legal.shape[-1], dtype=bool)
        action_axes = tuple(range(revived.ndim, legal.ndim))
        legal = jnp.where(jnp.expand_dims(revived, action_axes), only_taken, legal)
    waiting = None if timestep.waiting is None else timestep.waiting | revived
    return timestep._replace(alive=timestep.alive | revived, legal=legal, waiting=waiting)
