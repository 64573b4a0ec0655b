"""TransfQMix (Gallici et al. 2023): QMIX with transformers as the agents and as the hypernetwork.

No weight depends on the number of agents or entities, so the same weights fit a team of any size.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.algorithms.q_learning.config import TransfQMixConfig
from covey.algorithms.q_learning.mixers import Mixer, MixerInputs, TeamValue, Utilities
from covey.algorithms.qmix import Mixing
from covey.algorithms.vdn import VDN
from covey.core.rollout import TimeStep
from covey.core.spec import Entities
from covey.maths.averages import Shards
from covey.networks.config import MixerConfig, NetworkConfig
from covey.networks.layers import Dense
from covey.networks.network import Outputs
from covey.networks.transformer import Embedding, Transformer

RECURRENT_TOKENS = 3


class TransformerMixer(Mixer):
    """TransfQMix's mixer: a transformer whose outputs are the weights of a `Mixing`.

    The transformer reads three kinds of token. Three recurrent tokens give b1, w2 and b2. The
    agents' memory tokens give W1. The entities of the global state are only attended to. A state
    that is a plain vector counts as one entity.
    """

    embedding: Embedding
    transformer: Transformer
    b2: Dense
    layout: Entities = eqx.field(static=True)
    config: MixerConfig = eqx.field(static=True)

    def __init__(
        self, config: MixerConfig, network: NetworkConfig, layout: Entities, key: PRNGKeyArray
    ) -> None:
        embedding_key, transformer_key, b2_key = jax.random.split(key, 3)
        width = network.memory_width
        self.embedding = Embedding(
            network.transformer,
            layout.features,
            width,
            embedding_key,
            standardise=network.standardise,
        )
        self.transformer = Transformer(
            network.transformer, width, RECURRENT_TOKENS, transformer_key
        )
        self.b2 = Dense(width, 1, b2_key, gain=config.init_scale)
        self.layout = layout
        self.config = config

    def __call__(
        self,
        recurrent: Float[Array, "env 3 width"] | None,
        memories: Float[Array, "time env agent width"],
        timestep: TimeStep,
    ) -> tuple[Float[Array, "env 3 width"], Mixing]:
        """Return the last recurrent tokens, and the mixing weights of each step.

        Args:
            recurrent: The recurrent tokens before the first step, or None for the initial ones.
            memories: The agents' memory tokens.
        """
        _, num_envs, num_agents, _ = memories.shape
        if recurrent is None:
            recurrent = jnp.tile(self.transformer.initial, (num_envs, 1, 1))
        if not self.config.through_memory:
            memories = jax.lax.stop_gradient(memories)

        entities, entity_present = self._entities(timestep)
        tokens = jnp.concatenate([memories, self.embedding(entities, entity_present)], axis=2)
        present = jnp.concatenate([timestep.alive, entity_present], axis=2)
        recurrent, outputs = self.transformer(
            recurrent, tokens, present, timestep.first, num_agents
        )

        # An agent that makes several choices at once has a utility for each, and they share W1.
        utilities_per_agent = math.prod(timestep.previous_action.shape[3:])
        w1 = outputs[:, :, RECURRENT_TOKENS:]
        if self.config.monotonic and self.config.softmax_weights:  # A dead agent takes no share.
            w1 = jnp.where(timestep.has_value()[..., None], w1, -1e9)
        mixing = Mixing(
            w1=jnp.repeat(w1, utilities_per_agent, axis=2),
            b1=outputs[:, :, 0],
            w2=outputs[:, :, 1],
            b2=self.b2(outputs[:, :, 2]),
        )
        return recurrent, mixing.constrained(self.config)

    def unroll(self, memory: Any, outputs: Outputs, timestep: TimeStep) -> tuple[Any, Mixing]:
        return self(memory, outputs["token"], timestep)

    def mix(self, utilities: Utilities, inputs: MixerInputs) -> TeamValue:
        return inputs.mixing(utilities)

    def observe(self, timestep: TimeStep, shards: Shards) -> "TransformerMixer":
        entities, present = self._entities(timestep)
        embedding = self.embedding.observe(entities, present, shards)
        return eqx.tree_at(lambda mixer: mixer.embedding, self, embedding)

    def _entities(
        self, timestep: TimeStep
    ) -> tuple[Float[Array, "time env entity feature"], Bool[Array, "time env entity"]]:
        """Return the global state as a row for each entity, and which entities are present."""
        entities = timestep.global_state().reshape(*timestep.first.shape, *self.layout.shape)
        return entities, self.layout.present(entities)


class TransfQMix(VDN):
    """Q-learning from the team's reward, with transformer agents and a `TransformerMixer`."""

    Config = TransfQMixConfig

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        layout = self.spec.state
        if not isinstance(layout, Entities):
            layout = Entities(1, state_size)
        return TransformerMixer(self.config.mixer, self.config.network, layout, key)
