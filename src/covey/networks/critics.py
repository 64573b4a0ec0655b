"""An actor, and a critic that sees more than it does."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import EnvSpec, Grid, Image, Vector
from covey.maths.averages import Shards
from covey.maths.batching import one_step
from covey.networks.config import NetworkConfig
from covey.networks.encoders import Encoder, as_numbers, make_encoder
from covey.networks.network import Network, Outputs
from covey.networks.torsos import Head

VALUE_HEAD = {"value": Head((), 1.0)}


class ActorCritic(NamedTuple):
    """The actor and, for MAPPO, a critic of the global state. Else the actor has a value head."""

    actor: Network
    critic: Any
    aux: Any = None

    def initial_memory(self, envs: int) -> tuple[Any, Any]:
        return self.actor.initial_memory(envs), self.critic and self.critic.initial_memory(envs)

    def __call__(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, Outputs]:
        actor_memory, outputs = self.actor(memory[0], timestep)
        if self.critic is None:
            return (actor_memory, None), outputs
        critic_memory, value = self.critic(memory[1], central(self.critic, timestep))
        return (actor_memory, critic_memory), outputs | value

    def step(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, Outputs]:
        return one_step(self, memory, timestep)

    def observe(self, timestep: TimeStep, shards: Shards) -> "ActorCritic":
        """Update the statistics of observations and of the global state."""
        critic = self.critic and self.critic.observe(central(self.critic, timestep), shards)
        return self._replace(actor=self.actor.observe(timestep, shards), critic=critic)


class EncodingCritic(eqx.Module):
    """A critic of all agents' observations, some of them pictures, with an encoder a part."""

    encoders: list[Encoder | None]
    network: Network
    seen: EnvSpec = eqx.field(static=True)

    def __init__(self, config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> None:
        parts = jax.tree.leaves(spec.observation)
        network_key, *keys = jax.random.split(key, len(parts) + 1)
        self.seen, self.encoders = (
            spec,
            [
                make_encoder(config.encoder, part, key) if isinstance(part, Grid | Image) else None
                for part, key in zip(parts, keys, strict=True)
            ],
        )
        shapes = jax.eval_shape(lambda: self._encode(blank_timestep(spec)))
        # Features move as they are learned, so they pass as a board, which is not standardised.
        layouts: Any = {
            name: Vector(*x.shape) if x.ndim == 1 else Grid(1, 1, x.size, "float32")
            for name, x in shapes.items()
        }
        plain = config.model_copy(update={"encoder": "flat"})
        self.network = Network(plain, replace(spec, observation=layouts), VALUE_HEAD, network_key)

    def initial_memory(self, envs: int) -> Any:
        return self.network.initial_memory(envs)

    def __call__(self, memory: Any, timestep: TimeStep) -> tuple[Any, Outputs]:
        return self.network(memory, _shown_to_all(self._encode(timestep), timestep))

    def observe(self, timestep: TimeStep, shards: Shards) -> "EncodingCritic":
        network = self.network.observe(_shown_to_all(self._encode(timestep), timestep), shards)
        return eqx.tree_at(lambda critic: critic.network, self, network)

    def _encode(self, timestep: TimeStep) -> dict[str, Array]:
        parts, batch, encoded = jax.tree.leaves(self.seen.observation), timestep.first.shape, {}
        ends = np.cumsum([self.seen.agents * math.prod(part.shape) for part in parts])
        for index, x in enumerate(jnp.split(timestep.global_state(), ends[:-1], axis=-1)):
            x = as_numbers(parts[index], x.reshape(-1, *parts[index].shape))
            encoder = self.encoders[index]
            encoded[str(index)] = (
                encoder(x).reshape(*batch, 1, 1, -1) if encoder else x.reshape(*batch, -1)
            )
        return encoded


def central(critic: Network | EncodingCritic, timestep: TimeStep) -> TimeStep:
    """What a critic takes: for a `Network`, the global state as every agent's observation."""
    if not isinstance(critic, Network):
        return timestep
    (layout,) = jax.tree.leaves(critic.spec.observation)
    return _shown_to_all(
        timestep.global_state().reshape(*timestep.first.shape, *layout.shape), timestep
    )


def _shown_to_all(view: Any, timestep: TimeStep) -> TimeStep:
    axis, agents = timestep.first.ndim, timestep.alive.shape[-1]
    copies = jax.tree.map(lambda x: jnp.repeat(jnp.expand_dims(x, axis), agents, axis), view)
    return timestep._replace(observation=copies)
