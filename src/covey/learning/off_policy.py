"""What learners with a replay share.

Their configs have `replay`, `batch_size`, `updates` and `warmup_steps`, as Q-learning's does.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from covey.core.spec import EnvSpec
from covey.learning.base import Workload
from covey.learning.replay import make_replay
from covey.maths.averages import Metrics
from covey.maths.batching import Tree, if_any, total


def replay_for(config: Any, spec: EnvSpec) -> tuple[Any, int]:
    """The replay, and the number of rollouts at the start that are too early to learn from it."""
    replay, steps_needed = make_replay(
        config.replay,
        num_envs=config.num_envs,
        rollout_steps=config.rollout_steps,
        horizon=spec.horizon,
        observation=spec.observation,
    )
    steps_needed = max(steps_needed * config.num_envs, config.warmup_steps, 1)
    return replay, (steps_needed - 1) // config.rollout_size


def replay_workload(config: Any, replay: Any, idle_rollouts: int) -> Workload:
    steps, whole = config.batch_size * (replay.rows - 1), config.replay.kind == "episodes"
    return Workload(config.updates, steps, "Lower algo.batch_size", idle_rollouts, whole)


def steps_if(
    ready: Bool[Array, ""],
    step: Callable[[Tree, PRNGKeyArray, Array], tuple[Tree, Metrics]],
    state: Tree,
    key: PRNGKeyArray,
    count: int,
) -> tuple[Tree, Metrics]:
    """`count` times `step(state, key, index)` with their metrics; or none, with empty metrics."""

    @jax.jit  # Traced once, though it is needed both for the metrics' shapes and for the branch.
    def learn() -> tuple[Tree, Metrics]:
        draws = jax.random.split(key, count), jnp.arange(count)
        later, metrics = jax.lax.scan(lambda now, draw: step(now, *draw), state, draws)
        return later, total(metrics)

    return if_any(ready, learn, (state, jax.tree.map(jnp.zeros_like, jax.eval_shape(learn)[1])))
