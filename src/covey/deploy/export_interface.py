"""The inputs and outputs of an exported policy.

They are plain arrays, with a row for each parallel environment. All that the policy remembers is
packed into one vector of float32 in each row.
"""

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
    template = blank_timestep(policy.spec)
    inputs: NamedInputs = {
        "observation": template.observation,
        "memory": pack(policy.initial_memory()),
    }
    if template.legal is not None:
        inputs["legal"] = template.legal
    if policy.spec.freezes_memory:
        inputs["waiting"] = template.waiting
    if policy.reads_reward:
        inputs["reward"] = template.previous_reward
    if alive:
        inputs["alive"] = template.alive
    if policy.listens and template.hears is not None:
        inputs["hears"] = template.hears
    return inputs


def act_in_batch(
    policy: AbstractPolicy, **inputs: Any
) -> tuple[Action, Float[Array, "batch memory"]]:
    """Return the actions and the next memory for a batch. One key serves the whole batch."""
    if "key" in inputs:
        inputs["key"] = jax.random.split(inputs["key"], inputs["memory"].shape[0])
    return jax.vmap(partial(act_on_row, policy))(**inputs)


def act_on_row(
    policy: AbstractPolicy,
    observation: Observation,
    memory: Float[Array, " memory"],
    **inputs: Array,
) -> tuple[Action, Float[Array, " memory"]]:
    """Return the actions and the next memory for one environment."""
    unpacked = _unpack(memory, policy.initial_memory())
    if "reward" in inputs:  # A reward from the previous episode must not reach the next.
        inputs["reward"] = jnp.where(unpacked.first, 0, inputs["reward"])
    actions, next_memory = policy.act(observation, unpacked, **inputs)
    return actions, pack(next_memory)


def pack(memory: PolicyMemory) -> Float[Array, " memory"]:
    """Return the memory as one vector.

    Its first number is 0 at the start of an episode, so a caller begins one by passing all zeros.
    """
    leaves = jax.tree.leaves((~memory.first, memory.network, memory.previous_action))
    for leaf in map(jnp.asarray, leaves):
        if not any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
            raise InputError(
                f"This policy cannot be exported: its memory holds an array of {leaf.dtype}, and "
                "an export's memory is one row of float32."
            )
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in leaves])


def _unpack(row: Float[Array, " memory"], initial: PolicyMemory) -> PolicyMemory:
    """Undo `pack`. At the start of an episode, return the `initial` memory instead."""
    first = row[0] == 0
    initial_leaves, structure = jax.tree.flatten((initial.network, initial.previous_action))
    leaves = []
    start = 1
    for initial_leaf in map(jnp.asarray, initial_leaves):
        end = start + initial_leaf.size
        leaf = row[start:end].reshape(initial_leaf.shape).astype(initial_leaf.dtype)
        leaves.append(jnp.where(first, initial_leaf, leaf))
        start = end
    network, previous_action = jax.tree.unflatten(structure, leaves)
    return PolicyMemory(network, previous_action, first)
