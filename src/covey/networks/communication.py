"""One round of messages at each step: CommNet (Sukhbaatar et al. 2016) or TarMAC (Das et al. 2019).

Agent i has the features h_i, which are the output of its first recurrent layer.

    message_i = tanh(W h_i)
    heard_i = Σ_j a_ij value_j
    h_i ← h_i + dense(h_i, heard_i)

The sum is over the living teammates that agent i can hear. With `mean`, a message is its value, and
the weights a_ij are equal, leaving out agent i itself. With `attention`, a message is a key and
then a value, and a_ij = softmax_j(query_i · key_j / √16), including agent i itself.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.maths.platform import on_cpu
from covey.networks.config import NetworkConfig
from covey.networks.layers import Dense
from covey.networks.torsos import Head, Inputs, Torso

KEY_WIDTH = 16
_SMALL_TEAM = 10
_UNHEARD_SCORE = -1e30
"""This is finite, so that an agent that hears nobody gets no NaN from the softmax."""


class Speech(NamedTuple):
    """What the lower half of a torso gives. `query` is None unless the agents use attention."""

    features: Float[Array, "*batch feature"]
    message: Float[Array, "*batch item"]
    query: Float[Array, "*batch key"] | None


class TalkingTorso(Torso):
    """A torso that sends a message after its lower half, and listens before its upper half."""

    to_message: Dense
    to_query: Dense | None
    from_heard: Dense

    def __init__(
        self,
        config: NetworkConfig,
        spec: EnvSpec,
        heads: Mapping[str, Head],
        example: Inputs,
        key: PRNGKeyArray,
    ) -> None:
        torso_key, message_key, query_key, heard_key = jax.random.split(key, 4)
        super().__init__(config, spec, heads, example, torso_key)
        width = self.lower_width(config, example)
        message_size = config.message_width
        self.to_query = None
        if config.communication == "attention":
            message_size += KEY_WIDTH
            self.to_query = Dense(width, KEY_WIDTH, query_key)
        self.to_message = Dense(width, message_size, message_key, activation="tanh")
        self.from_heard = Dense(
            width + config.message_width,
            width,
            heard_key,
            activation=config.activation,
            layer_norm=config.layer_norm,
        )

    def speak(self, states: list[Any], inputs: Inputs) -> tuple[list[Any], Speech]:
        states, features = self.lower_half(states, inputs)
        query = None if self.to_query is None else self.to_query(features)
        return states, Speech(features, self.to_message(features), query)

    def listen(
        self, states: list[Any], inputs: tuple[Array, Array, Bool[Array, "time row"]]
    ) -> tuple[list[Any], dict[str, Float[Array, "time row output"]]]:
        """Return the states and outputs, from the features, what was heard, and `first`."""
        features, heard, first = inputs
        features += self.from_heard(jnp.concatenate([features, heard], axis=-1))
        return self.upper_half(states, features, first)


def receive(speech: Speech, timestep: TimeStep, spec: EnvSpec) -> Float[Array, "*batch agent item"]:
    """Return what each agent hears, from this network's agents and from the time step's inbox."""
    messages = jnp.float32(speech.message)
    hears = timestep.hearing() & spec.teammates
    if speech.query is None:
        hears &= ~np.eye(spec.agents, dtype=bool)
    if timestep.inbox is not None:
        messages = jnp.concatenate([messages, timestep.inbox.messages], axis=-2)
        hears = jnp.concatenate([hears, timestep.inbox.hears], axis=-1)

    if speech.query is None:
        heard = mean_message(messages, hears)
    else:
        heard = attend(jnp.float32(speech.query), messages, hears)
    return heard.astype(speech.features.dtype)


def mean_message(
    messages: Float[Array, "*batch sender item"], hears: Bool[Array, "*batch agent sender"]
) -> Float[Array, "*batch agent item"]:
    """Return the mean of the messages that each agent hears, or 0 if it hears none."""
    weights = jnp.float32(hears)
    return _product(weights / jnp.maximum(weights.sum(-1, keepdims=True), 1), messages)


def attend(
    queries: Float[Array, "*batch agent key"],
    messages: Float[Array, "*batch sender key+value"],
    hears: Bool[Array, "*batch agent sender"],
) -> Float[Array, "*batch agent value"]:
    """Return each agent's weighted mean of the values that it hears, or 0 if it hears none."""
    key_width = queries.shape[-1]
    keys, values = jnp.split(messages, [key_width], axis=-1)
    scores = _product(queries, keys.mT) / math.sqrt(key_width)
    weights = jax.nn.softmax(jnp.where(hears, scores, _UNHEARD_SCORE))
    return _product(jnp.where(hears, weights, 0), values)


def _product(
    left: Float[Array, "*batch agent inner"], right: Float[Array, "*batch inner output"]
) -> Float[Array, "*batch agent output"]:
    """Return `left @ right`. On a CPU, many tiny products are quicker as one sum of terms."""
    if on_cpu() and left.shape[-2] <= _SMALL_TEAM:
        return (left[..., None] * right[..., None, :, :]).sum(-2)
    return left @ right
