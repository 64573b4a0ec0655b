"""`warehouse` and `kitchen` give what Jumanji and JaxMARL give, for the same states and actions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import same, slow

import covey
from covey.envs.kitchen import LAYOUTS
from covey.envs.registry import make_env
from covey.envs.warehouse import WarehouseState

KEY = jax.random.key(0)
CROWDED = {"agents": 3, "shelf_rows": 1, "column_height": 1, "request_queue_size": 3}


def as_warehouse_state(env, state):
    def cells(items):
        return items.position.x * env.stride + items.position.y

    requested_first = jnp.argsort(-state.shelves.is_requested)
    robots = state.agents
    shelves = cells(state.shelves)[requested_first]
    return WarehouseState(cells(robots), robots.direction, robots.is_carrying > 0, shelves)


@pytest.mark.parametrize(
    "options", [CROWDED, slow(CROWDED | {"shelf_rows": 2, "shelf_columns": 5, "sensor_range": 2})]
)
def test_a_step_of_the_warehouse_equals_jumanjis(options):
    pytest.importorskip("jumanji")
    ours, theirs = make_env("warehouse", options), make_env("jumanji:RobotWarehouse-v0", options)
    assert ours.spec == theirs.spec

    def step(state, key):
        actions = jax.random.choice(key, 5, (3,), p=jnp.array([0.02, 0.5, 0.14, 0.14, 0.2]))
        our_state, our_step = ours.step(key, as_warehouse_state(ours, state), actions)
        state, their_step = theirs.step(key, state, actions)
        return state, (our_state, our_step, as_warehouse_state(ours, state), their_step)

    def play(key):
        return jax.lax.scan(step, theirs.reset(key)[0], jax.random.split(key, 60))[1]

    played = jax.device_get(jax.jit(jax.vmap(play))(jax.random.split(KEY, 600)))
    our_state, our_step, their_state, their_step = played
    collisions = np.cumsum(their_step.terminated, 1)
    in_episode, going_on = collisions == their_step.terminated, collisions == 0
    same(our_step.terminated[in_episode], their_step.terminated[in_episode])
    same(our_step.reward[going_on], their_step.reward[going_on].astype(int))
    same(our_step.legal[going_on], their_step.legal[going_on])
    same([x[going_on] for x in our_state[:3]], [x[going_on] for x in their_state[:3]])
    same(np.sort(our_state.shelves[going_on]), np.sort(their_state.shelves[going_on]))

    # A delivery requests a random shelf, so only the other steps can give the same observation.
    delivers = going_on & (their_step.reward > 0)
    plain = going_on & ~delivers
    same(our_step.observation[plain], their_step.observation[plain])
    assert delivers.sum() > 10 and (~our_step.legal[plain]).any()
    single = delivers & (their_step.reward == 1)
    for_both = our_state.shelves[single][:, :3, None] == their_state.shelves[single][:, None, :3]
    # With four shelves, there is only one that can be requested next.
    assert for_both.sum((1, 2)).min() == (3 if options == CROWDED else 2)


def test_a_warehouse_starts_anywhere_with_any_requests():
    env = make_env("warehouse", CROWDED)
    state, _ = jax.device_get(jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 4000)))
    assert all(len(set(robots)) == 3 for robots in state.robots)
    for values, kinds in ((state.robots, 40), (state.heading, 4), (state.shelves[:, :3], 4)):
        _, counts = np.unique(values, return_counts=True)
        np.testing.assert_allclose(counts, np.full(kinds, values.size / kinds), rtol=0.2)


@pytest.mark.parametrize(
    ("name", "value"), [("shelf_columns", 2), ("request_queue_size", 80), ("agents", 201)]
)
def test_a_warehouse_that_cannot_be_built_is_refused(name, value):
    with pytest.raises(covey.InputError, match=f"env.options.{name}"):
        make_env("warehouse", {name: value})


@pytest.mark.parametrize("layout", ["cramped_room", *map(slow, list(LAYOUTS)[1:])])
def test_an_episode_in_the_kitchen_equals_jaxmarls(layout):
    pytest.importorskip("jaxmarl")
    options = {"layout": layout, "shaping": 0.5, "max_steps": 1500}
    ours, theirs = make_env("kitchen", options), make_env("jaxmarl:overcooked", options)
    assert ours.spec == theirs.spec

    def step(env, state, actions):
        state, step = env.step(KEY, state, actions)
        return state, (step.observation, jnp.broadcast_to(step.reward, 2), step.metrics)

    def play(key):
        actions = jax.random.choice(key, 6, (1500, 2), p=jnp.array([3, 3, 3, 3, 1, 7]) / 20)
        their_state, _ = theirs.reset(key)
        our_state = ours.reset(key)[0]._replace(facing=their_state.kitchen.agent_dir_idx)
        return [
            jax.lax.scan(partial(step, env), state, actions)[1]
            for env, state in ((ours, our_state), (theirs, their_state))
        ]

    our_episodes, their_episodes = jax.jit(jax.vmap(play))(jax.random.split(KEY, 16))
    same(our_episodes, their_episodes)
    _, rewards, _ = our_episodes
    assert rewards.max() >= (20 if layout == "cramped_room" else 1.5)
