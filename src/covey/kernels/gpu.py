"""The operations of `reference`, rearranged so that a GPU launches as few kernels as possible.

`reference` documents the arguments and their shapes. A name such as `d_outputs` is the gradient of
the loss with respect to `outputs`.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from covey.kernels import reference
from covey.maths.loops import Recurrence, linear_scan, recurrent_scan

MAX_UNROLLED_STEPS = 32
"""The length of the longest sequence that is unrolled completely.

Each iteration of a loop costs kernel launches, but each unrolled step costs time to compile.
"""


def gru(
    hidden: Array,
    inputs: Array,
    first: Array,
    input_weight: Array,
    hidden_weight: Array,
    bias: Array,
) -> Array:
    projected = inputs @ input_weight
    _, outputs = _scan_cell(_gru_step, (hidden_weight, bias), hidden, projected, first)
    return outputs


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
    (_, cell), outputs = _scan_cell(_lstm_step, hidden_weight, (hidden, cell), projected, first)
    return outputs, cell


def _scan_cell(
    step: Recurrence, weights: Any, carry: Any, projected: Array, first: Array
) -> tuple[Any, Array]:
    """Scan a cell over inputs that have already been multiplied by the input weights."""
    steps = len(first)
    unroll = steps if steps <= MAX_UNROLLED_STEPS else MAX_UNROLLED_STEPS // 4
    return recurrent_scan(step, unroll, weights, carry, (projected, first[..., None]))


def _gru_step(
    weights: tuple[Array, Array], hidden: Array, step_inputs: tuple[Array, Array]
) -> tuple[Array, Array]:
    hidden_weight, bias = weights
    projected, is_first = step_inputs
    # Resetting after the product, and not before it, saves a launch between consecutive products.
    from_hidden = hidden @ hidden_weight
    hidden = jnp.where(is_first, 0, hidden)
    from_hidden = jnp.where(is_first, 0, from_hidden)
    input_bias, candidate_bias = jnp.split(bias, [from_hidden.shape[-1]])
    hidden = reference.gru_gates(hidden, projected + input_bias, from_hidden, candidate_bias)
    return hidden, hidden


def _lstm_step(
    hidden_weight: Array, carry: tuple[Array, Array], step_inputs: tuple[Array, Array]
) -> tuple[tuple[Array, Array], Array]:
    hidden, cell = carry
    projected, is_first = step_inputs
    from_hidden = hidden @ hidden_weight
    cell = jnp.where(is_first, 0, cell)
    from_hidden = jnp.where(is_first, 0, from_hidden)
    hidden, cell = reference.lstm_gates(cell, projected + from_hidden)
    return (hidden, cell), hidden


def lru(hidden: Array, inputs: Array, first: Array, decay: Array) -> Array:
    """Compute all the steps with a parallel scan. A gain of zero resets the hidden state."""
    gain = jnp.where(first[..., None], 0, _as_complex(decay))
    outputs = linear_scan(gain, _as_complex(inputs), _as_complex(hidden))
    return jnp.concatenate([outputs.real, outputs.imag], axis=-1)


def _as_complex(parts: Array) -> Array:
    real, imag = jnp.split(parts, 2, axis=-1)
    return jax.lax.complex(real, imag)


@jax.custom_vjp
def attention(queries: Array, keys_values: Array, present: Array) -> Array:
    outputs, _ = _attention_forward(queries, keys_values, present)
    return outputs


def _attention_forward(queries: Array, keys_values: Array, present: Array) -> tuple[Array, tuple]:
    # The intermediate arrays broadcast to [row, query, token, depth, head].
    keys = keys_values[:, None, :, 0]
    values = keys_values[:, None, :, 1]
    depth = queries.shape[2]
    scores = (queries[:, :, None] * keys).sum(3, keepdims=True) / depth**0.5
    scores = jnp.where(present[:, None, :, None, None], scores, -jnp.inf)
    exponentials = jnp.exp(scores - scores.max(2, keepdims=True))
    total = exponentials.sum(2)
    outputs = (exponentials * values).sum(2) / total
    centred_values = values - outputs[:, :, None]
    weights = exponentials / total[:, :, None]
    return outputs, (queries, keys, centred_values, weights)


def _attention_backward(residuals: tuple, d_outputs: Array) -> tuple:
    queries, keys, centred_values, weights = residuals
    depth = queries.shape[2]
    d_outputs = d_outputs[:, :, None]
    d_scores = weights * (d_outputs * centred_values).sum(3, keepdims=True) / depth**0.5
    d_keys = d_scores * queries[:, :, None]
    d_values = weights * d_outputs
    d_keys_values = jnp.stack([d_keys, d_values], axis=3).sum(1)
    d_queries = (d_scores * keys).sum(2)
    return d_queries, d_keys_values, None


attention.defvjp(_attention_forward, _attention_backward)


@jax.custom_vjp
def add_norm(x: Array, y: Array, scale: Array, shift: Array) -> Array:
    outputs, _ = _add_norm_forward(x, y, scale, shift)
    return outputs


def _add_norm_forward(x: Array, y: Array, scale: Array, shift: Array) -> tuple[Array, tuple]:
    summed = x + y
    centred = summed - summed.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    inverse_std = jax.lax.rsqrt(variance + reference.LAYER_NORM_EPSILON)
    normalised = centred * inverse_std
    return normalised * scale + shift, (normalised, inverse_std, scale)


def _add_norm_backward(residuals: tuple, d_outputs: Array) -> tuple:
    normalised, inverse_std, scale = residuals
    width = d_outputs.shape[-1]
    last_axis = d_outputs.ndim - 1
    d_normalised = (d_outputs * scale).astype(jnp.float32)

    # One reduction computes both sums. Two reductions would need several more kernel launches.
    zero = jnp.float32(0)
    add_pairs = partial(jax.tree.map, jnp.add)
    terms = (d_normalised, d_normalised * normalised)
    plain_sum, weighted_sum = jax.lax.reduce(terms, (zero, zero), add_pairs, [last_axis])

    through_statistics = (plain_sum[..., None] + normalised * weighted_sum[..., None]) / width
    d_summed = (inverse_std * (d_normalised - through_statistics)).astype(normalised.dtype)
    batch_axes = tuple(range(last_axis))
    d_scale = (d_outputs * normalised).sum(batch_axes)
    d_shift = d_outputs.sum(batch_axes)
    return d_summed, d_summed, d_scale, d_shift


add_norm.defvjp(_add_norm_forward, _add_norm_backward)
