"""Replay: each environment's history as a ring of rows, read back as sequences.

A row is a step, except that a truncated step is followed by one more row holding the episode's
true last time step. So the successor of any step that bootstraps is simply the next row, seen by
the memory as it stood before the reset, and each observation is stored once.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep, blank_timestep
from covey.core.spec import EnvSpec, Screen
from covey.learning.replay_config import ReplayConfig
from covey.maths.batching import Tree, take


class ReplayRow(NamedTuple):
    """`played` is false for a row that only holds a last time step, for burn-in and for padding."""

    timestep: TimeStep
    action: Shaped[Array, "*batch agent item"]
    reward: Float[Array, "*batch reward"]
    terminated: Bool[Array, "*batch"]
    played: Bool[Array, "*batch"]

    @staticmethod
    def blank(spec: EnvSpec, rewards: int) -> "ReplayRow":
        """One copy's row, for a replay's `init`."""
        return ReplayRow.shaped_for(blank_timestep(spec), rewards)

    @staticmethod
    def shaped_for(timestep: TimeStep, rewards: int) -> "ReplayRow":
        """Return a template row for time steps with the shapes of `timestep`."""
        flag = timestep.first
        return ReplayRow(timestep, timestep.previous_action, jnp.zeros(rewards), flag, flag)


class Batch(NamedTuple):
    """Rows [time, sequence], the last one only a successor, and the memory before the first.

    A `memory` of None means that every sequence begins an episode.
    """

    rows: ReplayRow
    memory: Any

    def learnable(self) -> Bool[Array, "time-1 sequence"]:
        """The steps that have a target.

        That leaves out the last one of an episode that was abandoned, as a resume may have to.
        """
        rows = self.rows
        return rows.played[:-1] & (rows.terminated[:-1] | ~rows.timestep.first[1:])


class Ring(NamedTuple):
    """For each environment: `size` places, of which the `filled` before `head` are in use."""

    items: Any
    head: Int[Array, " env"]
    filled: Int[Array, " env"]

    @staticmethod
    def empty(item: Any, envs: int, size: int) -> "Ring":
        return Ring(_zeros(item, envs, size), jnp.zeros(envs, int), jnp.zeros(envs, int))

    @property
    def size(self) -> int:
        return jax.tree.leaves(self.items)[0].shape[1]

    def places(self, keep: Bool[Array, "time env"]) -> Int[Array, "time env"]:
        """Where `append` would put each item: past the end for those not kept."""
        return jnp.where(keep, (self.head + jnp.cumsum(keep, 0) - 1) % self.size, self.size)

    def append(self, items: Any, keep: Bool[Array, "time env"]) -> "Ring":
        count = keep.sum(0)
        return Ring(
            _write(self.items, self.places(keep), items),
            (self.head + count) % self.size,
            jnp.minimum(self.filled + count, self.size),
        )

    def read(self, env: Int[Array, " sequence"], start: Int[Array, " sequence"], rows: int) -> Any:
        return take(self.items, (env, (start + jnp.arange(rows)[:, None]) % self.size))


@dataclass(frozen=True)
class Windows:
    """Uniformly drawn runs of `rows` consecutive rows, which may span episodes.

    With a `lead`, that many earlier rows come first. They are only for
    `Frames` to stack: the memory is the one after them.
    """

    size: int
    rows: int
    stride: int
    lead: int = 0
    burn_in: int = 0

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[Ring, Any]:
        return Ring.empty(row, envs, self.size), _zeros(memory, envs, self.size // self.stride)

    def add(self, state: tuple[Ring, Any], rollout: Rollout, reward: Array) -> tuple[Ring, Any]:
        ring, memories = state
        rows, keep = _rows(rollout, reward, rollout.outcome.truncated)
        # Only steps need a memory: a window that starts on a last time step restarts after it.
        places = ring.places(keep)[::2]
        slots = jnp.where(places % self.stride == 0, places // self.stride, self.size)
        return ring.append(rows, keep), _write(memories, slots, rollout.carry)

    def sample(self, state: tuple[Ring, Any], key: PRNGKeyArray, count: int, index: Array) -> Batch:
        ring, memories = state
        earliest = -((ring.filled - ring.head - self.lead) // self.stride)
        latest = (ring.head - self.rows) // self.stride
        env, offset = _draw(key, jnp.maximum(latest - earliest + 1, 0), count)
        slot = (earliest[env] + offset) % (self.size // self.stride)
        rows = ring.read(env, slot * self.stride - self.lead, self.lead + self.rows)
        warm = jnp.arange(-self.lead, self.rows)[:, None] >= self.burn_in
        rows = rows._replace(played=rows.played & warm) if self.burn_in else rows
        return Batch(rows, take(memories, (env, slot)))


@dataclass(frozen=True)
class Episodes:
    """Uniformly drawn finished episodes, each padded to `rows` rows."""

    size: int
    rows: int

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[Ring, Ring]:
        """The rows, and the place of each intact episode's first row."""
        return Ring.empty(row, envs, self.size), Ring.empty(jnp.int32(0), envs, self.size)

    def add(self, state: tuple[Ring, Ring], rollout: Rollout, reward: Array) -> tuple[Ring, Ring]:
        ring, starts = state
        rows, keep = _rows(rollout, reward, rollout.outcome.truncated)
        later = starts.append(ring.places(keep)[::2], rollout.timestep.first)
        # Read after the write: XLA would copy the whole ring to keep its old state for reading.
        oldest = later.read(jnp.arange(len(ring.head)), starts.head - starts.filled, len(keep))
        overwritten = (oldest - ring.head) % self.size < keep.sum(0)
        lost = (overwritten & (jnp.arange(len(keep))[:, None] < starts.filled)).sum(0)
        filled = starts.filled - lost + rollout.timestep.first.sum(0)
        return ring.append(rows, keep), later._replace(filled=filled)

    def sample(
        self, state: tuple[Ring, Ring], key: PRNGKeyArray, count: int, index: Array
    ) -> Batch:
        ring, starts = state
        newest = take(ring.items, (jnp.arange(len(ring.head)), ring.head - 1))
        under_way = newest.played & ~newest.terminated
        env, offset = _draw(key, starts.filled - under_way, count)
        start = starts.items[env, (starts.head[env] - starts.filled[env] + offset) % self.size]
        rows = ring.read(env, start, self.rows)
        last = rows.terminated | ~rows.played
        own = (jnp.cumsum(last, 0) == last) & (jnp.cumsum(rows.timestep.first, 0) == 1)
        return Batch(rows._replace(played=rows.played & own), None)


