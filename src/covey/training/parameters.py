"""Counting a policy's trainable weights."""

from typing import Any

import jax
import jax.numpy as jnp

from covey.networks.normaliser import RunningNormaliser
from covey.planning.plan import RunPlan


def count_parameters(policy: Any, plan: RunPlan) -> int:
    """Return how many numbers training changes by gradient in a policy, given it or its shapes.

    Running statistics and the groups that do not learn are left out. A complex weight counts twice.
    """
    if plan.has_several_groups:
        policy = [policy.parts[group] for group in plan.algorithms]
    count = 0
    for leaf in jax.tree.leaves(policy, is_leaf=lambda node: isinstance(node, RunningNormaliser)):
        if isinstance(leaf, RunningNormaliser):
            continue
        if jnp.issubdtype(leaf.dtype, jnp.complexfloating):
            count += 2 * leaf.size
        elif jnp.issubdtype(leaf.dtype, jnp.floating):
            count += leaf.size
    return count
