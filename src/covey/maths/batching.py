"""Helpers for pytrees whose leaves share leading batch axes, such as [time, env]."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from covey.maths.platform import on_cpu

Tree = TypeVar("Tree")


def select(mask: Bool[Array, "*batch"], chosen: Tree, other: Tree) -> Tree:
    """Apply `jnp.where(mask, chosen, other)` to pytrees whose leaves begin with the mask's axes."""

    def select_leaf(if_true: Array, if_false: Array) -> Array:
        item_axes = (1,) * (jnp.ndim(if_true) - mask.ndim)
        return jnp.where(mask.reshape(mask.shape + item_axes), if_true, if_false)

    return jax.tree.map(select_leaf, chosen, other)


def take(tree: Tree, index: Any) -> Tree:
    """Return `leaf[index]` for every leaf. An index of None (`jnp.newaxis`) adds a first axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def one_step(model: Any, memory: Any, inputs: Any) -> tuple[Any, Any]:
    """Run a sequence model on inputs that have no time axis, as a sequence of length 1."""
    memory, outputs = model(memory, take(inputs, jnp.newaxis))
    return memory, take(outputs, 0)


def total(tree: Tree) -> Tree:
    """Sum every leaf over its first axis."""
    return jax.tree.map(lambda leaf: leaf.sum(0), tree)


def as_arrays(tree: Tree) -> Tree:
    """Turn every leaf into an array with a fixed dtype.

    JAX gives a Python scalar a "weak" dtype, which the first arithmetic replaces. A function that
    was passed first the weak dtype and then the fixed one would be compiled twice.
    """

    def with_fixed_dtype(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if jax.typeof(array).weak_type else array

    return jax.tree.map(with_fixed_dtype, tree)


def if_any(flags: Bool[Array, "..."], compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """Return `compute()` if any flag is true, and `otherwise` if none is.

    Under `vmap`, a plain `lax.cond` always runs both branches. This function stays a real branch,
    because it looks at the flags of the whole vmapped batch. In exchange, the result of `compute()`
    must also be acceptable to the members of the batch whose flags are all false.

    On a GPU a branch means waiting for the host, so there `compute` always runs.
    """
    needed = _any_in_batch(flags)
    if on_cpu():
        return jax.lax.cond(needed, compute, lambda: otherwise)
    return select(needed, compute(), otherwise)


@jax.custom_batching.custom_vmap
def _any_in_batch(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """Return whether any flag is true, reducing over the axes that `vmap` hides as well."""
    return jnp.any(flags)


@_any_in_batch.def_vmap
def _any_in_batch_under_vmap(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _any_in_batch(flags), False  # False tells JAX that the result has no batch axis.
