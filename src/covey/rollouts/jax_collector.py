"""Playing JAX environments. Batching and auto-reset are written here, once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from covey.core.rollout import Rollout, TimeStep
from covey.devices.compiling import OFTEN
from covey.devices.mesh import DeviceMesh
from covey.envs.rendering.scenes import picture
from covey.envs.rendering.views import observations_picture
from covey.envs.task import Task, TaskState
from covey.envs.wrappers import Seats, Wrapper
from covey.maths.batching import if_any, select, take
from covey.maths.loops import recording_scan
from covey.maths.target import on_cpu
from covey.policies.policy import AbstractPolicy, Noise, draw_noise
from covey.policies.scripted import or_random
from covey.rollouts.episodes import EpisodeAccumulator, measures
from covey.rollouts.keys import EpisodeKey, ints
from covey.rollouts.protocol import Act, Collector, EpisodeStats, OnFrame

Position = tuple[TaskState, TimeStep]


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


class JaxCollector(Collector):
    def __init__(self, task: Task) -> None:
        self.task, self.programs = task, []

    def init(self, key: PRNGKeyArray, envs: int) -> Envs:
        keys, episode = jax.random.key_data(jax.random.split(key, envs)), jnp.zeros(envs, int)
        now = self._reset(keys, episode, None)
        return Envs(now, now, jnp.ones(envs, bool), episode, keys)

    def collect(
        self, envs: Envs, act: Act, carry: Any, key: PRNGKeyArray, steps: int, seats: Seats | None
    ) -> tuple[Envs, Rollout]:
        """`seats` gives each copy's per-seat settings, for episodes yet to take a step."""
        if seats:
            now = select(envs.now[1].first, self._reset(envs.keys, envs.episode, seats), envs.now)
            envs = envs._replace(now=now, spare_used=jnp.ones_like(envs.spare_used))
        shape, (noise_key, env_key) = (steps, len(envs.episode)), jax.random.split(key)
        draws = draw_noise(noise_key, self.task.spec, *shape), jax.random.split(env_key, shape)
        restart: Callable[..., Envs] = self._restart
        if not on_cpu():  # The spares go unused, and so fall behind.
            envs = envs._replace(spare_used=jnp.ones_like(envs.spare_used))
            restart = self._restarts_ahead(envs, steps, seats)

        def play(
            now: tuple[Envs, Any], draw: tuple[Noise, Array]
        ) -> tuple[tuple[Envs, Any], tuple]:
            (envs, carry), (noise, keys) = now, draw
            state, timestep = envs.now
            next_carry, action, extras = act(carry, timestep, noise)
            state, outcome = jax.vmap(self.task.step)(keys, state, action)
            envs = restart(envs._replace(now=(state, outcome.successor)), outcome.ended, seats)
            return (envs, next_carry), (action, extras, outcome)

        (envs, carry), seen, followed = recording_scan(
            play, (envs, carry), draws, lambda now: (now[0].now[1], now[1])
        )
        return envs, Rollout._make((*seen, *followed, carry))

    def _restarts_ahead(self, envs: Envs, steps: int, seats: Seats | None) -> Callable[..., Envs]:
        """A `_restart` with no branch: all starts that `steps` steps could need are made now."""
        numbers = envs.episode + jnp.arange(1, steps + 1)[:, None]
        starts = jax.vmap(lambda episode: self._reset(envs.keys, episode, seats))(numbers)

        def restart(later: Envs, ended: Bool[Array, " env"], _: Any) -> Envs:
            start = take(starts, (later.episode - envs.episode, jnp.arange(len(ended))))
            return later._replace(
                now=select(ended, start, later.now), episode=later.episode + ended
            )

        return restart

    def _restart(self, envs: Envs, ended: Bool[Array, " env"], seats: Seats | None) -> Envs:
        spare, used = if_any(
            ended & envs.spare_used,
            lambda: (self._reset(envs.keys, envs.episode + 1, seats), jnp.zeros_like(ended)),
            (envs.spare, envs.spare_used),
        )
        now = select(ended, spare, envs.now)
        return Envs(now, spare, used | ended, envs.episode + ended, envs.keys)

    def _reset(self, keys: Array, episode: Int[Array, " env"], seats: Seats | None) -> Position:
        episode_keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(keys), episode)
        return jax.vmap(self.task.reset)(episode_keys, seats)

    def prepare_episodes(
        self, mesh: DeviceMesh, like: AbstractPolicy, count: int, greedy: bool, show: OnFrame | None
    ) -> None:
        self._mesh, self._count, self._show, each = mesh, count, show, -(-count // mesh.shards)
        self._seen: dict[int, tuple] = {}
        watch = show and (lambda time, *seen: self._seen.update({int(time): take(seen, 0)}))

        def play(own: tuple[AbstractPolicy, Array], draw: Int[Array, "3"]) -> dict[str, Array]:
            policy, (index, shard) = own
            keys = EpisodeKey(*draw).episode_keys(index, shard * each + jnp.arange(each))
            how = {"greedy": greedy, "at_random": EpisodeKey(*draw).at_random, "watch": watch}
            return play_episodes(self.task, policy, *keys, **how)

        self._play = mesh.program(play, like, ints(0, 0, 0), mesh.places(), runs=OFTEN)
        self.programs.append(self._play)

    def episodes(
        self, policy: AbstractPolicy, draw: EpisodeKey, wanted: int | None = None
    ) -> EpisodeStats:
        stats = self._mesh.fetch(self._play(policy, ints(*draw), self._mesh.places()))
        if self._show:
            jax.effects_barrier()
            for time in sorted(self._seen):
                state, seen, action, measured = jax.device_get(self._seen.pop(time))
                self._show(
                    observations_picture(self.task.spec, seen, action)
                    if self.task.films_observations
                    else picture(self.task.env, state.env, action),
                    measured[1 : 2 + self.task.spec.agents],
                )
        wanted = wanted or self._count  # Shards play equally many, which may come to more.
        return {k: x.reshape(len(x), -1, *x.shape[3:])[:, :wanted] for k, x in stats.items()}


class _Play(NamedTuple):
    time: Int[Array, ""]
    state: TaskState
    timestep: TimeStep
    carry: Any
    playing: Bool[Array, " env"]
    steps: Float[Array, "time env total"]


def play_episodes(
    task: Task,
    policy: AbstractPolicy,
    reset_keys: PRNGKeyArray,
    keys: PRNGKeyArray,
    *,
    greedy: bool,
    at_random: Any = False,
    watch: Any = None,
) -> dict[str, Float[Array, "env ..."]]:
    """The statistics of one episode for each pair of keys. `watch` is shown every state."""
    spec, names, count = task.spec, task.metric_names, len(keys)
    accumulator = EpisodeAccumulator.empty(count, spec.agents, len(names), spec.horizon)

    def keys_at(time: Array) -> PRNGKeyArray:
        return jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, time)))(keys).T

    def step(play: _Play) -> _Play:
        noise_keys, env_keys = keys_at(play.time + 1)
        noise = jax.vmap(lambda key: draw_noise(key, spec))(noise_keys)
        carry, action = policy.perform(play.carry, play.timestep, noise, greedy)
        action = or_random(at_random, action, spec, play.timestep, noise)
        state, outcome = jax.vmap(task.step)(env_keys, play.state, action)
        if watch:
            seen = state, outcome.successor.observation, action, measures(outcome)
            jax.debug.callback(watch, play.time + 1, *seen)
        steps = play.steps.at[play.time].set(jnp.where(play.playing[:, None], measures(outcome), 0))
        playing = play.playing & ~outcome.ended
        # A finished copy stands still: an environment need not survive steps past its end.
        state, timestep = select(playing, (state, outcome.successor), (play.state, play.timestep))
        return _Play(play.time + 1, state, timestep, carry, playing, steps)

    seats = policy.reset_options(count, Wrapper(task.env).seats)
    state, timestep = jax.vmap(task.reset)(reset_keys, seats)
    if watch:
        seen = state, timestep.observation, timestep.previous_action, accumulator.totals
        jax.debug.callback(watch, 0, *seen)
    blank = jnp.zeros((spec.horizon, *accumulator.totals.shape))
    carry = policy.initial_carry(count)
    begin = _Play(jnp.int32(0), state, timestep, carry, jnp.ones(count, bool), blank)
    steps = jax.lax.while_loop(lambda play: play.playing.any(), step, begin).steps

    _, stats = accumulator.add(steps, jnp.zeros(steps.shape[:2], bool), names)
    last = steps[..., 0].sum(0).astype(int) - 1
    return take(stats, (last, jnp.arange(count)))
