"""Helpers for code that runs on many copies at once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from covey.maths.target import on_cpu

Tree = TypeVar("Tree")


def select(mask: Bool[Array, "*batch"], chosen: Tree, other: Tree) -> Tree:
    """`jnp.where` over two trees whose leaves begin with the mask's axes."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (jnp.ndim(a) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


def take(tree: Tree, index: Any) -> Tree:
    """Index every leaf of a tree alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def one_step(model: Any, memory: Any, inputs: Any) -> tuple[Any, Any]:
    """Run a model of sequences on inputs that have no time axis."""
    memory, outputs = model(memory, take(inputs, None))
    return memory, take(outputs, 0)


def total(tree: Tree) -> Tree:
    """Sum every leaf over its first axis."""
    return jax.tree.map(lambda leaf: leaf.sum(0), tree)


def as_arrays(tree: Tree) -> Tree:
    """Turn Python scalars into arrays whose dtype cannot drift, which would compile twice."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, arrays)


@jax.custom_batching.custom_vmap
def _any_copy(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    return jnp.any(flags)


@_any_copy.def_vmap
def _any_copy_batched(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _any_copy(flags), False


def if_any(flags: Bool[Array, "..."], compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if a flag is set here or in any other vmapped copy, else `otherwise`.

    Under `vmap`, a plain `lax.cond` always pays for both branches; this one stays a real branch.
    In exchange, `compute()` must also be acceptable to the copies that did not ask for it.
    On a GPU a branch is a wait for the host, so there it is always computed.
    """
    if not on_cpu():
        return select(_any_copy(flags), compute(), otherwise)
    return jax.lax.cond(_any_copy(flags), compute, lambda: otherwise)
