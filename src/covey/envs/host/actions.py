"""From covey's fixed arrays of actions to each agent's own, in Gymnasium's spaces."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Shaped

from covey.core.errors import InputError
from covey.core.spec import Actions
from covey.envs.host.spaces import checked, leaves
from covey.envs.parts import Moves, chained, joint_actions

MOST_CHOICES = 1000
"""A Box of integers with a wider range than this is hardly meant as a list of choices."""


class Mover:
    """One agent's actions. Those of a Tuple or a Dict lie one after another."""

    def __init__(self, space: Any) -> None:
        self.space, moves = space, chained([_moves(part) for _, part in leaves(space)], space)
        self.moves = moves._replace(single=isinstance(space, spaces.Discrete))
        self._start = int(space.start) if self.moves.single else None

    def action(self, chosen: Shaped[np.ndarray, "..."]) -> Any:
        if self._start is not None:
            return chosen.item(0) + self._start
        return _assemble(self.space, iter(chosen.ravel().tolist()))

    def fits(self, mask: Any) -> bool:
        return len(self._joined(mask)) == sum(self.moves.sizes)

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


def actions_of(movers: Sequence[Mover]) -> Actions:
    return joint_actions([mover.moves for mover in movers])


def _moves(space: Any) -> Moves:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return Moves(np.ravel(sizes).tolist())
    if isinstance(space, spaces.MultiBinary):
        return Moves([2] * math.prod(space.shape))
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
        if np.dtype(space.dtype).kind == "f":
            return Moves([], low, high)
        if max(sizes := [b - a + 1 for a, b in zip(low, high, strict=True)]) <= MOST_CHOICES:
            return Moves(sizes)
    raise InputError(
        f"env: the action space {space!r:.200} is not supported. Actions may be Discrete, "
        f"MultiDiscrete, MultiBinary, a Box of floats or of up to {MOST_CHOICES} integers, or a "
        "Tuple or Dict of those. Offer one of these with a wrapper in env.wrappers."
    )


def _assemble(space: Any, numbers: Iterator[Any]) -> Any:
    """An action of `space`, from as many of `numbers` as it takes."""
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, numbers) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, numbers) for part in space)
    if isinstance(space, spaces.Discrete):
        return next(numbers) + int(space.start)
    own = np.reshape([next(numbers) for _ in range(math.prod(space.shape))], space.shape)
    if own.dtype.kind == "f":
        return own.clip(space.low, space.high).astype(space.dtype)
    return (own + getattr(space, "start", getattr(space, "low", 0))).astype(space.dtype)


def _join(mask: Any, space: Any) -> np.ndarray:
    """A mask as one row. It may be nested as its space is."""
    if isinstance(mask, Mapping) and isinstance(space, spaces.Dict):
        return np.concatenate([_join(mask.get(key), part) for key, part in space.items()])
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        parts = space if isinstance(space, spaces.Tuple) else [None] * len(mask)
        return np.concatenate([_join(*pair) for pair in zip(mask, parts, strict=False)])
    if mask is None and space is not None:
        return np.ones(sum(Mover(space).moves.sizes), bool)
    return np.ravel(mask)
