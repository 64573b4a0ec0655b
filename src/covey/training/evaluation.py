"""Scoring a policy on fresh episodes: one in each copy of the environment, played to its end."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.batching import select, take
from covey.core.rollout import Percept
from covey.core.settings import Count, Settings
from covey.envs.task import Task, TaskState
from covey.networks.policy import Policy, draw_noise
from covey.training.episodes import Tracker, measures, track


class EvalConfig(Settings):
    points: Count = 20
    """Evaluations in a run, evenly spaced. The last is at its end."""
    episodes: Count = 128
    """Episodes in each. The final and the absolute score take ten times as many."""
    metric: str = "return"
    """What the best policy has most of: return, or one of the environment's metrics."""
    greedy: bool = False
    """PPO: take the likeliest action, not a sample. Q-learning is always scored greedily."""


class _Play(NamedTuple):
    time: Int[Array, ""]
    state: TaskState
    percept: Percept
    memory: Any
    playing: Bool[Array, " env"]
    steps: Float[Array, "time env total"]


def play_episodes(
    task: Task, policy: Policy, keys: PRNGKeyArray, *, greedy: bool
) -> dict[str, Float[Array, "env ..."]]:
    """The figures of one episode for each key."""
    spec, names, count = task.spec, task.metric_names, len(keys)
    tracker = Tracker.empty(count, spec.agents, len(names), spec.horizon)

    def keys_at(time: Array) -> PRNGKeyArray:
        return jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, time)))(keys).T

    def step(play: _Play) -> _Play:
        noise_keys, env_keys = keys_at(play.time + 1)
        noise = None if greedy else jax.vmap(lambda key: draw_noise(key, spec))(noise_keys)
        memory, action = policy.decide(play.memory, play.percept, noise)
        state, outcome = jax.vmap(task.step)(env_keys, play.state, action)
        steps = play.steps.at[play.time].set(jnp.where(play.playing[:, None], measures(outcome), 0))
        playing = play.playing & ~outcome.ended
        # A finished copy stands still: an environment need not survive steps past its end.
        state, percept = select(playing, (state, outcome.successor), (play.state, play.percept))
        return _Play(play.time + 1, state, percept, memory, playing, steps)

    state, percept = jax.vmap(task.reset)(keys)
    blank = jnp.zeros((spec.horizon, *tracker.totals.shape))
    memory = policy.network.initial_memory(count)
    begin = _Play(jnp.int32(0), state, percept, memory, jnp.ones(count, bool), blank)
    steps = jax.lax.while_loop(lambda play: play.playing.any(), step, begin).steps

    _, figures = track(tracker, steps, jnp.zeros(steps.shape[:2], bool), names)
    last = steps[..., 0].sum(0).astype(int) - 1
    return take(figures, (last, jnp.arange(count)))
