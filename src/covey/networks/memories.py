"""The recurrent layers, which the settings call "memories".

Each layer runs over a whole sequence, and acting is a sequence of one step. A "row" is one agent in
one parallel environment. The cells' equations are in `covey.kernels.reference`. The LRU and the
GTrXL are in `lru.py` and `gtrxl.py`.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey import kernels
from covey.core.settings import JsonDict
from covey.networks.config import read_memory_options
from covey.networks.custom import CustomMemory
from covey.networks.gtrxl import GTrXL
from covey.networks.layers import MLP, Dense, orthogonal, product, projection
from covey.networks.lru import LRU

Features = Float[Array, "time row input"]
First = Bool[Array, "time row"]
HiddenSequence = Float[Array, "time row width"]
Hidden = Float[Array, "row width"]


class Memory(Protocol):
    """The interface of a recurrent layer."""

    def initial(self) -> Any:
        """Return the hidden state of one row at the start of an episode."""

    def __call__(self, state: Any, inputs: Features, first: First) -> tuple[Any, HiddenSequence]:
        """Return the hidden state after the last step, and the output of every step.

        The hidden state is reset before each step at which `first` is true.
        """


def _gate_weights(key: PRNGKeyArray, inputs: int, width: int, gates: int) -> Array:
    """Return initial weights that hold one orthogonal block for each gate, side by side."""
    keys = jax.random.split(key, gates)
    blocks = jax.vmap(lambda gate_key: orthogonal(gate_key, inputs, width), out_axes=1)(keys)
    return blocks.reshape(inputs, gates * width)


class GRU(eqx.Module):
    """A gated recurrent unit (Cho et al. 2014)."""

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

    def __call__(
        self, state: Hidden, inputs: Features, first: First
    ) -> tuple[Hidden, HiddenSequence]:
        outputs = kernels.gru(
            state, inputs, first, self.input_weight, self.hidden_weight, self.bias
        )
        return outputs[-1], outputs


class LSTM(eqx.Module):
    """A long short-term memory. Its state is a pair: the hidden state and the cell state."""

    input_weight: Float[Array, "input 4*width"]
    hidden_weight: Float[Array, "width 4*width"]
    bias: Float[Array, " 4*width"]

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        input_key, hidden_key = jax.random.split(key)
        self.input_weight = _gate_weights(input_key, inputs, width, 4)
        self.hidden_weight = _gate_weights(hidden_key, width, width, 4)
        # The forget gate's bias starts at 1, so that an untrained cell tends to keep its state.
        self.bias = jnp.zeros(4 * width).at[width : 2 * width].set(1.0)

    def initial(self) -> tuple[Float[Array, " width"], Float[Array, " width"]]:
        zeros = jnp.zeros(len(self.hidden_weight))
        return zeros, zeros

    def __call__(
        self, state: tuple[Hidden, Hidden], inputs: Features, first: First
    ) -> tuple[tuple[Hidden, Hidden], HiddenSequence]:
        hidden, cell = state
        outputs, cell = kernels.lstm(
            hidden, cell, inputs, first, self.input_weight, self.hidden_weight, self.bias
        )
        return (outputs[-1], cell), outputs


class MinGRU(eqx.Module):
    """A minimal GRU (Feng et al. 2024), which needs a third of a GRU's arithmetic.

    Its gates read only the input, and not the hidden state.
    """

    gates: Dense

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        self.gates = Dense(inputs, 2 * width, key)

    def initial(self) -> Float[Array, " width"]:
        return jnp.zeros(len(self.gates.bias) // 2)

    def __call__(
        self, state: Hidden, inputs: Features, first: First
    ) -> tuple[Hidden, HiddenSequence]:
        outputs = kernels.mingru(state, self.gates(inputs), first)
        return outputs[-1], outputs


class HighwayMinGRU(eqx.Module):
    """One layer of PufferLib's stacked minGRU. A product of the input x gives u, f and p.

        c = u + 0.5 if u ≥ 0, else σ(u)
        h_t = (1 − σ(f)) h_{t−1} + σ(f) c
        y = σ(p) h_t + (1 − σ(p)) x

    The state is h and the output is y. The last line is a highway connection, which lets a deep
    stack learn with no norms.
    """

    project: MLP
    weight: Float[Array, "width 3*width"]

    def __init__(self, inputs: int, width: int, key: PRNGKeyArray) -> None:
        project_key, weight_key = jax.random.split(key)
        self.project = projection(inputs, width, project_key)
        limit = 1 / math.sqrt(width)
        self.weight = jax.random.uniform(
            weight_key, (width, 3 * width), minval=-limit, maxval=limit
        )

    def initial(self) -> Float[Array, " width"]:
        return jnp.zeros(len(self.weight))

    def __call__(
        self, state: Hidden, inputs: Features, first: First
    ) -> tuple[Hidden, HiddenSequence]:
        x = self.project(inputs)
        u, f, p = jnp.split(product(x, self.weight), 3, axis=-1)
        candidate = jnp.where(u >= 0, u + 0.5, jax.nn.sigmoid(u))
        hidden = kernels.mingru(state, jnp.concatenate([f, candidate], axis=-1), first)
        return hidden[-1], x + jax.nn.sigmoid(p) * (hidden - x)


_BUILT_IN: dict[str, Callable[..., Memory]] = {
    "gru": GRU,
    "lstm": LSTM,
    "mingru": MinGRU,
    "highway": HighwayMinGRU,
    "lru": LRU,
    "gtrxl": GTrXL,
}


def make_memory(
    kind: str, inputs: int, width: int, key: PRNGKeyArray, options: JsonDict | None = None
) -> Memory:
    """Build one recurrent layer, as `algo.network.memory` and `memory_options` describe it."""
    options = options or {}
    if kind.startswith("py:"):
        return CustomMemory(kind, inputs, width, key, options)
    typed_options = read_memory_options(kind, options)
    return _BUILT_IN[kind](inputs, width, key, **typed_options.model_dump())
