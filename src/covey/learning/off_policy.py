"""Helpers for algorithms that learn from a replay buffer, such as Q-learning and SAC.

They take any config that has the settings `replay`, `batch_size`, `updates` and `warmup_steps`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from covey.core.spec import EnvSpec
from covey.learning.base import Workload
from covey.learning.replay import make_replay
from covey.maths.averages import Metrics
from covey.maths.batching import Tree, if_any, total


def replay_for(config: Any, spec: EnvSpec) -> tuple[Any, int]:
    """Return the replay buffer, and the number of warm-up rollouts that no learning follows."""
    replay, steps_per_env = make_replay(
        config.replay,
        num_envs=config.num_envs,
        rollout_steps=config.rollout_steps,
        horizon=spec.horizon,
        observation=spec.observation,
    )
    steps_before_learning = max(steps_per_env * config.num_envs, config.warmup_steps, 1)
    return replay, (steps_before_learning - 1) // config.rollout_size


def replay_workload(config: Any, replay: Any, idle_rollouts: int) -> Workload:
    """Return the `Workload` of an algorithm, given the two results of `replay_for`."""
    return Workload(
        updates=config.updates,
        batch_steps=config.batch_size * (replay.rows - 1),
        setting="Lower algo.batch_size",
        idle_rollouts=idle_rollouts,
        whole_episodes=config.replay.kind == "episodes",
    )


def steps_if(
    ready: Bool[Array, ""],
    step: Callable[[Tree, PRNGKeyArray, Array], tuple[Tree, Metrics]],
    state: Tree,
    key: PRNGKeyArray,
    count: int,
) -> tuple[Tree, Metrics]:
    """If `ready`, call `step(state, key, index)` `count` times, and add up its metrics.

    Otherwise return the state unchanged, with metrics that have no samples.
    """

    def scan_step(state: Tree, inputs: tuple[PRNGKeyArray, Int[Array, ""]]) -> tuple[Tree, Metrics]:
        step_key, index = inputs
        return step(state, step_key, index)

    @jax.jit  # This is used twice below, and `jit` lets it be traced only once.
    def learn() -> tuple[Tree, Metrics]:
        inputs = (jax.random.split(key, count), jnp.arange(count))
        new_state, metrics = jax.lax.scan(scan_step, state, inputs)
        return new_state, total(metrics)

    _, metric_shapes = jax.eval_shape(learn)
    no_metrics = jax.tree.map(jnp.zeros_like, metric_shapes)
    return if_any(ready, learn, (state, no_metrics))
