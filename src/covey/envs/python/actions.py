"""One agent's actions in Gymnasium's spaces, and its masks of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Shaped

from covey.envs.action_spaces import action_space_of, assemble
from covey.envs.python.spaces import checked


class ActionCodec:
    def __init__(self, space: Any) -> None:
        self.space, self.moves = space, action_space_of(space)
        self._start = int(space.start) if self.moves.single else None

    def action(self, chosen: Shaped[np.ndarray, "..."]) -> Any:
        if self._start is not None:
            return chosen.item(0) + self._start
        return assemble(self.space, iter(chosen.ravel().tolist()))

    def fits(self, mask: Any) -> bool:
        """It has a 0 or a 1 for each choice, as a list of the legal ones or of names does not."""
        row = self._joined(mask)
        numbers = len(row) == sum(self.moves.sizes) and row.dtype.kind in "biuf"
        return numbers and (row.dtype == bool or bool(((row == 0) | (row == 1)).all()))

    def write_legal(self, mask: Any, out: Bool[np.ndarray, "k choice"], agent: Any) -> None:
        """Set what `mask` allows. As in Gymnasium, one that allows nothing means the first."""
        sizes, start = self.moves.sizes, 0
        if mask is not None:
            mask = checked(self._joined(mask), (sum(sizes),), f"the action mask of {agent}")
        for head, size in enumerate(sizes):
            if mask is None:
                out[head, :size] = True
            elif (allowed := mask[start : start + size]).any():
                out[head, :size] = allowed
            start += size

    def _joined(self, mask: Any) -> np.ndarray:
        return mask.ravel() if isinstance(mask, np.ndarray) else _join(mask, self.space)


def _join(mask: Any, space: Any) -> np.ndarray:
    """A mask as one row. It may be nested as its space is."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        return np.concatenate([_join(mask.get(key), part) for key, part in space.items()])
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        parts = space if isinstance(space, spaces.Tuple) else [None] * len(mask)
        return np.concatenate([_join(*pair) for pair in zip(mask, parts, strict=False)])
    if mask is None and space is not None:
        return np.ones(sum(action_space_of(space).sizes), bool)
    return np.ravel(mask)
