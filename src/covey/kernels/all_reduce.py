"""A sum over the CPU devices of one process, with less waiting than `jax.lax.psum` has."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.kernels import library
from covey.maths.batching import Tree


def all_reduce(tree: Tree, axis: str, other_axis: str) -> Tree:
    """Return `jax.lax.psum(tree, axis)`, in a `shard_map` whose mesh has these two axes."""
    leaves, structure = jax.tree.flatten(tree)
    is_float32 = all(jnp.result_type(leaf) == jnp.float32 for leaf in leaves)
    if not (leaves and is_float32 and library.is_fused() and jax.process_count() == 1):
        return jax.lax.psum(tree, axis)
    return jax.tree.unflatten(structure, _all_reduce(axis, other_axis, leaves))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _all_reduce(axis: str, other_axis: str, arrays: list[Array]) -> list[Array]:
    shapes = [jax.ShapeDtypeStruct(jnp.shape(array), jnp.float32) for array in arrays]
    run = jax.ffi.ffi_call(library.ALL_REDUCE_TARGET, shapes, vmap_method="broadcast_all")
    group = jax.lax.axis_index(other_axis)
    device = jax.lax.axis_index(axis)
    return list(run(group, device, *arrays, devices=np.int64(jax.lax.axis_size(axis))))


@_all_reduce.defjvp
def _all_reduce_jvp(axis: str, other_axis: str, primals: tuple, tangents: tuple) -> tuple:
    return _all_reduce(axis, other_axis, *primals), jax.lax.psum(*tangents, axis)
