"""Collecting rollouts from JAX environments. Batching and auto-reset are written here, once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from covey.core.batching import if_any, select
from covey.core.rollout import Percept, Rollout
from covey.envs.task import Seats, Task, TaskState
from covey.networks.policy import Action, Noise, draw_noise

Act = Callable[[Any, Percept, Noise], tuple[Any, Action, Any]]
Position = tuple[TaskState, Percept]


class Envs(NamedTuple):
    """The copies of an environment, each with a spare start for its next episode.

    Resetting all copies on every step, to use a few, can cost more than stepping. So spares are
    made for all copies together, and only when one needs a spare that it has already used. An
    episode's start depends on nothing but its copy's key and its number, so none of this changes
    which episodes are played.
    """

    now: Position
    spare: Position
    spare_used: Bool[Array, " env"]
    episode: Int[Array, " env"]
    keys: UInt32[Array, "env key"]


def start(task: Task, key: PRNGKeyArray, count: int) -> Envs:
    """Begin an episode in each of `count` copies."""
    keys, episode = jax.random.key_data(jax.random.split(key, count)), jnp.zeros(count, int)
    now = _reset(task, keys, episode)
    return Envs(now, now, jnp.ones(count, bool), episode, keys)


def collect(
    task: Task,
    act: Act,
    envs: Envs,
    memory: Any,
    key: PRNGKeyArray,
    steps: int,
    seats: Seats | None = None,
) -> tuple[Envs, Rollout]:
    """Play `steps` steps in every copy, starting a new episode wherever one ends.

    `seats` gives each copy's per-seat settings, for the episodes that have yet to take a step.
    """
    if seats:
        now = select(envs.now[1].first, _reset(task, envs.keys, envs.episode, seats), envs.now)
        envs = envs._replace(now=now, spare_used=jnp.ones_like(envs.spare_used))
    count = len(envs.episode)
    noise_key, env_key = jax.random.split(key)
    draws = (
        draw_noise(noise_key, task.spec, steps, count),
        jax.random.split(env_key, (steps, count)),
    )

    def play(carry: tuple[Envs, Any], draw: tuple[Noise, Array]) -> tuple[tuple[Envs, Any], tuple]:
        (envs, memory), (noise, keys) = carry, draw
        state, percept = envs.now
        next_memory, action, extras = act(memory, percept, noise)
        state, outcome = jax.vmap(task.step)(keys, state, action)
        envs = _restart(task, envs._replace(now=(state, outcome.successor)), outcome.ended, seats)
        return (envs, next_memory), (percept, memory, action, extras, outcome)

    (envs, memory), history = jax.lax.scan(play, (envs, memory), draws)
    return envs, Rollout._make((*history, memory))


def _restart(task: Task, envs: Envs, ended: Bool[Array, " env"], seats: Seats | None) -> Envs:
    spare, used = if_any(
        ended & envs.spare_used,
        lambda: (_reset(task, envs.keys, envs.episode + 1, seats), jnp.zeros_like(ended)),
        (envs.spare, envs.spare_used),
    )
    now = select(ended, spare, envs.now)
    return Envs(now, spare, used | ended, envs.episode + ended, envs.keys)


def _reset(
    task: Task,
    keys: UInt32[Array, "env key"],
    episode: Int[Array, " env"],
    seats: Seats | None = None,
) -> Position:
    episode_keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(keys), episode)
    return jax.vmap(task.reset)(episode_keys, seats)
