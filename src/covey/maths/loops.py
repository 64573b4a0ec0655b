"""Loops over time, with forms that suit a GPU.

Each function computes what a plain `jax.lax.scan` would, and its docstring says which scan that is.
The rest of this file only serves speed: on a GPU, every operation inside a loop costs a kernel
launch at every step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int32

from covey.maths.batching import as_arrays
from covey.maths.platform import on_cpu

MAX_PACKED_SIZE = 2**16
"""The size of the largest array that is packed. A larger write takes longer than its launch."""

ScanStep = Callable[[Any, Any], tuple[Any, Any]]
"""The body of a scan: `step(carry, step_inputs)` returns the next carry and the outputs."""
Recurrence = Callable[[Any, Any, Any], tuple[Any, Any]]
"""A recurrent cell: `cell(weights, carry, step_inputs)` returns the same as a `ScanStep`."""


def recording_scan(
    step: ScanStep, carry: Any, inputs: Any, record: Callable
) -> tuple[Any, Any, Any]:
    """Run `lax.scan(step, carry, inputs)`, and also keep `record(carry)` from before each step.

    Returns:
        The last carry, the stacked records, and the stacked outputs of `step`.
    """
    if not on_cpu():
        return _packed_recording_scan(step, carry, inputs, record)

    def recording_step(carry: Any, step_inputs: Any) -> tuple[Any, tuple]:
        next_carry, outputs = step(carry, step_inputs)
        return next_carry, (record(carry), outputs)

    last_carry, (records, outputs) = jax.lax.scan(recording_step, carry, inputs)
    return last_carry, records, outputs


def _packed_recording_scan(
    step: ScanStep, carry: Any, inputs: Any, record: Callable
) -> tuple[Any, Any, Any]:
    """Run `recording_scan` with the carry packed into one vector, and the outputs into another.

    A GPU then needs one launch to write each vector, and not one for every leaf.
    """
    packed_start, unpack_carry = _pack(carry)
    output_unpackers = []  # The outputs' structure is known only once the step has been traced.

    def packed_step(packed_carry: _Packed, step_inputs: Any) -> tuple[_Packed, _Packed]:
        next_carry, outputs = step(unpack_carry(packed_carry), step_inputs)
        # The scan makes this check too, but packing would hide a change of type from it.
        if _leaf_types(next_carry) != _leaf_types(carry):
            raise TypeError(
                f"A scan's carry must keep its types, but {_leaf_types(carry)} became "
                f"{_leaf_types(next_carry)}."
            )
        packed_outputs, unpack_outputs = _pack((record(next_carry), outputs))
        output_unpackers.append(unpack_outputs)
        packed_next_carry, _ = _pack(next_carry)
        return packed_next_carry, packed_outputs

    packed_last, packed_outputs = jax.lax.scan(packed_step, packed_start, inputs)
    records_after, outputs = jax.vmap(output_unpackers[-1])(packed_outputs)
    return unpack_carry(packed_last), _before_each_step(record(carry), records_after), outputs


def _leaf_types(tree: Any) -> list[str]:
    return [jax.typeof(leaf).str_short() for leaf in jax.tree.leaves(as_arrays(tree))]


def _before_each_step(initial: Any, after_each_step: Any) -> Any:
    """Shift the values from after each step by one, to give the values from before each step.

    To record the earlier values inside the loop would cost a copy of them at every step.
    """

    def shift(first: Array, later: Array) -> Array:
        return jnp.concatenate([first[None], later[:-1]])

    return jax.tree.map(shift, initial, after_each_step)


class _Packed(NamedTuple):
    """A pytree whose small boolean and 32-bit leaves have been joined, bit for bit, in `words`."""

    words: Int32[Array, " size"]
    other_leaves: Any


def _pack(tree: Any) -> tuple[_Packed, Callable[[_Packed], Any]]:
    """Return the packed form of a pytree, and a function that unpacks that form."""

    def is_packable(leaf: Array) -> bool:
        return leaf.size <= MAX_PACKED_SIZE and leaf.dtype in (bool, jnp.int32, jnp.float32)

    def to_words(leaf: Array) -> Array:
        return leaf.astype(jnp.int32) if leaf.dtype == bool else leaf.view(jnp.int32)

    def from_words(words: Array, dtype: Any) -> Array:
        return words != 0 if dtype == jnp.bool_ else words.view(dtype)

    packable, other_leaves = eqx.partition(as_arrays(tree), is_packable)
    dtypes = jax.tree.map(lambda leaf: leaf.dtype, packable)
    words, unravel = ravel_pytree(jax.tree.map(to_words, packable))

    def unpack(packed: _Packed) -> Any:
        unpacked = jax.tree.map(from_words, unravel(packed.words), dtypes)
        return eqx.combine(unpacked, packed.other_leaves)

    return _Packed(words, other_leaves), unpack


def linear_scan(
    gain: Float[Array, "time ..."], added: Float[Array, "time ..."], start: Float[Array, "..."]
) -> Float[Array, "time ..."]:
    """Return y_t = gain_t y_{t−1} + added_t for every t, where y_{−1} is `start`.

    A gain of 0 discards y_{t−1} even if it is NaN.
    """
    if not on_cpu():
        return _parallel_linear_scan(gain, added, start)

    def step(previous: Array, step_inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        step_gain, step_added = step_inputs
        y = _linear_step(previous, step_gain, step_added)
        return y, y

    _, ys = jax.lax.scan(step, start, (gain, added))
    return ys


def _linear_step(previous: Array, gain: Array, added: Array) -> Array:
    return jnp.where(gain == 0, 0, gain * previous) + added


def _parallel_linear_scan(gain: Array, added: Array, start: Array) -> Array:
    """Compute `linear_scan` in log₂(time) rounds (Hillis and Steele 1986).

    Each y_t holds the terms of the latest `span` steps, and each round doubles that span.
    """
    gain = jnp.broadcast_to(gain, added.shape)
    first = _linear_step(start, gain[0], added[0])
    y = jnp.concatenate([first[None], added[1:]])
    span = 1
    while span < len(y):
        y = _linear_step(_delay(y, span), gain, y)
        gain = gain * _delay(gain, span)
        span *= 2
    return y


def _delay(sequence: Array, steps: int) -> Array:
    """Move a sequence `steps` later in time, and fill its start with zeros."""
    padding = [(steps, 0)] + [(0, 0)] * (sequence.ndim - 1)
    return jnp.pad(sequence[:-steps], padding)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recurrent_scan(
    cell: Recurrence, unroll: int, weights: Any, carry: Any, inputs: Any
) -> tuple[Any, Any]:
    """Scan `cell` over time, with a backward pass that does as little as possible in its loop.

    Only the carry's gradient has to be computed step by step. Each step's local derivatives are
    computed before the loop, and the gradients of the weights and of the inputs after the loop,
    for all steps at once.
    """
    return jax.lax.scan(partial(cell, weights), carry, inputs, unroll=unroll)


def _recurrent_scan_forward(
    cell: Recurrence, unroll: int, weights: Any, carry: Any, inputs: Any
) -> tuple:
    def step(carry: Any, step_inputs: Any) -> tuple[Any, tuple]:
        next_carry, outputs = cell(weights, carry, step_inputs)
        return next_carry, (next_carry, outputs)

    last_carry, (carries_after, outputs) = jax.lax.scan(step, carry, inputs, unroll=unroll)
    residuals = (weights, _before_each_step(carry, carries_after), inputs)
    return (last_carry, outputs), residuals


def _recurrent_scan_backward(
    cell: Recurrence, unroll: int, residuals: tuple, cotangents: tuple
) -> tuple:
    """Backpropagate through time. A name such as `d_carry` is the loss's gradient for `carry`."""
    weights, carries, inputs = residuals
    d_last_carry, d_outputs = cotangents
    weight_leaves = jax.tree.leaves(weights)

    # A step's VJP function is a pytree whose leaves are the arrays that it needs. Some of those are
    # weights, which all steps share, so they are set aside here and not stacked over time.
    vjp_structure: Any = None
    shared_leaves: dict[int, Array] = {}

    def local_derivatives(carry: Any, step_inputs: Any) -> list[Array | None]:
        nonlocal vjp_structure
        _, step_vjp = jax.vjp(lambda carry: cell(weights, carry, step_inputs), carry)
        leaves, vjp_structure = jax.tree.flatten(step_vjp)
        for index, leaf in enumerate(leaves):
            if any(leaf is weight for weight in weight_leaves):
                shared_leaves[index] = leaf
                leaves[index] = None
        return leaves

    def step_back(d_next_carry: Any, step_inputs: tuple) -> tuple[Any, Any]:
        step_leaves, d_step_outputs = step_inputs
        leaves = [shared_leaves.get(index, leaf) for index, leaf in enumerate(step_leaves)]
        step_vjp = jax.tree.unflatten(vjp_structure, leaves)
        (d_carry,) = step_vjp((d_next_carry, d_step_outputs))
        return d_carry, d_next_carry

    def all_steps(weights: Any, inputs: Any) -> tuple[Any, Any]:
        return jax.vmap(partial(cell, weights))(carries, inputs)

    derivatives = jax.vmap(local_derivatives)(carries, inputs)
    d_first_carry, d_next_carries = jax.lax.scan(
        step_back, d_last_carry, (derivatives, d_outputs), reverse=True, unroll=unroll
    )
    _, all_steps_vjp = jax.vjp(all_steps, weights, inputs)
    d_weights, d_inputs = all_steps_vjp((d_next_carries, d_outputs))
    return d_weights, d_first_carry, d_inputs


recurrent_scan.defvjp(_recurrent_scan_forward, _recurrent_scan_backward)
