"""The gated Transformer-XL (GTrXL) of Parisotto et al. (2020), a memory that attends over time.

    e = gate(x, relu(attention(norm x)))
    y = gate(e, relu(mlp(norm e)))

A step attends to itself and to the last `context` steps of its episode. So the hidden state is a
cache of that many inputs, and is far larger than a GRU's.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.kernels.reference import layer_norm
from covey.networks.config import GTrXLOptions
from covey.networks.layers import MLP, Dense, orthogonal, projection

Stream = Float[Array, "time row width"]
"""What passes from one sublayer to the next."""


class InputCache(NamedTuple):
    """The hidden state of one layer.

    Attributes:
        inputs: The attention's last inputs, oldest first.
        filled: How many of the newest inputs belong to the current episode. A reset clears this
            count, because an input of zeros would still get attention.
    """

    inputs: Float[Array, "*row context width"]
    filled: Int[Array, "*row"]


class RelativeAttention(eqx.Module):
    """Attention over earlier steps, with Transformer-XL's relative positions (Dai et al. 2019).

        score = (query + content_bias) · key + (query + position_bias) · position

    The position is a linear function of the sinusoids of the distance between the two steps.
    `depth` is the size of one head.
    """

    query: Dense
    key_weight: Float[Array, "width head depth"]
    value_weight: Float[Array, "width head depth"]
    position_weight: Float[Array, "width head depth"]
    content_bias: Float[Array, "head depth"]
    position_bias: Float[Array, "head depth"]
    output: Dense
    context: int = eqx.field(static=True)

    def __init__(self, width: int, heads: int, context: int, key: PRNGKeyArray) -> None:
        def weight_by_head(key: PRNGKeyArray) -> Array:
            return orthogonal(key, width, width).reshape(width, heads, -1)

        keys = iter(jax.random.split(key, 5))
        self.query = Dense(width, width, next(keys))
        self.key_weight = weight_by_head(next(keys))
        self.value_weight = weight_by_head(next(keys))
        self.position_weight = weight_by_head(next(keys))
        self.content_bias = jnp.zeros((heads, width // heads))
        self.position_bias = jnp.zeros((heads, width // heads))
        self.output = Dense(width, width, next(keys), activation="relu")
        self.context = context

    def initial(self) -> InputCache:
        return InputCache(jnp.zeros((self.context, len(self.key_weight))), jnp.int32(0))

    def __call__(
        self, cache: InputCache, x: Stream, first: Bool[Array, "time row"]
    ) -> tuple[InputCache, Stream]:
        # The scores grow with the square of the length, so a long sequence is taken in pieces.
        outputs = []
        for start in range(0, len(x), GTrXLOptions.PIECE_STEPS):
            piece = slice(start, start + GTrXLOptions.PIECE_STEPS)
            cache, attended = self._attend(cache, x[piece], first[piece])
            outputs.append(attended)
        return cache, self.output(jnp.concatenate(outputs))

    def _attend(
        self, cache: InputCache, x: Stream, first: Bool[Array, "time row"]
    ) -> tuple[InputCache, Stream]:
        """Attend from each step to the "sources": the cached inputs, and then the new ones.

        The subscripts are t for time, s for source, r for row, w for width, h for head and d for
        depth. `einsum` picks the cheapest order of its products. While acting, that is to apply the
        weights to the single query, and not to every cached input.
        """
        steps, rows, width = x.shape
        sources = jnp.concatenate([cache.inputs, x.swapaxes(0, 1)], axis=1)
        times = np.arange(steps)[:, None]
        distance = times - np.arange(-self.context, steps)  # [time, source]
        sinusoids = jnp.asarray(_sinusoids(self.context + 1, width), x.dtype)
        sinusoids = sinusoids[distance.clip(0, self.context)]

        queries = self.query(x).reshape(steps, rows, *self.content_bias.shape)
        by_content = jnp.einsum(
            "trhd,whd,rsw->rhts", queries + self.content_bias, self.key_weight, sources
        )
        by_position = jnp.einsum(
            "trhd,whd,tsw->rhts", queries + self.position_bias, self.position_weight, sinusoids
        )
        scores = (by_content + by_position) / math.sqrt(queries.shape[-1])

        # `reach` is the number of earlier steps that each step may attend to.
        episode_start = jax.lax.cummax(jnp.where(first, times, -cache.filled), axis=0)
        reach = jnp.minimum(times - episode_start, self.context)
        visible = (distance >= 0) & (distance <= reach.T[:, None, :, None])
        weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
        attended = jnp.einsum("rhts,rsw,whd->trhd", weights, sources, self.value_weight)

        cache = InputCache(sources[:, steps:], jnp.minimum(reach[-1] + 1, self.context))
        return cache, attended.reshape(x.shape)


def _sinusoids(count: int, width: int) -> Float[np.ndarray, "count width"]:
    """Return the encodings of Vaswani et al. (2017) for the distances below `count`."""
    frequencies = 10_000 ** (-np.arange(0, width, 2) / width)
    angles = np.arange(count)[:, None] * frequencies
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)[:, :width]


class ResidualGate(eqx.Module):
    """A GRU's gates in place of the sum of a residual connection x and a sublayer's output w.

        r = σ(W_r w + U_r x)
        z = σ(W_z w + U_z x − b)
        gate(x, w) = (1 − z) x + z tanh(W w + U (r x))

    A positive b makes an untrained layer pass most of x on, which steadies early learning.
    """

    gates: Dense
    candidate: Dense

    def __init__(self, width: int, gate_bias: float, key: PRNGKeyArray) -> None:
        gates_key, candidate_key = jax.random.split(key)
        gates = Dense(2 * width, 2 * width, gates_key)
        bias = gates.bias.at[width:].set(-gate_bias)
        self.gates = eqx.tree_at(lambda dense: dense.bias, gates, bias)
        self.candidate = Dense(2 * width, width, candidate_key)

    def __call__(self, x: Stream, w: Stream) -> Stream:
        gates = jax.nn.sigmoid(self.gates(jnp.concatenate([w, x], axis=-1)))
        r, z = jnp.split(gates, 2, axis=-1)
        candidate = jnp.tanh(self.candidate(jnp.concatenate([w, r * x], axis=-1)))
        return x + z * (candidate - x)


class GTrXL(eqx.Module):
    """One layer, by the equations at the top of this file. Its sublayers end in their ReLUs."""

    project: MLP
    attention: RelativeAttention
    attention_gate: ResidualGate
    mlp: MLP
    mlp_gate: ResidualGate

    def __init__(
        self,
        inputs: int,
        width: int,
        key: PRNGKeyArray,
        *,
        context: int,
        heads: int,
        inner_width: int | None,
        gate_bias: float,
    ) -> None:
        keys = iter(jax.random.split(key, 5))
        self.project = projection(inputs, width, next(keys))
        self.attention = RelativeAttention(width, heads, context, next(keys))
        self.attention_gate = ResidualGate(width, gate_bias, next(keys))
        self.mlp = MLP(width, (inner_width or width, width), next(keys))
        self.mlp_gate = ResidualGate(width, gate_bias, next(keys))

    def initial(self) -> InputCache:
        return self.attention.initial()

    def __call__(
        self,
        state: InputCache,
        inputs: Float[Array, "time row input"],
        first: Bool[Array, "time row"],
    ) -> tuple[InputCache, Stream]:
        x = self.project(inputs)
        state, attended = self.attention(state, layer_norm(x), first)
        e = self.attention_gate(x, attended)
        return state, self.mlp_gate(e, self.mlp(layer_norm(e)))
