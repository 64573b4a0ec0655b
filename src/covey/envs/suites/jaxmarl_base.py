"""What the JaxMARL adapters share: a quiet import, and the passage from dictionaries to arrays."""

import importlib
import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

# JaxMARL points both streams back at `sys.__stdout__` and `sys.__stderr__` part-way through its
# import, and then prints. So the original is hidden too, and leaving the block restores both.
_original_stdout = sys.__stdout__
with redirect_stdout(io.StringIO()) as _discard, redirect_stderr(sys.stderr):
    sys.__stdout__ = _discard  # type: ignore[misc, assignment]
    try:
        jaxmarl = importlib.import_module("jaxmarl")
    finally:
        sys.__stdout__ = _original_stdout  # type: ignore[misc]


def advance(
    env: Any, key: PRNGKeyArray, state: Any, actions: Iterable[Array]
) -> tuple[dict[str, Array], Any, Float[Array, " agent"], Bool[Array, ""], dict[str, Any]]:
    """One step with no automatic reset: observations, state, rewards, whether it is over, info."""
    moves = dict(zip(env.agents, actions, strict=True))
    observations, state, rewards, done, info = env.step_env(key, state, moves)
    return observations, state, stack(rewards, env.agents), done["__all__"], info


def stack(values: Mapping[str, Array], agents: Sequence[str]) -> Shaped[Array, "agent ..."]:
    """Put the agents' arrays on a first axis, padding shorter vectors with zeros."""
    rows = [jnp.asarray(values[agent]) for agent in agents]
    if rows[0].ndim == 1:
        size = max(len(row) for row in rows)
        rows = [jnp.pad(row, (0, size - len(row))) for row in rows]
    return jnp.stack(rows)
