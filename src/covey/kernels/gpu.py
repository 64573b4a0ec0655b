"""The operations of `reference`, arranged for a GPU: in as few launches as plain JAX allows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.kernels import reference
from covey.maths.loops import Recurrence, recur

WRITTEN_OUT = 32
"""The longest recurrence with no loop. Each pass costs launches, and each step compiling."""


def gru(
    hidden: Array,
    inputs: Array,
    first: Array,
    input_weight: Array,
    hidden_weight: Array,
    bias: Array,
) -> Array:
    return _run(_gru_step, (hidden_weight, bias), hidden, inputs @ input_weight, first)[1]


def lstm(
    hidden: Array,
    cell: Array,
    inputs: Array,
    first: Array,
    input_weight: Array,
    hidden_weight: Array,
    bias: Array,
) -> tuple[Array, Array]:
    projected = reference.dense(inputs, input_weight, bias)
    (_, cell), outputs = _run(_lstm_step, hidden_weight, (hidden, cell), projected, first)
    return outputs, cell


def _run(
    step: Recurrence, weights: Any, carry: Any, projected: Array, first: Array
) -> tuple[Any, Array]:
    unroll = len(first) if len(first) <= WRITTEN_OUT else WRITTEN_OUT // 4
    return recur(step, unroll, weights, carry, (projected, first[..., None]))


def _gru_step(weights: tuple[Array, Array], h: Array, now: tuple[Array, Array]) -> tuple:
    # Clearing the product, not its operand, saves a launch between one product and the next.
    h, product = (jnp.where(now[1], 0, x) for x in (h, h @ weights[0]))
    input_bias, candidate_bias = jnp.split(weights[1], [product.shape[-1]])
    h = reference.gru_gates(h, now[0] + input_bias, product, candidate_bias)
    return h, h


def _lstm_step(weight: Array, carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple:
    c, product = (jnp.where(now[1], 0, x) for x in (carry[1], carry[0] @ weight))
    h, c = reference.lstm_gates(c, now[0] + product)
    return (h, c), h


@jax.custom_vjp
def attention(queries: Array, keys_values: Array, present: Array) -> Array:
    return _attention_forward(queries, keys_values, present)[0]


def _attention_forward(queries: Array, keys_values: Array, present: Array) -> tuple[Array, tuple]:
    keys, values = keys_values[:, None, :, 0], keys_values[:, None, :, 1]
    scores = (queries[:, :, None] * keys).sum(3, keepdims=True) / queries.shape[2] ** 0.5
    scores = jnp.where(present[:, None, :, None, None], scores, -jnp.inf)
    weights = jnp.exp(scores - scores.max(2, keepdims=True))
    total = weights.sum(2)
    outputs = (weights * values).sum(2) / total
    return outputs, (queries, keys, values - outputs[:, :, None], weights / total[:, :, None])


def _attention_backward(saved: tuple, d_outputs: Array) -> tuple:
    (queries, keys, gaps, chances), d_outputs = saved, d_outputs[:, :, None]
    d_scores = chances * (d_outputs * gaps).sum(3, keepdims=True) / queries.shape[2] ** 0.5
    d_keys_values = jnp.stack([d_scores * queries[:, :, None], chances * d_outputs], 3).sum(1)
    return (d_scores * keys).sum(2), d_keys_values, None


attention.defvjp(_attention_forward, _attention_backward)


@jax.custom_vjp
def add_norm(x: Array, y: Array, scale: Array, shift: Array) -> Array:
    return _add_norm_forward(x, y, scale, shift)[0]


def _add_norm_forward(x: Array, y: Array, scale: Array, shift: Array) -> tuple[Array, tuple]:
    centred = x + y - (x + y).mean(-1, keepdims=True)
    gain = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred * gain * scale + shift, (centred * gain, gain, scale)


def _add_norm_backward(saved: tuple, d_outputs: Array) -> tuple:
    (normed, gain, scale), batch = saved, tuple(range(d_outputs.ndim - 1))
    d = d_outputs * scale
    # Both sums in one reduction: apart, they become a kernel that has to be fed by several more.
    add = partial(jax.tree.map, jnp.add)
    zero, d = jnp.float32(0), d.astype(jnp.float32)
    along, across = jax.lax.reduce((d, d * normed), (zero, zero), add, [d.ndim - 1])
    d = gain * (d - (along[..., None] + normed * across[..., None]) / d.shape[-1])
    d = d.astype(normed.dtype)
    return d, d, (d_outputs * normed).sum(batch), d_outputs.sum(batch)


add_norm.defvjp(_add_norm_forward, _add_norm_backward)
