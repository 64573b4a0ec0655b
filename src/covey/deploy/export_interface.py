"""What an exported policy takes and gives: plain arrays, with its memory as one row of numbers."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.errors import InputError
from covey.core.rollout import blank_timestep
from covey.core.step import Observation
from covey.policies.policy import AbstractPolicy, Action, PolicyMemory

NamedInputs = dict[str, Any]
"""Arrays by the names under which the file takes them. The observation may be a dictionary."""


def example_inputs(policy: AbstractPolicy, *, alive: bool) -> NamedInputs:
    """Return one row of each array that the policy reads, apart from its random numbers."""
    blank = blank_timestep(policy.spec)
    inputs: NamedInputs = {
        "observation": blank.observation,
        "memory": pack(policy.initial_memory()),
    }
    if blank.legal is not None:
        inputs["legal"] = blank.legal
    if policy.spec.freezes_memory:
        inputs["waiting"] = blank.waiting
    if policy.reads_reward:
        inputs["reward"] = blank.previous_reward
    if alive:
        inputs["alive"] = blank.alive
    return inputs


def act_in_batch(
    policy: AbstractPolicy, **inputs: Any
) -> tuple[Action, Float[Array, "batch memory"]]:
    if "key" in inputs:
        inputs["key"] = jax.random.split(inputs["key"], inputs["memory"].shape[0])
    return jax.vmap(partial(act_on_row, policy))(**inputs)


def act_on_row(
    policy: AbstractPolicy, observation: Observation, memory: Float[Array, " memory"], **more: Array
) -> tuple[Action, Float[Array, " memory"]]:
    before = _unpack(memory, policy.initial_memory())
    if "reward" in more:
        more["reward"] = jnp.where(before.first, 0, more["reward"])
    actions, after = policy.act(observation, before, **more)
    return actions, pack(after)


def pack(memory: PolicyMemory) -> Float[Array, " memory"]:
    """Make one row of numbers. Its first is 0 as an episode begins, so zeros begin one."""
    leaves = jax.tree.leaves((~memory.first, memory.network, memory.previous_action))
    for leaf in map(jnp.asarray, leaves):
        if not any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
            raise InputError(
                f"This policy cannot be exported: its memory holds an array of {leaf.dtype}, and "
                "an export's memory is one row of float32."
            )
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in leaves])


def _unpack(row: Float[Array, " memory"], initial: PolicyMemory) -> PolicyMemory:
    first = row[0] == 0
    initial_leaves, structure = jax.tree.flatten((initial.network, initial.previous_action))
    leaves = []
    start = 1
    for fresh in map(jnp.asarray, initial_leaves):
        kept = row[start : start + fresh.size].reshape(fresh.shape).astype(fresh.dtype)
        leaves.append(jnp.where(first, fresh, kept))
        start += fresh.size
    network, previous_action = jax.tree.unflatten(structure, leaves)
    return PolicyMemory(network, previous_action, first)
