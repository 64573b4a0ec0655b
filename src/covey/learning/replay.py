"""Replay buffers, which store each environment's history as rows and sample sequences of them.

A row is one step. A truncated step is followed by an extra row that holds the episode's true last
time step. So the successor of any step that bootstraps is simply the next row, a recurrent network
reads that row before its memory is reset, and each observation is stored only once.

`make_replay` chooses among the buffers, and describes the three methods that they all have.
"""

import math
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
from covey.learning.time_limits import insert_final_rows
from covey.maths.batching import Tree, select, take

StoredReward = Float[Array, "time env reward"]


class ReplayRow(NamedTuple):
    """One row of a replay buffer.

    Attributes:
        played: Whether the row is a step to learn from. It is false in a row that only holds an
            episode's last time step, in a burn-in, and in padding.
    """

    timestep: TimeStep
    action: Shaped[Array, "*batch agent item"]
    reward: Float[Array, "*batch reward"]
    terminated: Bool[Array, "*batch"]
    played: Bool[Array, "*batch"]

    @staticmethod
    def blank(spec: EnvSpec, rewards: int) -> "ReplayRow":
        """Return a template row with this number of rewards, for a buffer's `init`."""
        return ReplayRow.shaped_for(blank_timestep(spec), rewards)

    @staticmethod
    def shaped_for(timestep: TimeStep, rewards: int) -> "ReplayRow":
        """Return a template row for time steps with the shapes of `timestep`."""
        flag = timestep.first
        return ReplayRow(timestep, timestep.previous_action, jnp.zeros(rewards), flag, flag)


class Batch(NamedTuple):
    """Sequences that were sampled from a replay buffer.

    Attributes:
        rows: The rows, with the axes [time, sequence]. The last row is only a successor.
        memory: The agents' memory before the first row, or None if every sequence begins an
            episode.
    """

    rows: ReplayRow
    memory: Any

    def learnable(self) -> Bool[Array, "time-1 sequence"]:
        """Return which steps have a target: those that terminate, or whose successor is stored.

        A resume may abandon an episode, and the last step of that episode has no successor.
        """
        rows = self.rows
        has_successor = ~rows.timestep.first[1:]
        return rows.played[:-1] & (rows.terminated[:-1] | has_successor)


class Ring(NamedTuple):
    """A circular buffer for each environment.

    Attributes:
        items: A pytree of arrays [env, size, ...].
        head: The index at which the next item will be written.
        filled: The number of items in use. They are the ones just before `head`.
    """

    items: Any
    head: Int[Array, " env"]
    filled: Int[Array, " env"]

    @staticmethod
    def empty(item: Any, envs: int, size: int) -> "Ring":
        return Ring(_zeros(item, envs, size), jnp.zeros(envs, int), jnp.zeros(envs, int))

    @property
    def size(self) -> int:
        return jax.tree.leaves(self.items)[0].shape[1]

    def indices(self, keep: Bool[Array, "time env"]) -> Int[Array, "time env"]:
        """Return where `append` would write each item. An item not kept is out of range."""
        return jnp.where(keep, (self.head + jnp.cumsum(keep, 0) - 1) % self.size, self.size)

    def append(self, items: Any, keep: Bool[Array, "time env"]) -> "Ring":
        """Write those of the items [time, env, ...] that `keep` marks, over the oldest."""
        count = keep.sum(0)
        return Ring(
            items=_write(self.items, self.indices(keep), items),
            head=(self.head + count) % self.size,
            filled=jnp.minimum(self.filled + count, self.size),
        )

    def read(self, env: Int[Array, " sequence"], start: Int[Array, " sequence"], rows: int) -> Any:
        """Return `rows` consecutive items from each start, with the axes [time, sequence]."""
        indices = (start + jnp.arange(rows)[:, None]) % self.size
        return take(self.items, (env, indices))


