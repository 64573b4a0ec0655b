"""What replay stores, and what it hands back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import close, spec

from covey import InputError
from covey.algorithms.q_learning.config import ReplayConfig
from covey.core.rollout import Outcome, Rollout, blank_timestep
from covey.learning.replay import Episodes, LastRollout, ReplayRow, Windows, make_replay

KEY = jax.random.key(0)
GOES_ON, TERMINATES, TRUNCATES = range(3)


def filled(replay, endings, rollout_steps):
    """Write steps that observe and remember 100 × env + time; a last timestep adds ½ to that."""
    endings = np.array(endings).reshape(len(endings), -1)
    steps, envs = endings.shape
    label = (np.arange(steps)[:, None] + 100 * np.arange(envs)).astype(np.float32)
    blank = blank_timestep(spec())
    timestep = jax.tree.map(lambda x: np.broadcast_to(x, (steps, envs, *x.shape)), blank)
    first = np.concatenate([np.ones((1, envs), bool), endings[:-1] != GOES_ON])
    timestep = timestep._replace(observation=label[..., None, None], first=first)
    successor = timestep._replace(observation=timestep.observation + 0.5, first=first & False)
    outcome = Outcome(successor, None, None, endings == TERMINATES, endings == TRUNCATES, {})
    whole = (
        Rollout(timestep, label, timestep.previous_action, None, outcome, None),
        label[..., None],
    )
    rollouts = jax.tree.map(lambda x: x.reshape(-1, rollout_steps, *x.shape[1:]), whole)
    row = ReplayRow(blank, blank.previous_action, jnp.zeros(1), blank.first, blank.first)
    return _add_all(replay, replay.init(row, jnp.float32(0), envs), rollouts)


@jax.jit(static_argnums=0)
def _add_all(replay, state, rollouts):
    return jax.lax.scan(lambda state, now: (replay.add(state, *now), None), state, rollouts)[0]


@jax.jit(static_argnums=(0, 2))
def sample(replay, state, count=2000, index=0):
    batch = replay.sample(state, KEY, count, index)
    return batch, batch.rows.timestep.observation[..., 0, 0].T


def test_windows_never_cross_the_write_position():
    replay = Windows(size=8, rows=3, stride=1)
    batch, seen = sample(replay, filled(replay, [GOES_ON] * 11, 1))
    close(np.diff(seen), 1)
    starts, counts = np.unique(seen[:, 0], return_counts=True)
    close(starts, [3, 4, 5, 6, 7, 8])
    close(counts / 2000, 1 / 6, 0.03)
    close(batch.memory, seen[:, 0])


def history(endings, env):
    """The labels of all the rows that one environment has written."""
    rows = []
    for time, ending in enumerate(endings):
        rows += [100 * env + time] + [100 * env + time + 0.5] * (ending == TRUNCATES)
    return rows


def endings_of(steps, envs):
    kinds = st.sampled_from([GOES_ON, GOES_ON, TERMINATES, TRUNCATES])
    return st.lists(st.lists(kinds, min_size=envs, max_size=envs), min_size=steps, max_size=steps)


@given(endings_of(24, 3), st.sampled_from([15, 60]))
def test_windows_are_exactly_the_intact_ones_with_their_memory(endings, size):
    replay = Windows(size=size, rows=4, stride=3)
    batch, seen = jax.device_get(sample(replay, filled(replay, endings, 4)))
    expected = set()
    for env, column in enumerate(np.transpose(endings).tolist()):
        rows = history(column, env)
        starts = [i for i in range(0, len(rows) - 3, 3) if i >= len(rows) - size]
        expected |= {tuple(rows[i : i + 4]) for i in starts}
    assert set(map(tuple, seen.tolist())) == expected
    played = np.asarray(batch.rows.played.T)
    np.testing.assert_array_equal(played, seen % 1 == 0)
    close(batch.memory[played[:, 0]], seen[played[:, 0], 0])


@given(endings_of(24, 3), st.sampled_from([13, 60]))
def test_episodes_are_whole_finished_uncropped_and_equally_likely(endings, size):
    endings = np.array(endings)
    endings[4::5] = np.maximum(endings[4::5], 1)  # The horizon is 5.
    replay = Episodes(size=size, rows=6)
    batch, seen = jax.device_get(sample(replay, filled(replay, endings, 4)))
    expected = set()
    for env, column in enumerate(endings.T):
        kept, ends = history(column.tolist(), env)[-size:], np.flatnonzero(column)
        episodes = [100 * env + np.arange(a + 1, b + 1) for a, b in zip([-1, *ends], ends)]  # noqa: B905
        expected |= {tuple(episode) for episode in episodes if episode[0] in kept}
    pairs = zip(seen[:, :-1], batch.learnable().T, strict=True)
    drawn = [tuple(row[learnable]) for row, learnable in pairs]
    assert set(drawn) == expected
    close([drawn.count(episode) / 2000 for episode in expected], 1 / len(expected), 0.05)


def test_with_no_replay_minibatches_share_out_the_last_rollout():
    replay = LastRollout(rows=6)
    state = filled(replay, [[0, 0]] * 4 + [[0, 1], [2, 0], [0, 0], [0, 0]], 4)
    (batch, seen), (other, other_seen) = sample(replay, state, 1, 0), sample(replay, state, 1, 1)
    close(seen, [4, 5, 5.5, 6, 7, 7.5])
    close(batch.learnable(), [1, 1, 0, 1, 1])
    close(other_seen[0, :5], [104, 105, 106, 107, 107.5])
    close(other.learnable(), [1, 1, 1, 1, 0])
    close([batch.memory, other.memory], [4, 104])


def test_the_last_step_of_an_abandoned_episode_is_not_learned_from():
    replay = Windows(size=8, rows=4, stride=4)
    batch, _ = sample(replay, filled(replay, [0, 1, 0, 0], 4), 1)
    close(batch.learnable(), [1, 1, 1])
    abandoned = batch.rows._replace(terminated=jnp.zeros((4, 1), bool))
    close(batch._replace(rows=abandoned).learnable(), [1, 0, 1])


def test_short_windows_still_cover_every_step():
    replay, _ = make_replay(
        ReplayConfig(window=2, capacity=40), num_envs=1, rollout_steps=4, horizon=9
    )
    _, seen = sample(replay, filled(replay, [GOES_ON] * 12, 4))
    close(np.unique(seen[:, :-1]), np.arange(10))


def test_a_capacity_too_small_names_one_that_will_do():
    sizes = {"num_envs": 8, "rollout_steps": 4, "horizon": 100}
    with pytest.raises(InputError, match=r"algo\.replay\.capacity.*1616"):
        make_replay(ReplayConfig(kind="episodes", capacity=1000), **sizes)
    assert make_replay(ReplayConfig(kind="episodes", capacity=1616), **sizes)[0].size == 202
