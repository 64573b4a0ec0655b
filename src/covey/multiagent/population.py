"""The maximum-entropy bonus of a self-play population (Zhao et al. 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.rollout import Rollout
from covey.networks.network import Network
from covey.policies.policy import PerAgent, assess


def surprise(log_probabilities: Float[Array, "member ..."]) -> Float[Array, "..."]:
    """−ln m(a), where m is the members' mean distribution. Its expectation is m's entropy."""
    return jnp.log(len(log_probabilities)) - jax.nn.logsumexp(log_probabilities, axis=0)


def population_surprise(members: Network, memories: Any, rollout: Rollout) -> tuple[Any, PerAgent]:
    """Each of the stacked members watches the rollout with a memory of its own.

    Gives their last memories, and the population's surprise at each action that was taken.
    """

    def watch(watcher: tuple[Network, Any]) -> tuple[Any, PerAgent]:
        memory, outputs = watcher[0](watcher[1], rollout.timestep)
        return memory, assess(outputs, rollout.timestep, rollout.action)[0]

    memories, log_probabilities = jax.lax.map(watch, (members, memories))
    return memories, surprise(log_probabilities)