@dataclass(frozen=True)
class LastRollout:
    """No replay, as in PQN (Gallici et al. 2025): the last rollout's environments, in turn.

    `rows` leaves room for one truncation per horizon. If an environment truncates more often,
    the last few steps of its rollout are not learned from.
    """

    rows: int

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[ReplayRow, Any]:
        return _zeros(row, envs, self.rows), _zeros(memory, envs)

    def add(
        self, state: tuple[ReplayRow, Any], rollout: Rollout, reward: Array
    ) -> tuple[ReplayRow, Any]:
        outcome = rollout.outcome
        rows, keep = _rows(rollout, reward, outcome.truncated.at[-1].set(~outcome.terminated[-1]))
        places = jnp.where(keep, jnp.cumsum(keep, 0) - 1, self.rows)
        stale = state[0]._replace(played=jnp.zeros_like(state[0].played))
        return _write(stale, places, rows), take(rollout.carry, 0)

    def sample(
        self, state: tuple[ReplayRow, Any], key: PRNGKeyArray, count: int, index: Array
    ) -> Batch:
        rows, memory = take(state, (index * count + jnp.arange(count)) % len(state[0].played))
        return Batch(jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), rows), memory)


@dataclass(frozen=True)
class Frames:
    """A replay of `Screen`s that keeps each frame once, not once for each agent and stack."""

    inner: Windows | Episodes
    depth: int

    @property
    def rows(self) -> int:
        return self.inner.rows

    def init(self, row: ReplayRow, memory: Any, envs: int) -> Any:
        return self.inner.init(row._replace(timestep=_newest_frame(row.timestep)), memory, envs)

    def add(self, state: Any, rollout: Rollout, reward: Array) -> Any:
        outcome = rollout.outcome._replace(successor=_newest_frame(rollout.outcome.successor))
        rollout = rollout._replace(timestep=_newest_frame(rollout.timestep), outcome=outcome)
        return self.inner.add(state, rollout, reward)

    def sample(self, state: Any, key: PRNGKeyArray, count: int, index: Array) -> Batch:
        rows, memory = self.inner.sample(state, key, count, index)
        frames: Any = rows.timestep.observation
        episode = jnp.cumsum(rows.timestep.first, 0)
        now = jnp.arange(len(episode) - self.rows, len(episode))
        stack = []
        for age in reversed(range(self.depth)):
            seen = (now >= age)[:, None] & (episode[now - age] == episode[now])
            stack.append(jnp.where(seen[..., None, None], frames[now - age], 0))
        rows, screen = take(rows, slice(-self.rows, None)), jnp.stack(stack, axis=-1)[:, :, None]
        screen = jnp.broadcast_to(screen, rows.timestep.alive.shape + screen.shape[3:])
        return Batch(rows._replace(timestep=rows.timestep._replace(observation=screen)), memory)