@dataclass(frozen=True)
class Windows:
    """A buffer that samples windows of consecutive rows uniformly, as in R2D2.

    A window may span episodes, and starts from the memory that the actor had there (Kapturowski et
    al. 2019). The state is the ring of rows, and the memories of every `stride`-th row.

    Attributes:
        size: The number of rows that each environment stores. It is a multiple of `stride`.
        rows: The length of a window, including its burn-in and its last successor.
        stride: The number of rows between the possible starts of windows.
        lead: The number of earlier rows to return before each window, for `Frames` to stack.
        burn_in: The number of rows at a window's start that are not learned from.
    """

    size: int
    rows: int
    stride: int
    lead: int = 0
    burn_in: int = 0

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[Ring, Any]:
        return Ring.empty(row, envs, self.size), _zeros(memory, envs, self.size // self.stride)

    def add(
        self, state: tuple[Ring, Any], rollout: Rollout, reward: StoredReward
    ) -> tuple[Ring, Any]:
        ring, memories = state
        rows, keep = _to_rows(rollout, reward, rollout.outcome.truncated)
        # The row of a final observation stores no hidden state, because the next row resets it.
        step_indices = ring.indices(keep)[::2]
        starts_a_window = step_indices % self.stride == 0
        slots = jnp.where(starts_a_window, step_indices // self.stride, self.size)
        return ring.append(rows, keep), _write(memories, slots, rollout.carry)

    def sample(self, state: tuple[Ring, Any], key: PRNGKeyArray, count: int, index: Array) -> Batch:
        ring, memories = state
        # A slot is a possible start, counted in strides. Before the modulo it may be negative.
        # The first slot is rounded up, and the last is rounded down.
        first_slot = -((ring.filled - ring.head - self.lead) // self.stride)
        last_slot = (ring.head - self.rows) // self.stride
        env, offset = _draw_uniformly(key, jnp.maximum(last_slot - first_slot + 1, 0), count)
        slot = (first_slot[env] + offset) % (self.size // self.stride)
        rows = ring.read(env, slot * self.stride - self.lead, self.lead + self.rows)
        if self.burn_in:
            after_burn_in = jnp.arange(-self.lead, self.rows)[:, None] >= self.burn_in
            rows = rows._replace(played=rows.played & after_burn_in)
        return Batch(rows, take(memories, (env, slot)))


@dataclass(frozen=True)
class Episodes:
    """A buffer that samples whole finished episodes uniformly, as in PyMARL.

    The state is the ring of rows, and a ring of the index of each intact episode's first row.

    Attributes:
        size: The number of rows that each environment stores.
        rows: The length to which each episode is padded.
    """

    size: int
    rows: int

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[Ring, Ring]:
        return Ring.empty(row, envs, self.size), Ring.empty(jnp.int32(0), envs, self.size)

    def add(
        self, state: tuple[Ring, Ring], rollout: Rollout, reward: StoredReward
    ) -> tuple[Ring, Ring]:
        ring, starts = state
        rows, keep = _to_rows(rollout, reward, rollout.outcome.truncated)
        new_starts = starts.append(ring.indices(keep)[::2], rollout.timestep.first)

        # Forget the oldest episodes if their first rows are overwritten. They are read from the new
        # ring, because XLA would copy the whole of the old one to read it after the write.
        most_lost = len(keep)
        envs = jnp.arange(len(ring.head))
        oldest_starts = new_starts.read(envs, starts.head - starts.filled, most_lost)
        overwritten = (oldest_starts - ring.head) % self.size < keep.sum(0)
        was_stored = jnp.arange(most_lost)[:, None] < starts.filled
        num_lost = (overwritten & was_stored).sum(0)
        num_episodes = starts.filled - num_lost + rollout.timestep.first.sum(0)
        return ring.append(rows, keep), new_starts._replace(filled=num_episodes)

    def sample(
        self, state: tuple[Ring, Ring], key: PRNGKeyArray, count: int, index: Array
    ) -> Batch:
        ring, starts = state
        newest_row = take(ring.items, (jnp.arange(len(ring.head)), ring.head - 1))
        unfinished = newest_row.played & ~newest_row.terminated
        num_finished = starts.filled - unfinished.astype(int)
        env, offset = _draw_uniformly(key, num_finished, count)
        start = starts.items[env, (starts.head[env] - starts.filled[env] + offset) % self.size]
        rows = ring.read(env, start, self.rows)

        # The rows after the episode's end belong to later episodes, and serve as padding.
        ends_episode = rows.terminated | ~rows.played
        no_earlier_end = jnp.cumsum(ends_episode, 0) == ends_episode
        no_later_start = jnp.cumsum(rows.timestep.first, 0) == 1
        in_episode = no_earlier_end & no_later_start
        return Batch(rows._replace(played=rows.played & in_episode), memory=None)


@dataclass(frozen=True)
class LastRollout:
    """No replay, as in PQN (Gallici et al. 2025). Batches take the last rollout's environments.

    The state is the rows [env, time], and each environment's memory before its first row.

    Attributes:
        rows: The number of rows for each environment, with room for one truncation per horizon.
            If an environment truncates more often, its last few steps are not learned from.
    """

    rows: int

    def init(self, row: ReplayRow, memory: Any, envs: int) -> tuple[ReplayRow, Any]:
        return _zeros(row, envs, self.rows), _zeros(memory, envs)

    def add(
        self, state: tuple[ReplayRow, Any], rollout: Rollout, reward: StoredReward
    ) -> tuple[ReplayRow, Any]:
        old_rows, _ = state
        outcome = rollout.outcome
        # No later rollout will follow, so the last step needs its successor as a truncation does.
        needs_successor = outcome.truncated.at[-1].set(~outcome.terminated[-1])
        rows, keep = _to_rows(rollout, reward, needs_successor)
        # Each place looks up the row that belongs there, as that is quicker than a scatter.
        kept_so_far = jnp.cumsum(keep, 0)
        source = (kept_so_far[..., None] <= jnp.arange(self.rows)).sum(0)  # [env, place]
        kept = take(rows, (source, jnp.arange(len(source))[:, None]))
        padding = old_rows._replace(played=jnp.zeros_like(old_rows.played))
        return select(source < len(keep), kept, padding), take(rollout.carry, 0)

    def sample(
        self, state: tuple[ReplayRow, Any], key: PRNGKeyArray, count: int, index: Array
    ) -> Batch:
        rows, memory = state
        envs = (index * count + jnp.arange(count)) % len(rows.played)
        time_first = jax.tree.map(lambda x: x.swapaxes(0, 1), take(rows, envs))
        return Batch(time_first, take(memory, envs))


@dataclass(frozen=True)
class Frames:
    """A wrapper for buffers of `Screen` observations, which stores each frame only once.

    All the agents see the same stack of the last `depth` frames. Only the newest frame is stored,
    and `sample` rebuilds the stacks.
    """

    inner: Windows | Episodes
    depth: int

    @property
    def rows(self) -> int:
        return self.inner.rows

    def init(self, row: ReplayRow, memory: Any, envs: int) -> Any:
        return self.inner.init(row._replace(timestep=_newest_frame(row.timestep)), memory, envs)

    def add(self, state: Any, rollout: Rollout, reward: StoredReward) -> Any:
        outcome = rollout.outcome._replace(successor=_newest_frame(rollout.outcome.successor))
        rollout = rollout._replace(timestep=_newest_frame(rollout.timestep), outcome=outcome)
        return self.inner.add(state, rollout, reward)

    def sample(self, state: Any, key: PRNGKeyArray, count: int, index: Array) -> Batch:
        rows, memory = self.inner.sample(state, key, count, index)
        frames: Any = rows.timestep.observation
        episode = jnp.cumsum(rows.timestep.first, 0)
        # Any rows before these were sampled only for their frames.
        times = jnp.arange(len(episode) - self.rows, len(episode))
        stack = []
        for age in reversed(range(self.depth)):
            # A frame from before the episode's start is black.
            in_episode = (times >= age)[:, None] & (episode[times - age] == episode[times])
            stack.append(jnp.where(in_episode[..., None, None], frames[times - age], 0))

        rows = take(rows, slice(-self.rows, None))
        screen = jnp.stack(stack, axis=-1)[:, :, None]
        observation = jnp.broadcast_to(screen, rows.timestep.alive.shape + screen.shape[3:])
        timestep = rows.timestep._replace(observation=observation)
        return Batch(rows._replace(timestep=timestep), memory)


def make_replay(
    config: ReplayConfig,
    *,
    num_envs: int,
    rollout_steps: int,
    horizon: int,
    observation: Any = None,
) -> tuple[Windows | Episodes | LastRollout | Frames, int]:
    """Return a replay buffer, and the steps that each environment must take before it is sampled.

    `num_envs` counts the environments of all the shards. Each shard has a separate state, which
    the buffer's three pure methods work on:

    - `init(row, memory, envs)` returns an empty state. `row` is a `ReplayRow.blank`, and `memory`
      is one environment's memory. Neither has an env axis.
    - `add(state, rollout, reward)` returns the next state. `reward` is [time, env, rewards].
    - `sample(state, key, count, index)` returns a `Batch` of `count` sequences. `index` is the
      number of batches that have been sampled since the last `add`.
    """
    if config.kind == "none":
        most_truncations = math.ceil((rollout_steps - 1) / horizon)
        return LastRollout(rollout_steps + 1 + most_truncations), 0

    earlier_frames = observation.channels - 1 if isinstance(observation, Screen) else 0
    replay: Windows | Episodes
    if config.kind == "windows":
        replay = _make_windows(config, num_envs, rollout_steps, earlier_frames)
    else:
        replay = _make_episodes(config, num_envs, rollout_steps, horizon)
    if earlier_frames:
        return Frames(replay, earlier_frames + 1), replay.rows + earlier_frames + config.stride
    return replay, replay.rows


def _make_windows(config: ReplayConfig, num_envs: int, rollout_steps: int, lead: int) -> Windows:
    size = config.capacity // num_envs
    rows = config.burn_in + config.window + 1
    stride = min(config.stride, config.window)  # A longer stride would leave steps in no window.
    margin = 2 * stride + lead
    # Every step of a rollout may be truncated, and so take two rows.
    size_needed = max(rows, 2 * rollout_steps) + margin
    if size >= size_needed:
        return Windows(size - size % stride, rows, stride, lead, config.burn_in)

    room = size - margin
    limits = {}
    if rows <= room:
        limits["algo.rollout_steps"] = room // 2
    elif 2 * rollout_steps <= room:
        limits["algo.replay.window"] = room - config.burn_in - 1
        limits["algo.replay.burn_in"] = room - config.window - 1
    raise _capacity_error(config, num_envs, size_needed, limits)


def _make_episodes(
    config: ReplayConfig, num_envs: int, rollout_steps: int, horizon: int
) -> Episodes:
    size = config.capacity // num_envs
    # There must be room for a finished episode beside the unfinished one, and for a rollout.
    size_needed = 2 * max(horizon + 1, rollout_steps)
    if size >= size_needed:
        return Episodes(size, horizon + 1)

    limits = {}
    if horizon < size // 2:
        limits["algo.rollout_steps"] = size // 2
    elif rollout_steps <= size // 2:
        limits["env.max_steps"] = size // 2 - 1
    raise _capacity_error(config, num_envs, size_needed, limits)


def _capacity_error(
    config: ReplayConfig, num_envs: int, size_needed: int, limits: dict[str, int]
) -> InputError:
    """Return the error for too small a buffer.

    `limits` has each setting that would fix it if lowered alone, and its highest value that fits.
    """
    limits = limits | {"algo.num_envs": config.capacity // size_needed}
    fixes = [f"{name} to {limit}" for name, limit in limits.items() if limit > 0]
    advice = f"Raise it to {size_needed * num_envs} or more"
    if fixes:
        advice += f", or lower {' or '.join(fixes)}"
    return InputError(
        f"algo.replay.capacity: {config.capacity} steps are too few for the {config.kind} and "
        f"rollouts of {num_envs} environments. {advice}."
    )


def _to_rows(
    rollout: Rollout, reward: StoredReward, needs_successor: Bool[Array, "time env"]
) -> tuple[ReplayRow, Bool[Array, "2*time env"]]:
    """Return two rows for each step, the step and then its successor, and which rows to keep."""
    outcome = rollout.outcome
    always = jnp.ones_like(needs_successor)
    steps = ReplayRow(rollout.timestep, rollout.action, reward, outcome.terminated, played=always)
    return insert_final_rows(steps, outcome.successor, needs_successor)


def _newest_frame(timestep: TimeStep) -> TimeStep:
    """Keep only the last frame of the first agent's stack."""
    return timestep._replace(observation=take(timestep.observation, np.s_[..., 0, :, :, -1]))


def _zeros(item: Tree, *batch: int) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape, leaf.dtype), item)


def _write(store: Tree, indices: Int[Array, "time env"], items: Tree) -> Tree:
    """Write items [time, env] into a store [env, size]. An index out of range writes nothing."""
    env = jnp.arange(indices.shape[1])
    return jax.tree.map(lambda old, new: old.at[env, indices].set(new, mode="drop"), store, items)


def _draw_uniformly(
    key: PRNGKeyArray, available: Int[Array, " env"], count: int
) -> tuple[Int[Array, " draw"], Int[Array, " draw"]]:
    """Draw `count` of all the environments' items, where each environment has `available` items.

    Return each draw's environment, and its index among that environment's items.
    """
    ends = jnp.cumsum(available)
    non_negative = (jax.random.bits(key, (count,)) >> 1).astype(int)
    draws = non_negative % jnp.maximum(ends[-1], 1)
    env = jnp.searchsorted(ends, draws, side="right", method="compare_all")
    return env, draws - (ends - available)[env]
