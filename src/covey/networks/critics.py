"""The actor-critic model of PPO, and the centralised critics of MAPPO and HAPPO."""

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

VALUE_HEAD = {"value": Head(shape=(), gain=1.0)}
"""The head of a critic, which outputs one value for each agent."""


class ActorCritic(NamedTuple):
    """The networks that PPO trains. Their memory is a pair: the actor's and the critic's.

    Attributes:
        actor: The policy network. If there is no separate critic, it has a value head too.
        critic: A centralised critic, which sees the global state, as in MAPPO; or None.
        aux: Any further weights that a subclass trains for an auxiliary loss.
    """

    actor: Network
    critic: Any
    aux: Any = None

    def initial_memory(self, envs: int) -> tuple[Any, Any]:
        actor_memory = self.actor.initial_memory(envs)
        if self.critic is None:
            return actor_memory, None
        return actor_memory, self.critic.initial_memory(envs)

    def __call__(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, Outputs]:
        """Run both networks over [time, env] steps. Return the last memory and all the outputs."""
        actor_memory, critic_memory = memory
        actor_memory, outputs = self.actor(actor_memory, timestep)
        if self.critic is None:
            return (actor_memory, None), outputs
        critic_memory, critic_outputs = self.critic(critic_memory, central(self.critic, timestep))
        return (actor_memory, critic_memory), outputs | critic_outputs

    def step(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, Outputs]:
        """Run both networks for one step, which has no time axis."""
        return one_step(self, memory, timestep)

    def observe(self, timestep: TimeStep, shards: Shards) -> "ActorCritic":
        """Update the running statistics of the observations and of the global state."""
        critic = self.critic
        if critic is not None:
            critic = critic.observe(central(critic, timestep), shards)
        return self._replace(actor=self.actor.observe(timestep, shards), critic=critic)


class EncodingCritic(eqx.Module):
    """A centralised critic of all the agents' observations, when those include grids or images.

    Attributes:
        encoders: An encoder for each grid or image in the observation, and None for other parts.
            All the agents' observations pass through the same encoders.
        network: The network that computes the values from all the agents' encoded observations.
        seen: The spec of the environment, which describes the observations before encoding.
    """

    encoders: list[Encoder | None]
    network: Network
    seen: EnvSpec = eqx.field(static=True)

    def __init__(self, config: NetworkConfig, spec: EnvSpec, key: PRNGKeyArray) -> None:
        layouts = jax.tree.leaves(spec.observation)
        network_key, *encoder_keys = jax.random.split(key, len(layouts) + 1)
        self.seen = spec
        self.encoders = []
        for layout, encoder_key in zip(layouts, encoder_keys, strict=True):
            if isinstance(layout, Grid | Image):
                encoder = make_encoder(config.encoder, layout, encoder_key, config.grid_channels)
                self.encoders.append(encoder)
            else:
                self.encoders.append(None)

        # An encoder's features drift as it learns, so running statistics would not suit them. They
        # are declared as a 1 × 1 grid, because a `Network` standardises vectors but not grids.
        encoded_shapes = jax.eval_shape(lambda: self._encode(blank_timestep(spec)))
        encoded_layouts: Any = {
            name: Vector(part.size) if part.ndim == 1 else Grid(1, 1, part.size, "float32")
            for name, part in encoded_shapes.items()
        }
        flat_config = config.model_copy(update={"encoder": "flat"})
        encoded_spec = replace(spec, observation=encoded_layouts)
        self.network = Network(flat_config, encoded_spec, VALUE_HEAD, network_key)

    def initial_memory(self, envs: int) -> Any:
        return self.network.initial_memory(envs)

    def __call__(self, memory: Any, timestep: TimeStep) -> tuple[Any, Outputs]:
        return self.network(memory, _with_common_observation(timestep, self._encode(timestep)))

    def observe(self, timestep: TimeStep, shards: Shards) -> "EncodingCritic":
        """Update the running statistics of the parts that have no encoder."""
        encoded_timestep = _with_common_observation(timestep, self._encode(timestep))
        network = self.network.observe(encoded_timestep, shards)
        return eqx.tree_at(lambda critic: critic.network, self, network)

    def _encode(self, timestep: TimeStep) -> dict[str, Array]:
        """Split the global state back into the parts of the observation, and encode each part."""
        layouts = jax.tree.leaves(self.seen.observation)
        batch = timestep.first.shape
        ends = np.cumsum([self.seen.agents * math.prod(layout.shape) for layout in layouts])
        flat_parts = jnp.split(timestep.global_state(), ends[:-1], axis=-1)
        encoded = {}
        for index, (layout, encoder) in enumerate(zip(layouts, self.encoders, strict=True)):
            part = as_numbers(layout, flat_parts[index].reshape(-1, *layout.shape))
            if encoder is None:
                encoded[str(index)] = part.reshape(*batch, -1)
            else:
                encoded[str(index)] = encoder(part).reshape(*batch, 1, 1, -1)
        return encoded


def central(critic: Network | EncodingCritic, timestep: TimeStep) -> TimeStep:
    """Return the time step that a centralised critic takes as its input.

    For a `Network`, every agent's observation is replaced by the global state. An `EncodingCritic`
    reads the global state itself, so its time step is unchanged.
    """
    if not isinstance(critic, Network):
        return timestep
    (layout,) = jax.tree.leaves(critic.spec.observation)
    state = timestep.global_state().reshape(*timestep.first.shape, *layout.shape)
    return _with_common_observation(timestep, state)


def _with_common_observation(timestep: TimeStep, observation: Any) -> TimeStep:
    """Give every agent the same `observation`, which has no agent axis."""
    agent_axis = timestep.first.ndim
    agents = timestep.alive.shape[-1]

    def repeat_for_agents(part: Array) -> Array:
        return jnp.repeat(jnp.expand_dims(part, agent_axis), agents, agent_axis)

    return timestep._replace(observation=jax.tree.map(repeat_for_agents, observation))
