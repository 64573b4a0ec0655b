"""The network of a team: encoder → dense layers → memory → heads, for every agent."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.averages import Shards
from covey.core.batching import Tree, take
from covey.core.rollout import Percept, blank_percept
from covey.core.settings import Count, Settings, Word, built_in_or_factory
from covey.core.spec import Continuous, EnvSpec, Vector
from covey.networks.encoders import Encoder, as_numbers, make_encoder
from covey.networks.layers import MLP, Activation, Constant
from covey.networks.memories import Memory, make_memory
from covey.networks.scaler import Scaler


class NetworkConfig(Settings):
    encoder: Annotated[str, Word, built_in_or_factory("auto", "flat")] = "auto"
    """auto (convolutions for grids and images), flat, or py:MODULE:FACTORY."""
    layers: tuple[Count, ...] = (64,)
    """Widths of the dense layers before the memory."""
    memory: Annotated[str, Word, built_in_or_factory("gru", "lstm", "mingru", "none")] = "gru"
    """gru, lstm, mingru, none, or py:MODULE:FACTORY."""
    memory_width: Count = 64
    """The width of the memory."""
    memory_layers: Count = 1
    """How many memories are stacked. Their outputs are summed."""
    head_layers: tuple[Count, ...] = ()
    """Widths of each head's hidden layers."""
    activation: Annotated[Activation, Word] = "relu"
    """relu, tanh or gelu, in the dense layers and the heads."""
    layer_norm: bool = False
    """Normalise each hidden dense layer before its activation."""
    shared: bool = True
    """All agents use the same weights."""
    agent_id: bool = True
    """With shared weights, tell each agent its index."""
    previous_action: bool = False
    """Tell each agent its last action."""
    previous_reward: bool = False
    """Tell each agent its last reward."""
    standardise: bool = True
    """Standardise vector observations, and the global state, by running statistics."""
    precision: Annotated[Literal["float32", "bfloat16"], Word] = "float32"
    """What the agents' networks compute in. Weights and losses stay float32."""


class Head(NamedTuple):
    """An output to build: its shape per agent, and its initial scale (None: a learned constant)."""

    shape: tuple[int, ...]
    gain: float | None


class Inputs(NamedTuple):
    """What a body reads: the observation's parts, and a vector of other facts."""

    parts: list[Float[Array, "time row ..."]]
    facts: Float[Array, "time row fact"]
    first: Bool[Array, "time row"]


class Body(eqx.Module):
    """One set of weights. It knows nothing of agents: each row is one agent in one episode."""

    encoders: list[Encoder]
    dense: MLP
    memories: list[Memory]
    heads: dict[str, Callable[[Array], Array]]

    def __init__(
        self,
        config: NetworkConfig,
        spec: EnvSpec,
        heads: Mapping[str, Head],
        example: Inputs,
        key: PRNGKeyArray,
    ) -> None:
        layouts = jax.tree.leaves(spec.observation)
        keys = iter(jax.random.split(key, len(layouts) + config.memory_layers + len(heads) + 1))
        style: dict[str, Any] = {"activation": config.activation, "layer_norm": config.layer_norm}

        self.encoders = [make_encoder(config.encoder, layout, next(keys)) for layout in layouts]
        width = jax.eval_shape(_encode, self.encoders, example).shape[-1]
        self.dense = MLP(width, config.layers, next(keys), **style)
        width = (width, *config.layers)[-1]
        self.memories = []
        for _ in range(0 if config.memory == "none" else config.memory_layers):
            self.memories.append(make_memory(config.memory, width, config.memory_width, next(keys)))
            width = config.memory_width
        self.heads = {}
        for name, (shape, gain) in sorted(heads.items()):
            size, hidden = math.prod(shape), config.head_layers
            self.heads[name] = (
                Constant(jnp.zeros(size))
                if gain is None
                else MLP(width, hidden, next(keys), outputs=size, output_gain=gain, **style)
            )

    def initial(self) -> list[Any]:
        return [memory.initial() for memory in self.memories]

    def __call__(
        self, states: list[Any], inputs: Inputs
    ) -> tuple[list[Any], dict[str, Float[Array, "time row output"]]]:
        x = self.dense(_encode(self.encoders, inputs))
        new_states, outputs = [], []
        for memory, state in zip(self.memories, states, strict=True):
            state, x = memory(state, x, inputs.first)
            new_states.append(state)
            outputs.append(x)
        features = sum(outputs[:-1], start=x)
        return new_states, {name: head(features) for name, head in self.heads.items()}


