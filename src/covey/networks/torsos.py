"""Torsos, which hold one set of an agent's weights, from its observation to its outputs.

`Torso` is the usual one: encoders → dense layers → memory → heads. `EntityTorso` is a transformer
over entities. A torso knows nothing of teams: each "row" of its batch is one agent in one parallel
environment.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.spec import Entities, EnvSpec, ObservationSpec
from covey.maths.averages import Shards
from covey.networks.config import NetworkConfig
from covey.networks.encoders import Encoder, make_encoder
from covey.networks.layers import MLP, Constant
from covey.networks.memories import Memory, make_memory
from covey.networks.transformer import Embedding, Transformer


class Head(NamedTuple):
    """A description of one of a network's outputs, such as the action logits or the value.

    Attributes:
        shape: The shape of the output for one agent.
        gain: The scale of the last layer's initial weights. With None, the output is a learned
            constant that ignores the observation.
    """

    shape: tuple[int, ...]
    gain: float | None


class ActionHead(Head):
    """A head for the mean of continuous actions, which `Network` scales to the actions' bounds."""


class Inputs(NamedTuple):
    """The inputs of a torso.

    Attributes:
        parts: The parts of the observation, as floats.
        extra_inputs: The agent's one-hot index, previous action and so on, which may be empty.
        first: Whether each step begins an episode, so that the memory is reset.
    """

    parts: list[Float[Array, "time row ..."]]
    extra_inputs: Float[Array, "time row extra"]
    first: Bool[Array, "time row"]


class Torso(eqx.Module):
    """An encoder for each part of the observation, dense layers, recurrent layers and heads."""

    encoders: list[Encoder]
    dense: MLP
    memories: list[Memory]
    heads: dict[str, Callable[[Array], Array]]
    sums_memory_layers: bool = eqx.field(static=True)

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
        self.encoders = _make_encoders(config, layouts, keys)
        width = jax.eval_shape(_encode, self.encoders, example).shape[-1]
        self.dense = MLP(
            width,
            config.layers,
            next(keys),
            activation=config.activation,
            layer_norm=config.layer_norm,
        )
        if config.layers:
            width = config.layers[-1]
        self.sums_memory_layers = config.sums_memory_layers
        self.memories = []
        if config.memory != "none":
            for _ in range(config.memory_layers):
                memory = make_memory(
                    config.memory, width, config.memory_width, next(keys), config.memory_options
                )
                self.memories.append(memory)
                width = config.memory_width
        self.heads = {name: make_head(config, width, heads[name], keys) for name in sorted(heads)}

    def initial(self) -> list[Any]:
        """Return each recurrent layer's hidden state for one row at the start of an episode."""
        return [memory.initial() for memory in self.memories]

    def __call__(
        self, states: list[Any], inputs: Inputs
    ) -> tuple[list[Any], dict[str, Float[Array, "time row output"]]]:
        """Return the hidden states after the last step, and each head's output at every step."""
        states, features = self.lower_half(states, inputs)
        return self.upper_half(states, features, inputs.first)

    def lower_width(self, config: NetworkConfig, example: Inputs) -> int:
        """Return the number of features that `lower_half` gives."""
        if self.memories:
            return config.memory_width
        return jax.eval_shape(lambda: self.dense(_encode(self.encoders, example))).shape[-1]

    def lower_half(
        self, states: list[Any], inputs: Inputs
    ) -> tuple[list[Any], Float[Array, "time row feature"]]:
        """Run the encoders, the dense layers and the first recurrent layer."""
        features = self.dense(_encode(self.encoders, inputs))
        if not self.memories:
            return states, features
        state, features = self.memories[0](states[0], features, inputs.first)
        return [state, *states[1:]], features

    def upper_half(
        self,
        states: list[Any],
        features: Float[Array, "time row feature"],
        first: Bool[Array, "time row"],
    ) -> tuple[list[Any], dict[str, Float[Array, "time row output"]]]:
        """Run any further recurrent layers, and the heads."""
        next_states = states[:1]
        layer_outputs = [features]
        for memory, state in zip(self.memories[1:], states[1:], strict=True):
            state, features = memory(state, features, first)
            next_states.append(state)
            layer_outputs.append(features)
        if self.sums_memory_layers:
            # Skip connections add the outputs of the earlier recurrent layers to the last one's.
            for earlier_output in layer_outputs[:-1]:
                features = features + earlier_output
        return next_states, {name: head(features) for name, head in self.heads.items()}


def _make_encoders(
    config: NetworkConfig, layouts: list[ObservationSpec], keys: Iterator[PRNGKeyArray]
) -> list[Encoder]:
    return [
        make_encoder(config.encoder, layout, next(keys), config.grid_channels) for layout in layouts
    ]


def _encode(encoders: list[Encoder], inputs: Inputs) -> Float[Array, "time row feature"]:
    """Encode each part of the observation, and concatenate the results with the extra inputs."""
    features = []
    for encoder, part in zip(encoders, inputs.parts, strict=True):
        samples = part.reshape(-1, *part.shape[2:])  # An encoder takes a single batch axis.
        features.append(encoder(samples).reshape(*inputs.first.shape, -1))
    return jnp.concatenate([*features, inputs.extra_inputs], axis=-1)


