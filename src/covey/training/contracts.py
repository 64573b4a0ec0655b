"""What an algorithm's methods must return. Each breach is an `InputError`, found while tracing."""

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

_NOT_A_LEARNERS = re.compile("step|seed|seconds|failed|action_frequencies|(train|eval|sign)/.*")


def _require(holds: Any, breach: str) -> None:
    if not holds:
        raise InputError(f"The algorithm breaks covey's protocol: {breach}")


def checked_state(learner: Learner, state: Any) -> Any:
    for name, leaf in by_name(state).items():
        _require(
            is_flat(leaf) or eqx.is_array_like(leaf),
            f"its state's {name} is a {type(leaf).__name__}, not an array. Make that a static "
            "field, or use covey.extend.MLP in place of Equinox's.",
        )
    places = by_name(jax.tree.map(lambda _: 0, state, is_leaf=lambda node: node is None))
    for place in learner.weights:
        _require(
            any(f"{name}/".startswith(f"{place}/") for name in places),
            f"`weights` must be a tuple of places in the state, and there is no '{place}'.",
        )
    policy = learner.policy(state := as_arrays(state))
    _require(isinstance(policy, AbstractPolicy), "`policy` must return a covey.extend.Policy.")
    return state


def checked_step(result: Any, noise: Noise) -> tuple[Any, Action, Any]:
    _require(
        isinstance(result, tuple) and len(result) == 3 and jnp.shape(result[1]) == noise.shape,
        f"`act` must return a carry, actions of shape {noise.shape}, and extras or None.",
    )
    return result


def checked_update(result: Any, before: Any) -> tuple[Any, Metrics]:
    _require(
        type(result) is tuple and len(result) == 2 and isinstance(result[1], dict),
        "`update` must return the next state, and a dictionary of metrics.",
    )
    state, metrics = as_arrays(result)
    old, new = (
        by_name(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", s)) for s in (before, state)
    )
    for name in old | new:
        was, now = old.get(name, "absent"), new.get(name, "absent")
        _require(
            repr(was) == repr(now), f"`update` changes its state's {name} from {was} to {now}."
        )
    for name in metrics:
        _require(not _NOT_A_LEARNERS.fullmatch(name), f"rename the metric '{name}': it is covey's.")
    return state, {name: x if isinstance(x, Mean) else single(x) for name, x in metrics.items()}
