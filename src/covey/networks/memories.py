"""Memories. Each runs over a whole sequence; acting is a sequence of one step."""

from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey import kernels
from covey.networks.custom import CustomMemory
from covey.networks.layers import Dense, orthogonal

Features = Float[Array, "time row input"]
First = Bool[Array, "time row"]
Hiddens = Float[Array, "time row width"]
Hidden = Float[Array, "row width"]


class Memory(Protocol):
    def initial(self) -> Any:
        """The state of one row at the start of an episode."""

    def __call__(self, state: Any, inputs: Features, first: First) -> tuple[Any, Hiddens]:
        """The state after the last step, and every step's output. `first` steps start afresh."""


def _gate_weights(key: PRNGKeyArray, inputs: int, width: int, gates: int) -> Array:
    """One orthogonal block for each gate, side by side."""
    blocks = jax.vmap(lambda k: orthogonal(k, inputs, width), out_axes=1)
    return blocks(jax.random.split(key, gates)).reshape(inputs, gates * width)


class GRU(eqx.Module):
    input_weight: Float[Array, "input 3*width"]
    hidden_weight: Float[Array, "width 3*width"]
    bias: Float[Array, " 4*width"]

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        input_key, hidden_key = jax.random.split(key)
        self.input_weight = _gate_weights(input_key, inputs, width, 3)
        self.hidden_weight = _gate_weights(hidden_key, width, width, 3)
        self.bias = jnp.zeros(4 * width)

    def initial(self) -> Float[Array, " width"]:
        return jnp.zeros(len(self.hidden_weight))

    def __call__(self, state: Hidden, inputs: Features, first: First) -> tuple[Hidden, Hiddens]:
        weights = (self.input_weight, self.hidden_weight, self.bias)
        outputs = kernels.gru(state, inputs, first, *weights)
        return outputs[-1], outputs


class LSTM(eqx.Module):
    input_weight: Float[Array, "input 4*width"]
    hidden_weight: Float[Array, "width 4*width"]
    bias: Float[Array, " 4*width"]

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        input_key, hidden_key = jax.random.split(key)
        self.input_weight = _gate_weights(input_key, inputs, width, 4)
        self.hidden_weight = _gate_weights(hidden_key, width, width, 4)
        self.bias = jnp.zeros(4 * width).at[width : 2 * width].set(1.0)  # Begin by remembering.

    def initial(self) -> tuple[Float[Array, " width"], Float[Array, " width"]]:
        return (jnp.zeros(len(self.hidden_weight)),) * 2

    def __call__(
        self, state: tuple[Hidden, Hidden], inputs: Features, first: First
    ) -> tuple[tuple[Hidden, Hidden], Hiddens]:
        weights = (self.input_weight, self.hidden_weight, self.bias)
        outputs, cell = kernels.lstm(*state, inputs, first, *weights)
        return (outputs[-1], cell), outputs


class MinGRU(eqx.Module):
    """A gated memory whose gates read only the input: a third of a GRU's arithmetic."""

    gates: Dense

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        self.gates = Dense(inputs, 2 * width, key)

    def initial(self) -> Float[Array, " width"]:
        return jnp.zeros(len(self.gates.bias) // 2)

    def __call__(self, state: Hidden, inputs: Features, first: First) -> tuple[Hidden, Hiddens]:
        outputs = kernels.mingru(state, self.gates(inputs), first)
        return outputs[-1], outputs


def make_memory(kind: str, inputs: int, width: int, key: PRNGKeyArray) -> Memory:
    if kind.startswith("py:"):
        return CustomMemory(kind, inputs, width, key)
    kinds: dict[str, Callable[..., Memory]] = {"gru": GRU, "lstm": LSTM, "mingru": MinGRU}
    return kinds[kind](inputs, width, key)
