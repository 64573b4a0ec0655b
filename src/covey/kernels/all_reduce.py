"""Sums over the CPU devices of one process, with less waiting than `jax.lax.psum` has.

A program that uses these must not also use JAX's collectives, or its devices can deadlock.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from covey.kernels import library
from covey.maths.batching import Tree


def is_available() -> bool:
    has_64_bits = jax.config.values["jax_enable_x64"]
    return library.is_fused() and jax.process_count() == 1 and not has_64_bits


def all_reduce(tree: Tree, axis: str, other_axis: str) -> Tree:
    """Return `jax.lax.psum(tree, axis)`, in a `shard_map` whose mesh has these two axes."""
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    if not leaves:
        return tree
    sums = _all_reduce(axis, other_axis, [leaf.astype(_summed_as(leaf)) for leaf in leaves])
    # As with `psum`, the sum of flags is a count.
    sums = [
        total if leaf.dtype == bool else total.astype(leaf.dtype)
        for total, leaf in zip(sums, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, sums)


def all_gather(tree: Tree, axis: str, other_axis: str) -> Tree:
    """Return `jax.lax.all_gather(tree, axis)`: every device's value, on a new first axis."""
    is_own = jnp.arange(jax.lax.axis_size(axis)) == jax.lax.axis_index(axis)

    def in_own_row(leaf: Shaped[Array, "..."]) -> Shaped[Array, "device ..."]:
        return jnp.where(is_own.reshape(-1, *[1] * jnp.ndim(leaf)), leaf, jnp.zeros_like(leaf))

    padded = jax.tree.map(in_own_row, tree)
    sums = all_reduce(padded, axis, other_axis)
    return jax.tree.map(lambda total, leaf: total.astype(leaf.dtype), sums, padded)


def _summed_as(leaf: Array) -> Any:
    """Return which of the kernel's two dtypes holds this array's values."""
    if jnp.iscomplexobj(leaf):
        raise TypeError("Shards cannot exchange complex numbers. Pass their two parts instead.")
    return jnp.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.int32


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _all_reduce(axis: str, other_axis: str, arrays: list[Array]) -> list[Array]:
    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
    run = jax.ffi.ffi_call(library.ALL_REDUCE_TARGET, shapes, vmap_method="broadcast_all")
    group = jax.lax.axis_index(other_axis)
    device = jax.lax.axis_index(axis)
    return list(run(group, device, *arrays, devices=np.int64(jax.lax.axis_size(axis))))


def _forward(axis: str, other_axis: str, arrays: list[Array]) -> tuple[list[Array], None]:
    return _all_reduce(axis, other_axis, arrays), None


def _backward(axis: str, other_axis: str, _: None, cotangents: list[Array]) -> tuple:
    of_floats = [None if d.dtype == jax.dtypes.float0 else d for d in cotangents]
    return (all_reduce(of_floats, axis, other_axis),)


_all_reduce.defvjp(_forward, _backward)
