"""Other libraries' action spaces, which are known by their attributes, and covey's arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from covey.core.errors import InputError
from covey.core.spec import Actions, Continuous, Discrete, MultiDiscrete

MOST_CHOICES = 1000
"""A Box of integers with a wider range than this is hardly meant as a list of choices."""
_MIXED = (
    "Either all must be Box actions, or all Discrete or MultiDiscrete. A wrapper in env.wrappers "
    "can turn one kind into the other."
)


class ActionSpace(NamedTuple):
    """One agent's actions: the `sizes` of its choices, or else the bounds of its real numbers."""

    sizes: Sequence[int]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    single: bool = False


def action_space_of(space: Any) -> ActionSpace:
    """Those of a Tuple or a Dict lie one after another."""
    if (inner := _inner(space)) is not None:
        sizes, low, high, _ = (
            zip(*map(action_space_of, inner.values()), strict=True) if inner else [()] * 4
        )
        if len(set(map(bool, sizes))) != 1:
            raise InputError(
                f"env: the action space {space!r:.200} mixes choices and real numbers, or is "
                f"empty. {_MIXED}"
            )
        return ActionSpace([*chain(*sizes)], [*chain(*low)], [*chain(*high)])
    if hasattr(space, "n"):  # Discrete, or else MultiBinary.
        return (
            ActionSpace([2] * math.prod(space.shape))
            if space.shape
            else ActionSpace([int(space.n)], single=True)
        )
    if (counts := getattr(space, "nvec", getattr(space, "num_categories", None))) is not None:
        return ActionSpace(np.ravel(counts).tolist())
    if hasattr(space, "low"):
        low, high = (
            np.broadcast_to(x, space.shape).ravel().tolist() for x in (space.low, space.high)
        )
        if np.dtype(space.dtype).kind == "f":
            return ActionSpace([], low, high)
        if max(ranges := [b - a + 1 for a, b in zip(low, high, strict=True)]) <= MOST_CHOICES:
            return ActionSpace(list(map(int, ranges)))
    raise InputError(
        f"env: the action space {space!r:.200} is not supported. Actions may be Discrete, "
        f"MultiDiscrete, MultiBinary, a Box of floats or of up to {MOST_CHOICES} integers, or a "
        "Tuple or Dict of those. Offer one of these with a wrapper in env.wrappers."
    )


def assemble(space: Any, numbers: Iterator[Any], arrays: Any = np) -> Any:
    """An action of `space`, from as many of `numbers` as it takes. `arrays` is NumPy or JAX's."""
    if (inner := _inner(space)) is not None:
        parts = {key: assemble(part, numbers, arrays) for key, part in inner.items()}
        return parts if isinstance(space.spaces, Mapping) else tuple(parts.values())
    if hasattr(space, "n") and not space.shape:
        return next(numbers) + int(getattr(space, "start", 0))
    own = arrays.array([next(numbers) for _ in range(math.prod(space.shape))]).reshape(space.shape)
    if own.dtype.kind == "f":
        return own.clip(space.low, space.high).astype(space.dtype)
    return (own + getattr(space, "start", getattr(space, "low", 0))).astype(space.dtype)


def joint_actions(agents: Sequence[ActionSpace]) -> Actions:
    """Actions that include every agent's."""
    if not any(moves.sizes for moves in agents):
        size = max(len(moves.low) for moves in agents)
        low, high = zip(*((moves.low, moves.high) for moves in agents), strict=True)
        return Continuous(size, _bound(low, size), _bound(high, size))
    if not all(moves.sizes for moves in agents):
        raise InputError(f"env: some agents have Box actions and others choices. {_MIXED}")
    heads = range(max(len(moves.sizes) for moves in agents))
    sizes = tuple(max(x.sizes[k] for x in agents if k < len(x.sizes)) for k in heads)
    return Discrete(sizes[0]) if all(moves.single for moves in agents) else MultiDiscrete(sizes)


def _bound(rows: Sequence[Sequence[float]], size: int) -> Any:
    """As briefly as it can be said: one number, one for each action, or a row for each agent."""
    table = [tuple(np.resize(row, size).astype(float).tolist()) for row in rows]
    if len(set(table)) > 1:
        return tuple(table)
    return table[0] if len(set(table[0])) > 1 else table[0][0]


def _inner(space: Any) -> Mapping[Any, Any] | None:
    """The spaces in a Tuple or a Dict."""
    spaces = getattr(space, "spaces", None)
    if spaces is None or type(space).__name__ == "OneOf":
        return None
    return spaces if isinstance(spaces, Mapping) else dict(enumerate(spaces))
