"""Converting between other libraries' action spaces and covey's arrays of actions.

A space is recognised by its attributes, so the same code serves Gymnasium, gymnax and JaxMARL.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from covey.core.errors import InputError
from covey.core.spec import Actions, Continuous, Discrete, MultiDiscrete

MAX_CHOICES = 1000
"""A Box of integers with a wider range than this is unlikely to be meant as a set of choices."""
_SAME_KIND_HINT = (
    "Either all must be Box actions, or all Discrete or MultiDiscrete. A wrapper in env.wrappers "
    "can turn one kind into the other."
)


class ActionSpace(NamedTuple):
    """One agent's action space, flattened. It has either choices or real numbers, but never both.

    Attributes:
        sizes: The number of choices in each discrete head. It is empty for continuous actions.
        low: The lower bound of each real number.
        high: The upper bound of each real number.
        single: True for a plain Discrete space, whose action is a scalar.
    """

    sizes: Sequence[int]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    single: bool = False


def action_space_of(space: Any) -> ActionSpace:
    """Flatten a library's action space. The members of a Tuple or a Dict are concatenated."""
    subspaces = _subspaces(space)
    if subspaces is not None:
        members = [action_space_of(subspace) for subspace in subspaces.values()]
        is_discrete = {bool(member.sizes) for member in members}
        if len(is_discrete) != 1:
            raise InputError(
                f"env: the action space {space!r:.200} mixes choices and real numbers, or is "
                f"empty. {_SAME_KIND_HINT}"
            )
        return ActionSpace(
            sizes=[size for member in members for size in member.sizes],
            low=[bound for member in members for bound in member.low],
            high=[bound for member in members for bound in member.high],
        )
    if hasattr(space, "n"):
        if space.shape:  # This is a MultiBinary.
            return ActionSpace([2] * math.prod(space.shape))
        return ActionSpace([int(space.n)], single=True)
    # Gymnasium's MultiDiscrete has `nvec`, and JaxMARL's has `num_categories`.
    counts = getattr(space, "nvec", getattr(space, "num_categories", None))
    if counts is not None:
        return ActionSpace(np.ravel(counts).tolist())
    if hasattr(space, "low"):  # This is a Box.
        low = np.broadcast_to(space.low, space.shape).ravel().tolist()
        high = np.broadcast_to(space.high, space.shape).ravel().tolist()
        if np.dtype(space.dtype).kind == "f":
            return ActionSpace([], low, high)
        sizes = [last - first + 1 for first, last in zip(low, high, strict=True)]
        if max(sizes) <= MAX_CHOICES:
            return ActionSpace([int(size) for size in sizes])
    raise InputError(
        f"env: the action space {space!r:.200} is not supported. Actions may be Discrete, "
        f"MultiDiscrete, MultiBinary, a Box of floats or of up to {MAX_CHOICES} integers, or a "
        "Tuple or Dict of those. Convert it to one of these with a wrapper in env.wrappers."
    )


def assemble_action(space: Any, numbers: Iterator[Any], array_module: Any = np) -> Any:
    """Build an action of a library's `space`, taking as many of `numbers` as it needs.

    Args:
        array_module: Either `numpy` or `jax.numpy`.
    """
    subspaces = _subspaces(space)
    if subspaces is not None:
        parts = {
            key: assemble_action(part, numbers, array_module) for key, part in subspaces.items()
        }
        return parts if isinstance(space.spaces, Mapping) else tuple(parts.values())
    if hasattr(space, "n") and not space.shape:
        return next(numbers) + int(getattr(space, "start", 0))
    values = [next(numbers) for _ in range(math.prod(space.shape))]
    action = array_module.array(values).reshape(space.shape)
    if action.dtype.kind == "f":
        return action.clip(space.low, space.high).astype(space.dtype)
    first_choice = getattr(space, "start", getattr(space, "low", 0))  # covey counts from 0.
    return (action + first_choice).astype(space.dtype)


def joint_actions(spaces: Sequence[ActionSpace]) -> Actions:
    """Return the smallest action spec that covers the action space of every agent."""
    if not any(space.sizes for space in spaces):
        size = max(len(space.low) for space in spaces)
        low = _shortest_bound([space.low for space in spaces], size)
        high = _shortest_bound([space.high for space in spaces], size)
        return Continuous(size, low, high)
    if not all(space.sizes for space in spaces):
        raise InputError(
            f"env: some agents have Box actions and others have choices. {_SAME_KIND_HINT}"
        )
    sizes_by_head = zip_longest(*(space.sizes for space in spaces), fillvalue=0)
    sizes = tuple(max(head_sizes) for head_sizes in sizes_by_head)
    return Discrete(sizes[0]) if all(space.single for space in spaces) else MultiDiscrete(sizes)


def _shortest_bound(bounds_by_agent: Sequence[Sequence[float]], size: int) -> Any:
    """Return a bound in its shortest form: one number, one per dimension, or a row per agent."""
    rows = [tuple(np.resize(bounds, size).astype(float).tolist()) for bounds in bounds_by_agent]
    if len(set(rows)) > 1:
        return tuple(rows)
    common_row = rows[0]
    return common_row if len(set(common_row)) > 1 else common_row[0]


def _subspaces(space: Any) -> Mapping[Any, Any] | None:
    """Return the members of a Tuple or a Dict space by key, or None for any other space."""
    spaces = getattr(space, "spaces", None)
    if spaces is None or type(space).__name__ == "OneOf":
        return None
    return spaces if isinstance(spaces, Mapping) else dict(enumerate(spaces))
