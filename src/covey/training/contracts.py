"""Checking what an algorithm's methods return. The checks run during tracing, at no later cost."""

import re
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from covey.core.errors import InputError
from covey.learning.base import Learner
from covey.maths.arrays import by_name, is_flat
from covey.maths.averages import Mean, Metrics, single
from covey.maths.batching import as_arrays
from covey.policies.policy import AbstractPolicy, Action, Noise

_RESERVED_METRICS = re.compile("step|seed|seconds|failed|action_frequencies|(train|eval|sign)/.*")


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise InputError(f"The algorithm breaks covey's protocol: {problem}")


def checked_state(learner: Learner, state: Any) -> Any:
    """Validate the state that a learner's `init` returned, and return it with arrays for leaves."""
    for name, leaf in by_name(state).items():
        _require(
            is_flat(leaf) or eqx.is_array_like(leaf),
            f"its state's {name} is a {type(leaf).__name__}, not an array. Make it a static "
            "field, or use covey.extend.MLP in place of Equinox's MLP.",
        )
    # A field that is None has no leaves, but `weights` may still name it.
    leaf_names = by_name(jax.tree.map(lambda _: 0, state, is_leaf=lambda node: node is None))
    for path in learner.weights:
        _require(
            any(f"{name}/".startswith(f"{path}/") for name in leaf_names),
            f"`weights` must be a tuple of paths in the state, and there is no '{path}'.",
        )
    state = as_arrays(state)
    policy = learner.policy(state)
    _require(isinstance(policy, AbstractPolicy), "`policy` must return a covey.extend.Policy.")
    return state


def checked_step(result: Any, noise: Noise) -> tuple[Any, Action, Any]:
    """Validate and return the result of a learner's `act`."""
    _require(
        isinstance(result, tuple) and len(result) == 3 and jnp.shape(result[1]) == noise.shape,
        f"`act` must return a carry, actions of shape {noise.shape}, and extras or None.",
    )
    return result


def checked_update(result: Any, before: Any) -> tuple[Any, Metrics]:
    """Validate and return the result of a learner's `update`, whose state was `before`."""
    _require(
        type(result) is tuple and len(result) == 2 and isinstance(result[1], dict),
        "`update` must return the next state, and a dictionary of metrics.",
    )
    state, metrics = as_arrays(result)
    old_types = _array_types(before)
    new_types = _array_types(state)
    for name in old_types | new_types:
        old = old_types.get(name, "absent")
        new = new_types.get(name, "absent")
        _require(
            repr(old) == repr(new),
            f"`update` changes its state's {name} from {old} to {new}. Every array must keep its "
            "type and shape.",
        )
    for name in metrics:
        _require(
            not _RESERVED_METRICS.fullmatch(name),
            f"rename the metric '{name}', because covey's log uses that name.",
        )
    return state, {
        name: value if isinstance(value, Mean) else single(value) for name, value in metrics.items()
    }


def _array_types(state: Any) -> dict[str, Any]:
    """Return the dtype and shape of each array, as text such as "float32[4, 2]"."""
    return by_name(jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", state))
