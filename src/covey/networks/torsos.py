"""One agent's layers: encoder → dense layers → memory → heads, or a transformer over entities."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.spec import Entities, EnvSpec
from covey.maths.averages import Shards
from covey.networks.config import NetworkConfig
from covey.networks.encoders import Encoder, make_encoder
from covey.networks.layers import MLP, Constant
from covey.networks.memories import Memory, make_memory
from covey.networks.transformer import Embedding, Transformer


class Head(NamedTuple):
    """An output to build: its shape per agent, and its initial scale (None: a learned constant)."""

    shape: tuple[int, ...]
    gain: float | None


class ActionHead(Head):
    """A head that `Network` gives in the units of the environment's continuous actions."""


class Inputs(NamedTuple):
    """What a body reads: the observation's parts, and a vector of other facts."""

    parts: list[Float[Array, "time row ..."]]
    facts: Float[Array, "time row fact"]
    first: Bool[Array, "time row"]


class Torso(eqx.Module):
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
        self.encoders = [make_encoder(config.encoder, layout, next(keys)) for layout in layouts]
        width = jax.eval_shape(_encode, self.encoders, example).shape[-1]
        self.dense = MLP(width, config.layers, next(keys), **config.style)
        width = (width, *config.layers)[-1]
        self.memories = []
        for _ in range(0 if config.memory == "none" else config.memory_layers):
            self.memories.append(make_memory(config.memory, width, config.memory_width, next(keys)))
            width = config.memory_width
        self.heads = {name: _make_head(config, width, heads[name], keys) for name in sorted(heads)}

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


class EntityTorso(eqx.Module):
    """TransfQMix's agent. The heads read its memory token, and `aim` each targeted entity's.

    Whatever else the agent knows is appended to every entity's row.
    """

    encoders: list[Encoder]
    embedding: Embedding
    transformer: Transformer
    heads: dict[str, Callable[[Array], Array]]
    aim: Callable[[Array], Array] | None
    layout: Entities = eqx.field(static=True)
    part: int = eqx.field(static=True)

    def __init__(
        self,
        config: NetworkConfig,
        spec: EnvSpec,
        heads: Mapping[str, Head],
        example: Inputs,
        key: PRNGKeyArray,
    ) -> None:
        layouts, width = jax.tree.leaves(spec.observation), config.memory_width
        matrices = [i for i, layout in enumerate(layouts) if isinstance(layout, Entities)]
        if len(matrices) != 1:
            raise InputError(
                f"env: a transformer needs one Entities in the observation, not {spec.observation}."
            )
        keys = iter(jax.random.split(key, len(layouts) + len(heads) + 2))
        self.part, self.layout = matrices[0], layouts.pop(matrices[0])
        self.encoders = [make_encoder(config.encoder, layout, next(keys)) for layout in layouts]
        features = jax.eval_shape(lambda: self._rows(example)[0]).shape[-1]
        self.embedding = Embedding(
            config.transformer, features, width, next(keys), standardise=config.standardise
        )
        self.transformer = Transformer(config.transformer, width, 1, next(keys))
        self.aim, heads = None, dict(heads)
        if self.layout.targets and "scores" in heads:
            (choices,), gain = heads["scores"]
            self.aim = _make_head(config, width, Head((), gain), keys)
            heads["scores"] = Head((choices - len(self.layout.targets),), gain)
        self.heads = {name: _make_head(config, width, heads[name], keys) for name in sorted(heads)}

    def initial(self) -> Float[Array, "1 width"]:
        return self.transformer.initial

    def __call__(
        self, token: Float[Array, "row 1 width"], inputs: Inputs
    ) -> tuple[Float[Array, "row 1 width"], dict[str, Float[Array, "time row output"]]]:
        rows, present = self._rows(inputs)
        aimed = len(self.layout.targets) if self.aim else 0
        tokens = self.embedding(rows, present)
        token, read = self.transformer(token, tokens, present, inputs.first, aimed)
        outputs = {name: head(read[:, :, 0]) for name, head in self.heads.items()}
        if self.aim:
            scores = [outputs["scores"], self.aim(read[:, :, 1:])[..., 0]]
            outputs["scores"] = jnp.concatenate(scores, axis=-1)
        return token, outputs | {"token": read[:, :, 0]}

    def observe(
        self, inputs: Inputs, alive: Bool[Array, "time row"], shards: Shards
    ) -> "EntityTorso":
        rows, present = self._rows(inputs)
        embedding = self.embedding.observe(rows, present & alive[..., None], shards)
        return eqx.tree_at(lambda body: body.embedding, self, embedding)

    def _rows(
        self, inputs: Inputs
    ) -> tuple[Float[Array, "time row entity feature"], Bool[Array, "time row entity"]]:
        """The entities, targets first, and which are present."""
        parts, targets = list(inputs.parts), self.layout.targets
        rows = parts.pop(self.part)
        if targets:
            rows = rows[:, :, [*targets, *(i for i in range(rows.shape[2]) if i not in targets)]]
        facts = _encode(self.encoders, inputs._replace(parts=parts))[:, :, None]
        facts = jnp.broadcast_to(facts, (*rows.shape[:3], facts.shape[-1]))
        return jnp.concatenate([rows, facts], axis=-1), self.layout.present(rows)


def _make_head(
    config: NetworkConfig, width: int, head: Head, keys: Iterator[PRNGKeyArray]
) -> Callable[[Array], Array]:
    size, hidden = math.prod(head.shape), config.head_layers
    if head.gain is None or not size:
        return Constant(jnp.zeros(size))
    return MLP(width, hidden, next(keys), outputs=size, output_gain=head.gain, **config.style)
