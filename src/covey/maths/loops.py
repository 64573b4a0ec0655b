"""Loops over time, in the form that suits the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from covey.maths.batching import as_arrays
from covey.maths.target import on_cpu

PACKED = 2**16
"""Writing an array that is larger than this takes longer than launching the write."""
Recurrence = Callable[[Any, Any, Any], tuple[Any, Any]]
"""From weights, a carry and a step's inputs, to the next carry and the step's outputs."""


def recording_scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any, shown: Callable
) -> tuple[Any, Any, Any]:
    """A scan's last carry, `shown(carry)` before each step, and each step's outputs.

    A GPU keeps the carry as one vector, and a step's record as another: a launch for each.
    """
    if on_cpu():

        def plain_step(carry: Any, now: Any) -> tuple[Any, tuple]:
            later, outputs = step(carry, now)
            return later, (shown(carry), outputs)

        last, (seen, outputs) = jax.lax.scan(plain_step, carry, inputs)
        return last, seen, outputs
    (start, unpack), unpack_outputs = _pack(carry), []

    def packed_step(packed: Any, now: Any) -> tuple[Any, Any]:
        later, outputs = step(unpack(packed), now)
        if _kinds(later) != _kinds(carry):  # Packing would hide it from the scan's own check.
            raise TypeError(f"A carry must keep its types: {_kinds(carry)} → {_kinds(later)}.")
        record, undo = _pack((shown(later), outputs))
        unpack_outputs.append(undo)
        return _pack(later)[0], record

    last, records = jax.lax.scan(packed_step, start, inputs)
    after, outputs = jax.vmap(unpack_outputs[-1])(records)
    return unpack(last), _shifted(shown(carry), after), outputs


def _kinds(tree: Any) -> list[str]:
    return [jax.typeof(leaf).str_short() for leaf in jax.tree.leaves(as_arrays(tree))]


def _shifted(first: Any, after: Any) -> Any:
    """What came before each step. Recording that itself would take a copy of it at each step."""
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs[:-1]]), first, after)


def _pack(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Small leaves of flags and 32-bit numbers as one vector, beside the rest; and its undoing."""
    small, rest = eqx.partition(
        as_arrays(tree), lambda x: x.size <= PACKED and x.dtype in (bool, jnp.int32, jnp.float32)
    )
    kinds = jax.tree.map(lambda x: x.dtype, small)
    words, unravel = ravel_pytree(
        jax.tree.map(lambda x: x.astype(jnp.int32) if x.dtype == bool else x.view(jnp.int32), small)
    )

    def undo(packed: tuple[Array, Any]) -> Any:
        small = jax.tree.map(
            lambda x, kind: x != 0 if kind == jnp.bool_ else x.view(kind), unravel(packed[0]), kinds
        )
        return eqx.combine(small, packed[1])

    return (words, rest), undo


def linear_scan(
    gain: Float[Array, "time ..."], added: Float[Array, "time ..."], start: Float[Array, "..."]
) -> Float[Array, "time ..."]:
    """y_t = gain_t y_{t−1} + added_t, from y_{−1} = `start`. A gain of 0 stops even a NaN."""

    def advance(y: Array, now: tuple[Array, Array]) -> Array:
        return jnp.where(now[0] == 0, 0, now[0] * y) + now[1]

    if on_cpu():
        return jax.lax.scan(lambda y, now: (advance(y, now),) * 2, start, (gain, added))[1]
    # Each round doubles the span of steps that every place has taken in (Hillis and Steele 1986).
    gain = jnp.broadcast_to(gain, added.shape)
    y, span = jnp.concatenate([advance(start, (gain[0], added[0]))[None], added[1:]]), 1
    while span < len(y):
        y = advance(_delayed(y, span), (gain, y))
        gain, span = gain * _delayed(gain, span), 2 * span
    return y


def _delayed(x: Array, steps: int) -> Array:
    return jnp.pad(x[:-steps], [(steps, 0)] + [(0, 0)] * (x.ndim - 1))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def recur(cell: Recurrence, unroll: int, weights: Any, carry: Any, inputs: Any) -> tuple[Any, Any]:
    """A scan of `cell`, whose gradient leaves in the loop only what has to be there.

    That is the carry's own cotangent. Each step's local derivatives are found before the loop,
    and the gradients of the weights and the inputs after it, for all steps at once.
    """
    return jax.lax.scan(partial(cell, weights), carry, inputs, unroll=unroll)


def _recur_forward(cell: Recurrence, unroll: int, weights: Any, carry: Any, inputs: Any) -> tuple:
    def step(carry: Any, now: Any) -> tuple[Any, tuple]:
        later, outputs = cell(weights, carry, now)
        return later, (later, outputs)

    last, (after, outputs) = jax.lax.scan(step, carry, inputs, unroll=unroll)
    return (last, outputs), (weights, _shifted(carry, after), inputs)


def _recur_backward(cell: Recurrence, unroll: int, saved: tuple, cotangents: tuple) -> tuple:
    (weights, carries, inputs), (d_last, d_outputs) = saved, cotangents
    own, rebuild = jax.tree.leaves(weights), list[Callable]()

    def local(carry: Any, now: Any) -> list[Array | None]:
        """What a step's pull-back holds, without the weights, which all steps share."""
        held, structure = jax.tree.flatten(jax.vjp(lambda c: cell(weights, c, now), carry)[1])
        shared = [x if any(x is weight for weight in own) else None for x in held]
        rebuild.append(lambda rest: jax.tree.unflatten(structure, map(_either, shared, rest)))
        return [x if common is None else None for x, common in zip(held, shared, strict=True)]

    def step_back(d_later: Any, now: tuple) -> tuple[Any, Any]:
        held, d_output = now
        return rebuild[0](held)((d_later, d_output))[0], d_later

    steps = jax.vmap(local)(carries, inputs), d_outputs
    d_first, d_carries = jax.lax.scan(step_back, d_last, steps, reverse=True, unroll=unroll)
    _, pull_back = jax.vjp(lambda w, x: jax.vmap(partial(cell, w))(carries, x), weights, inputs)
    d_weights, d_inputs = pull_back((d_carries, d_outputs))
    return d_weights, d_first, d_inputs


def _either(first: Any, second: Any) -> Any:
    return second if first is None else first


recur.defvjp(_recur_forward, _recur_backward)
