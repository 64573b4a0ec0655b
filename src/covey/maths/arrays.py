"""Pytrees as flat dictionaries of named arrays, which is how every file stores them."""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from covey.maths.batching import Tree

Arrays = dict[str, np.ndarray]


class MismatchError(ValueError):
    """Stored arrays do not fit the tree that they should fill."""


class Flat(eqx.Module):
    """A tree's leaves joined in one vector, for speed. They are stored apart, each by its name."""

    vector: Any  # [*batch, size]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)

    @staticmethod
    def of(vector: Float[Array, "*batch size"], like: Any) -> "Flat":
        return Flat(vector, tuple((name, np.shape(x)) for name, x in by_name(like).items()))

    def parts(self) -> Arrays:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = zip(self.shapes, np.split(np.asarray(self.vector), ends, axis=-1), strict=False)
        return {name: x.reshape(x.shape[:-1] + shape) for (name, shape), x in parts}


def is_flat(node: Any) -> bool:
    return isinstance(node, Flat)


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves, under names like `body/dense/layers/0/weight`. A `Flat` counts as one."""
    leaves = jax.tree.leaves_with_path(tree, is_flat)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def with_leaves(tree: Tree, leaves: Mapping[str, Any]) -> Tree:
    """`tree`, with these in place of the leaves of the same names."""
    merged = {**by_name(tree), **leaves}
    return jax.tree.unflatten(jax.tree.structure(tree, is_flat), merged.values())


def fill(like: Tree, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Tree:
    """A tree with the structure, shapes and dtypes of `like`, and the values of `arrays`."""
    unused = {name: array for name, array in arrays.items() if name.startswith(prefix)}

    def read(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if (
            found := unused.pop(name, None if math.prod(shape) else np.zeros(shape, dtype))
        ) is None:
            raise MismatchError(f"'{name}' is missing")
        if (found.shape, found.dtype) != (shape, dtype):
            raise MismatchError(
                f"'{name}' should be {dtype}{list(shape)} but is {found.dtype}{list(found.shape)}"
            )
        return found

    def read_leaf(name: str, leaf: Any) -> Any:
        if not is_flat(leaf):
            return read(name, leaf.shape, leaf.dtype)
        batch, dtype = leaf.vector.shape[:-1], leaf.vector.dtype
        parts = (read(f"{name}/{part}", batch + shape, dtype) for part, shape in leaf.shapes)
        return Flat(np.concatenate([x.reshape(*batch, -1) for x in parts], -1), leaf.shapes)

    leaves = {name: read_leaf(prefix + name, leaf) for name, leaf in by_name(like).items()}
    for name in unused:
        raise MismatchError(f"'{name}' is stored but not expected")
    return with_leaves(like, leaves)
