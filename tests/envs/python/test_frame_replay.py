"""A replay that keeps each frame of a screen once hands back the stacks that were seen."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import close, spec

from covey.algorithms.q_learning.config import ReplayConfig
from covey.core.rollout import Outcome, Rollout, blank_timestep
from covey.core.spec import Screen
from covey.learning.replay import ReplayRow, make_replay

STEPS, ENVS, SCREEN = 60, 2, Screen(5, 1, 4)


def played():
    """A rollout in which every frame is a number of its own, and each one's true stack."""
    endings = np.random.default_rng(0).choice(3, (STEPS, ENVS), p=[0.7, 0.15, 0.15])
    seen, stacks = np.zeros((2, STEPS, ENVS, 4), np.uint8), {}
    for time, env in np.ndindex(STEPS, ENVS):
        fresh = time == 0 or endings[time - 1, env]
        frame = 1 + 2 * (env * STEPS + time)
        seen[0, time, env] = now = [0, 0, 0, frame] if fresh else seen[1, time - 1, env]
        seen[1, time, env] = then = [*now[1:], frame + 1]
        stacks |= {int(now[-1]): list(now), frame + 1: then}
    blank = blank_timestep(spec(agents=3, observation=SCREEN))
    timestep = jax.tree.map(lambda x: np.broadcast_to(x, (STEPS, ENVS, *x.shape)), blank)
    before, after = np.broadcast_to(
        seen[..., None, None, None, :], (2, *timestep.observation.shape)
    )
    timestep = timestep._replace(observation=before, first=seen[0, ..., 2] == 0)
    successor = timestep._replace(observation=after, first=timestep.first & False)
    outcome = Outcome(successor, None, None, endings == 1, endings == 2, {})
    rollout = Rollout(timestep, seen[0, ..., 3], timestep.previous_action, None, outcome, None)
    return blank, rollout, stacks


@pytest.mark.parametrize("kind", ["windows", "episodes"])
def test_stacks_are_rebuilt_across_episodes_and_the_rings_end(kind):
    blank, rollout, stacks = played()
    config = ReplayConfig(kind=kind, capacity=2 * 42, window=5, stride=2)
    replay, _ = make_replay(config, num_envs=ENVS, rollout_steps=6, horizon=20, observation=SCREEN)

    @jax.jit
    def fill_and_sample(rollouts):
        row = ReplayRow(blank, blank.previous_action, jnp.zeros(1), blank.first, blank.first)
        state, _ = jax.lax.scan(
            lambda state, part: (replay.add(state, part, jnp.zeros((6, ENVS, 1))), None),
            replay.init(row, jnp.uint8(0), ENVS),
            rollouts,
        )
        return state[0].items.timestep.observation, replay.sample(state, jax.random.key(0), 400, 0)

    parts = jax.tree.map(lambda x: x.reshape(-1, 6, *x.shape[1:]), rollout)
    stored, batch = jax.device_get(fill_and_sample(parts))
    assert (stored.shape, stored.dtype) == ((ENVS, 42, 5, 1), np.uint8)
    rows = batch.rows
    assert rows.timestep.observation.shape == (replay.rows, 400, 3, 5, 1, 4)
    seen = rows.timestep.observation[:, :, 2, 4, 0]
    used = rows.played | np.roll(rows.played & ~rows.terminated, 1, axis=0)
    close(seen[used], [stacks[stack[-1]] for stack in seen[used].tolist()])
    if kind == "windows":
        close(batch.memory[rows.played[0]], seen[0, rows.played[0], -1])