def _encode(encoders: list[Encoder], inputs: Inputs) -> Float[Array, "time row feature"]:
    encoded = [
        encoder(part.reshape(-1, *part.shape[2:])).reshape(*inputs.first.shape, -1)
        for encoder, part in zip(encoders, inputs.parts, strict=True)
    ]
    return jnp.concatenate([*encoded, inputs.facts], axis=-1)


class Network(eqx.Module):
    """A body for all agents, or one for each (stacked on a leading axis), and input statistics.

    Its memory is a pytree whose leaves begin with the axes [env, agent].
    """

    scalers: list[Scaler | None]
    body: Body
    config: NetworkConfig = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)

    def __init__(
        self, config: NetworkConfig, spec: EnvSpec, heads: Mapping[str, Head], key: PRNGKeyArray
    ) -> None:
        self.config, self.spec = config, spec
        self.shapes = tuple((name, head.shape) for name, head in heads.items())
        self.scalers = [
            Scaler.identity(part.size) if config.standardise and isinstance(part, Vector) else None
            for part in jax.tree.leaves(spec.observation)
        ]
        example = take(_inputs(config, spec, self.scalers, blank_percept(spec)), None)
        if config.shared:
            self.body = Body(config, spec, heads, example, key)
        else:
            keys = jax.random.split(key, spec.agents)
            self.body = jax.vmap(lambda k: Body(config, spec, heads, example, k))(keys)

    def initial_memory(self, envs: int) -> Any:
        state = (self.body if self.config.shared else take(self.body, 0)).initial()
        batch = (envs, self.spec.agents)
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, batch + leaf.shape), state)

    def __call__(
        self, memory: Any, percept: Percept
    ) -> tuple[Any, dict[str, Float[Array, "time env agent ..."]]]:
        """Run over percepts with batch axes [time, env]: the last memory, and every output."""
        inputs = _inputs(self.config, self.spec, self.scalers, percept)
        body, memory, inputs = _cast((self.body, memory, inputs), self.config.precision)
        batch = percept.alive.shape
        if self.config.shared:
            memory, outputs = body(_merge(memory, 0), _merge(inputs, 1))
            memory = jax.tree.map(lambda leaf: leaf.reshape(batch[1:] + leaf.shape[1:]), memory)
        else:
            each_agent = jax.vmap(Body.__call__, in_axes=(0, 1, 2), out_axes=(1, 2))
            memory, outputs = each_agent(body, memory, inputs)
        outputs = {name: outputs[name].reshape(batch + shape) for name, shape in self.shapes}
        return _cast((memory, outputs), "float32")

    def step(
        self, memory: Any, percept: Percept
    ) -> tuple[Any, dict[str, Float[Array, "env agent ..."]]]:
        """One step, for percepts with batch axis [env]."""
        memory, outputs = self(memory, take(percept, None))
        return memory, take(outputs, 0)

    def observe(self, percept: Percept, shards: Shards) -> "Network":
        """Update the input statistics with what living agents saw."""
        scalers = [
            scaler and scaler.observe(part, percept.alive, shards)
            for scaler, part in zip(self.scalers, jax.tree.leaves(percept.observation), strict=True)
        ]
        return eqx.tree_at(lambda network: network.scalers, self, scalers)


def _inputs(
    config: NetworkConfig, spec: EnvSpec, scalers: list[Scaler | None], percept: Percept
) -> Inputs:
    """A percept as numbers, with the agent axis where a body has its rows."""
    batch = percept.alive.shape
    first = jnp.broadcast_to(percept.first[..., None], batch)
    parts = jax.tree.leaves(jax.tree.map(as_numbers, spec.observation, percept.observation))
    parts = [scaler(part) if scaler else part for scaler, part in zip(scalers, parts, strict=True)]

    facts = [jnp.zeros((*batch, 0))]
    if config.agent_id and config.shared and spec.agents > 1:
        facts.append(jnp.broadcast_to(jnp.eye(spec.agents), (*batch, spec.agents)))
    if config.previous_action:
        action = percept.previous_action
        if not isinstance(spec.actions, Continuous):
            action = jax.nn.one_hot(action, spec.actions.choices)
        facts.append(jnp.where(first[..., None], 0, action.reshape(*batch, -1)))
    if config.previous_reward:
        facts.append(percept.previous_reward[..., None])
    return Inputs(parts, jnp.concatenate(facts, axis=-1), first)


def _merge(tree: Tree, axis: int) -> Tree:
    """Join the env axis at `axis` with the agent axis after it."""
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, axis, axis + 2), tree)


def _cast(tree: Tree, dtype: str) -> Tree:
    return jax.tree.map(lambda x: x.astype(dtype) if eqx.is_inexact_array(x) else x, tree)
