"""Mixers: from the agents' utilities to the values that are learned."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.rollout import TimeStep
from covey.core.spec import Entities
from covey.maths.averages import Shards
from covey.networks.config import MixerConfig, NetworkConfig
from covey.networks.layers import MLP, Dense
from covey.networks.transformer import Embedding, Present, Rows, Transformer

Utilities = Float[Array, "time env utility"]
State = Float[Array, "time env state"]
Mixer = Callable[[Utilities, State], Float[Array, "time env value"]]


class Chosen(NamedTuple):
    """What lies behind the utilities: the actions, one-hot; each one's best legal alternative,
    itself included; and which of them count."""

    actions: Float[Array, "time env utility choice"]
    best: Utilities
    living: Bool[Array, "time env utility"]


class ActionMixer(eqx.Module):
    """The base of a mixer that also reads which actions were chosen."""

    @abstractmethod
    def __call__(
        self, utilities: Utilities, state: State, chosen: Chosen
    ) -> Float[Array, "time env 1"]: ...


class Independent(eqx.Module):
    """IQL (Tan 1993): each utility is a value of its own."""

    def __call__(self, utilities: Utilities, state: State) -> Utilities:
        return utilities


class SumMixer(eqx.Module):
    """VDN (Sunehag et al. 2018)."""

    def __call__(self, utilities: Utilities, state: State) -> Float[Array, "time env 1"]:
        return utilities.sum(-1, keepdims=True)


class Mixing(NamedTuple):
    """The weights of elu(q·W1 + b1)·w2 + b2, for each step."""

    w1: Float[Array, "time env utility width"]
    b1: Float[Array, "time env width"]
    w2: Float[Array, "time env width"]
    b2: Float[Array, "time env 1"]

    def monotonic(self) -> "Mixing":
        return self._replace(w1=jnp.abs(self.w1), w2=jnp.abs(self.w2))

    def __call__(self, utilities: Utilities) -> Float[Array, "time env 1"]:
        hidden = jax.nn.elu((utilities[..., None] * self.w1).sum(-2) + self.b1)
        return (hidden * self.w2).sum(-1, keepdims=True) + self.b2


class HyperMixer(eqx.Module):
    """QMIX (Rashid et al. 2018): a `Mixing` whose weights are made from the state."""

    w1: MLP
    b1: Dense
    w2: MLP
    b2: MLP
    monotonic: bool = eqx.field(static=True)

    def __init__(self, config: MixerConfig, utilities: int, state: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        width, hidden, gain = config.width, [config.hypernet_width], config.init_scale
        self.w1 = MLP(state, hidden, keys[0], outputs=utilities * width, output_gain=gain)
        self.b1 = Dense(state, width, keys[1], gain=gain)
        self.w2 = MLP(state, hidden, keys[2], outputs=width, output_gain=gain)
        self.b2 = MLP(state, [width], keys[3], outputs=1, output_gain=gain)
        self.monotonic = config.monotonic

    def __call__(self, utilities: Utilities, state: State) -> Float[Array, "time env 1"]:
        w1 = self.w1(state).reshape(*utilities.shape, -1)
        mixing = Mixing(w1, self.b1(state), self.w2(state), self.b2(state))
        return (mixing.monotonic() if self.monotonic else mixing)(utilities)


class TransformerMixer(eqx.Module):
    """TransfQMix (Gallici et al. 2023): a `Mixing` whose weights are a transformer's outputs.

    Its tokens are three recurrent ones, which give b1, w2 and b2; the agents' memory tokens,
    which give W1; and the state's entities. A state that has none counts as one entity.
    """

    embedding: Embedding
    transformer: Transformer
    b2: Dense
    layout: Entities = eqx.field(static=True)
    config: MixerConfig = eqx.field(static=True)

    def __init__(
        self, config: MixerConfig, network: NetworkConfig, layout: Entities, key: PRNGKeyArray
    ) -> None:
        keys, width = jax.random.split(key, 3), network.memory_width
        self.embedding = Embedding(
            network.transformer, layout.features, width, keys[0], standardise=network.standardise
        )
        self.transformer = Transformer(network.transformer, width, 3, keys[1])
        self.b2 = Dense(width, 1, keys[2], gain=config.init_scale)
        self.layout, self.config = layout, config

    def __call__(
        self,
        recurrent: Float[Array, "env 3 width"] | None,
        memories: Float[Array, "time env agent width"],
        timestep: TimeStep,
    ) -> tuple[Float[Array, "env 3 width"], Mixing]:
        """The last recurrent tokens, and each step's weights. None stands for the initial ones."""
        if recurrent is None:
            recurrent = jnp.tile(self.transformer.initial, (memories.shape[1], 1, 1))
        if not self.config.through_memory:
            memories = jax.lax.stop_gradient(memories)
        rows, present = self._entities(timestep)
        tokens = jnp.concatenate([memories, self.embedding(rows, present)], axis=2)
        present, agents = jnp.concatenate([timestep.alive, present], axis=2), memories.shape[2]
        recurrent, read = self.transformer(recurrent, tokens, present, timestep.first, agents)
        choices = math.prod(timestep.previous_action.shape[3:])
        w1 = jnp.repeat(read[:, :, 3:], choices, axis=2)
        mixing = Mixing(w1, read[:, :, 0], read[:, :, 1], self.b2(read[:, :, 2]))
        return recurrent, mixing.monotonic() if self.config.monotonic else mixing

    def observe(self, timestep: TimeStep, shards: Shards) -> "TransformerMixer":
        embedding = self.embedding.observe(*self._entities(timestep), shards)
        return eqx.tree_at(lambda mixer: mixer.embedding, self, embedding)

    def _entities(self, timestep: TimeStep) -> tuple[Rows, Present]:
        rows = timestep.global_state().reshape(*timestep.first.shape, *self.layout.shape)
        return rows, self.layout.present(rows)
