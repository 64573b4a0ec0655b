"""The state of a wrapper around a learner."""

from typing import Any

import jax


@jax.tree_util.register_pytree_with_keys_class
class WrappedState:
    """A learner's state, with more fields that a wrapper adds beside the learner's.

    Checkpoints name each array by its path in the pytree. This class adds no level to those paths,
    so `learner/model/...` has the same name with or without a wrapper, and `init_from` works in
    both directions. Like a NamedTuple, it has each field as an attribute, and `_replace`.

    Attributes:
        inner: The wrapped learner's state.
        added: The wrapper's fields, by name.
    """

    def __init__(self, inner: Any, **added: Any) -> None:
        self.inner = inner
        self.added = added

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Copying and pickling look for such names before `__init__`.
            raise AttributeError(name)
        if name in self.added:
            return self.added[name]
        return getattr(self.inner, name)

    def _replace(self, **changes: Any) -> "WrappedState":
        added = {name: changes.pop(name, value) for name, value in self.added.items()}
        inner = self.inner._replace(**changes) if changes else self.inner
        return WrappedState(inner, **added)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[Any, tuple[str, ...]]]:
        # Treating everything below the inner state as a leaf flattens just its top level.
        fields, structure = jax.tree.flatten_with_path(
            self.inner, is_leaf=lambda node: node is not self.inner
        )
        children = [(key, value) for (key,), value in fields]
        children += [(jax.tree_util.GetAttrKey(name), value) for name, value in self.added.items()]
        return children, (structure, tuple(self.added))

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, tuple[str, ...]], children: Any) -> "WrappedState":
        structure, added_names = static
        inner = jax.tree.unflatten(structure, children[: structure.num_leaves])
        added = dict(zip(added_names, children[structure.num_leaves :], strict=True))
        return cls(inner, **added)
