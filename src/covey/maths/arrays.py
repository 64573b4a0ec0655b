"""Conversions between pytrees and flat dictionaries of named arrays, which files store."""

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
    """An error for stored arrays that do not fit the pytree that they should fill."""


class Flat(eqx.Module):
    """The leaves of a pytree, concatenated into one vector so that one operation updates them all.

    Files store the leaves separately, each under its name.

    Attributes:
        vector: The concatenated leaves, with shape [*batch, size].
        shapes: The name and the shape of each leaf, in the order of the vector.
    """

    vector: Any
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)

    @staticmethod
    def of(vector: Float[Array, "*batch size"], template: Any) -> "Flat":
        """Label a vector with the names and shapes of the leaves of `template`."""
        shapes = tuple((name, np.shape(leaf)) for name, leaf in by_name(template).items())
        return Flat(vector, shapes)

    def parts(self) -> Arrays:
        """Split the vector into its leaves, and return them by name."""
        vector = np.asarray(self.vector)
        batch = vector.shape[:-1]
        leaves = {}
        start = 0
        for name, shape in self.shapes:
            end = start + math.prod(shape)
            leaves[name] = vector[..., start:end].reshape(batch + shape)
            start = end
        return leaves


def is_flat(node: Any) -> bool:
    return isinstance(node, Flat)


def by_name(tree: Any) -> dict[str, Any]:
    """Return the leaves under names such as `body/dense/layers/0/weight`. A `Flat` is one leaf."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree, is_flat)
    }


def with_leaves(tree: Tree, leaves: Mapping[str, Any]) -> Tree:
    """Return `tree` with `leaves` in place of its leaves of the same names."""
    merged = {**by_name(tree), **leaves}
    return jax.tree.unflatten(jax.tree.structure(tree, is_flat), merged.values())


def fill(template: Tree, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Tree:
    """Return a pytree with the structure of `template` and the values of `arrays`.

    Only the arrays whose names begin with `prefix` are read. A leaf with no elements need not be
    stored.

    Raises:
        MismatchError: An array is missing, is left over, or has the wrong shape or dtype.
    """
    unread = {name: array for name, array in arrays.items() if name.startswith(prefix)}

    def read_array(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if name not in unread:
            if math.prod(shape) == 0:
                return np.zeros(shape, dtype)
            raise MismatchError(f"'{name}' is missing")
        array = unread.pop(name)
        if array.shape != shape or array.dtype != dtype:
            raise MismatchError(
                f"'{name}' should be {dtype}{list(shape)} but is {array.dtype}{list(array.shape)}"
            )
        return array

    def read_leaf(name: str, leaf: Any) -> Any:
        if not is_flat(leaf):
            return read_array(name, leaf.shape, leaf.dtype)
        batch = leaf.vector.shape[:-1]
        pieces = []
        for part_name, shape in leaf.shapes:
            part = read_array(f"{name}/{part_name}", batch + shape, leaf.vector.dtype)
            pieces.append(part.reshape(*batch, -1))
        return Flat(np.concatenate(pieces, axis=-1), leaf.shapes)

    leaves = {name: read_leaf(prefix + name, leaf) for name, leaf in by_name(template).items()}
    if unread:
        raise MismatchError(f"'{next(iter(unread))}' is stored but not expected")
    return with_leaves(template, leaves)