def make_replay(
    config: ReplayConfig,
    *,
    num_envs: int,
    rollout_steps: int,
    horizon: int,
    observation: Any = None,
) -> tuple[Windows | Episodes | LastRollout | Frames, int]:
    """A replay for `num_envs` in all shards, and the steps each must take before it is sampled.

    Each shard has its own state, and these pure methods:
        init(row, memory, envs): from one copy's `ReplayRow.blank` and memory, with no env axis.
        add(state, rollout, reward): `reward` is [time, env, rewards].
        sample(state, key, count, index): a `Batch`. `index` counts the draws since the last `add`.
    """
    if config.kind == "none":
        return LastRollout(rollout_steps + 1 - (1 - rollout_steps) // horizon), 0
    size = config.capacity // num_envs
    lead = observation.channels - 1 if isinstance(observation, Screen) else 0
    replay: Windows | Episodes
    limits = {}  # The most that each setting could be, where lowering it alone would do.
    if config.kind == "windows":
        rows = config.burn_in + config.window + 1
        stride = min(config.stride, config.window)  # Or some steps would be in no window.
        replay = Windows(size - size % stride, rows, stride, lead, config.burn_in)
        needed = max(rows, 2 * rollout_steps) + 2 * stride + lead
        room = size - 2 * stride - lead
        if rows <= room:
            limits["algo.rollout_steps"] = room // 2
        elif 2 * rollout_steps <= room:
            limits["algo.replay.window"] = room - config.burn_in - 1
            limits["algo.replay.burn_in"] = room - config.window - 1
    else:
        replay = Episodes(size, horizon + 1)
        needed = 2 * max(horizon + 1, rollout_steps)
        if horizon < size // 2:
            limits["algo.rollout_steps"] = size // 2
        elif rollout_steps <= size // 2:
            limits["env.max_steps"] = size // 2 - 1
    if size < needed:
        limits["algo.num_envs"] = config.capacity // needed
        fixes = [f"{name} to {limit}" for name, limit in limits.items() if limit > 0]
        advice = f"Raise it to {needed * num_envs} or more"
        if fixes:
            advice += f", or lower {' or '.join(fixes)}"
        raise InputError(
            f"algo.replay.capacity: {config.capacity} steps are too few for the {config.kind} and "
            f"rollouts of {num_envs} environments. {advice}."
        )
    if lead:
        return Frames(replay, lead + 1), replay.rows + lead + config.stride
    return replay, replay.rows


def _rows(
    rollout: Rollout, reward: Float[Array, "time env reward"], truncated: Bool[Array, "time env"]
) -> tuple[ReplayRow, Bool[Array, "2*time env"]]:
    """Each step and then its successor, and which of these rows to keep."""
    outcome, always = rollout.outcome, jnp.ones_like(truncated)
    steps = ReplayRow(rollout.timestep, rollout.action, reward, outcome.terminated, always)
    lasts = jax.tree.map(jnp.zeros_like, steps)._replace(timestep=outcome.successor)

    def interleave(even: Array, odd: Array) -> Array:
        return jax.lax.collapse(jnp.stack([even, odd], axis=1), 0, 2)

    return jax.tree.map(interleave, steps, lasts), interleave(always, truncated)


def _newest_frame(timestep: TimeStep) -> TimeStep:
    return timestep._replace(observation=take(timestep.observation, np.s_[..., 0, :, :, -1]))


def _zeros(item: Tree, *batch: int) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape, leaf.dtype), item)


def _write(store: Tree, places: Int[Array, "time env"], items: Tree) -> Tree:
    env = jnp.arange(places.shape[1])
    return jax.tree.map(lambda old, new: old.at[env, places].set(new, mode="drop"), store, items)


def _draw(key: PRNGKeyArray, available: Int[Array, " env"], count: int) -> tuple[Array, Array]:
    """Draw uniformly among all environments' items: each draw's environment, and its rank there."""
    ends = jnp.cumsum(available)
    ranks = (jax.random.bits(key, (count,)) >> 1).astype(int) % jnp.maximum(ends[-1], 1)
    env = jnp.searchsorted(ends, ranks, side="right", method="compare_all")
    return env, ranks - (ends - available)[env]
