"""Pytrees as flat dictionaries of named arrays, which is how every file stores them."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from covey.core.batching import Tree

Arrays = dict[str, np.ndarray]


class MismatchError(ValueError):
    """Stored arrays do not fit the tree that they should fill."""


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves, under names like `body/dense/layers/0/weight`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def fill(like: Tree, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Tree:
    """A tree with the structure, shapes and dtypes of `like`, and the values of `arrays`."""
    wanted = {prefix + name: leaf for name, leaf in by_name(like).items()}
    if unused := [name for name in arrays if name.startswith(prefix) and name not in wanted]:
        raise MismatchError(f"'{unused[0]}' is stored but not expected")
    leaves = []
    for name, leaf in wanted.items():
        found = arrays.get(name) if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        if found is None:
            raise MismatchError(f"'{name}' is missing")
        if (found.shape, found.dtype) != (leaf.shape, leaf.dtype):
            raise MismatchError(
                f"'{name}' should be {leaf.dtype}{list(leaf.shape)} "
                f"but is {found.dtype}{list(found.shape)}"
            )
        leaves.append(found)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