class EntityTorso(eqx.Module):
    """The agent network of TransfQMix: a transformer with one token for each observed entity.

    One more token, the memory token, is carried from step to step as the hidden state. Some actions
    may target an entity, as an attack does. The score of such an action comes from that entity's
    token, so the same weights serve any number of targets.

    Attributes:
        encoders: The encoders of the observation's other parts. Their outputs and the extra inputs
            are appended to every entity's features.
        embedding: The layer that turns an entity's features into a token.
        transformer: The transformer blocks and the initial memory token.
        heads: The output heads, which read the memory token.
        aim: The head that scores the action that targets an entity, or None if no action does.
        layout: The layout of the entities.
        part: The index of the entities among the parts of the observation.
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
        layouts = jax.tree.leaves(spec.observation)
        entity_parts = [index for index, part in enumerate(layouts) if isinstance(part, Entities)]
        if len(entity_parts) != 1:
            raise InputError(
                "env: a transformer needs an observation with exactly one Entities part, but this "
                f"observation is {spec.observation}. Choose another algo.network.memory."
            )
        keys = iter(jax.random.split(key, len(layouts) + len(heads) + 2))
        self.part = entity_parts[0]
        self.layout = layouts.pop(self.part)
        self.encoders = _make_encoders(config, layouts, keys)

        width = config.memory_width
        entities, _ = jax.eval_shape(lambda: self._entities(example))
        features = entities.shape[-1]
        self.embedding = Embedding(
            config.transformer, features, width, next(keys), standardise=config.standardise
        )
        self.transformer = Transformer(config.transformer, width, recurrent=1, key=next(keys))

        heads = dict(heads)
        self.aim = None
        if self.layout.targets and "scores" in heads:
            (choices,) = heads["scores"].shape
            gain = heads["scores"].gain
            self.aim = make_head(config, width, Head((), gain), keys)
            untargeted_choices = choices - len(self.layout.targets)
            heads["scores"] = Head((untargeted_choices,), gain)
        self.heads = {name: make_head(config, width, heads[name], keys) for name in sorted(heads)}

    def initial(self) -> Float[Array, "1 width"]:
        """Return the memory token at the start of an episode."""
        return self.transformer.initial

    def __call__(
        self, token: Float[Array, "row 1 width"], inputs: Inputs
    ) -> tuple[Float[Array, "row 1 width"], dict[str, Float[Array, "time row output"]]]:
        """Return the last memory token, and each head's output at every step.

        The outputs also hold every step's memory token, as "token", for TransfQMix's mixer.
        """
        entities, present = self._entities(inputs)
        targets = 0 if self.aim is None else len(self.layout.targets)
        tokens = self.embedding(entities, present)
        token, output_tokens = self.transformer(token, tokens, present, inputs.first, read=targets)
        # The output tokens are the memory token, followed by the token of each target.
        outputs = {name: head(output_tokens[:, :, 0]) for name, head in self.heads.items()}
        if self.aim is not None:
            target_scores = self.aim(output_tokens[:, :, 1:])[..., 0]
            outputs["scores"] = jnp.concatenate([outputs["scores"], target_scores], axis=-1)
        outputs["token"] = output_tokens[:, :, 0]
        return token, outputs

    def observe(
        self, inputs: Inputs, alive: Bool[Array, "time row"], shards: Shards
    ) -> "EntityTorso":
        """Update the embedding's running statistics with the entities that living agents saw."""
        entities, present = self._entities(inputs)
        embedding = self.embedding.observe(entities, present & alive[..., None], shards)
        return eqx.tree_at(lambda torso: torso.embedding, self, embedding)

    def _entities(
        self, inputs: Inputs
    ) -> tuple[Float[Array, "time row entity feature"], Bool[Array, "time row entity"]]:
        """Return the entities' features, with the targets first, and which ones are present."""
        other_parts = list(inputs.parts)
        entities = other_parts.pop(self.part)
        targets = list(self.layout.targets)
        if targets:
            non_targets = [index for index in range(entities.shape[2]) if index not in targets]
            entities = entities[:, :, targets + non_targets]
        context = _encode(self.encoders, inputs._replace(parts=other_parts))[:, :, None]
        context = jnp.broadcast_to(context, (*entities.shape[:3], context.shape[-1]))
        return jnp.concatenate([entities, context], axis=-1), self.layout.present(entities)


def make_head(
    config: NetworkConfig, width: int, head: Head, keys: Iterator[PRNGKeyArray]
) -> Callable[[Array], Array]:
    """Build the layers of a head. Only a head that has random weights takes one of the `keys`."""
    size = math.prod(head.shape)
    if head.gain is None or size == 0:
        return Constant(jnp.zeros(size))
    return MLP(
        width,
        config.head_layers,
        next(keys),
        outputs=size,
        output_gain=head.gain,
        activation=config.activation,
        layer_norm=config.layer_norm,
    )
