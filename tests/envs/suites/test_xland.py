"""XLand's rulesets, views and rewards. Downloads are mocked."""

import urllib.error
import urllib.request
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from xminigrid import benchmarks
from xminigrid.core.constants import TILES_REGISTRY, Colors, Tiles
from xminigrid.core.goals import AgentHoldGoal
from xminigrid.core.rules import EmptyRule
from xminigrid.types import RuleSet

from covey.core.errors import InputError
from covey.core.spec import Grid, Image
from covey.envs.checks.conformance import check_env, check_shapes
from covey.envs.suites import rulesets, xland

KEY = jax.random.key(0)
ROOM = "XLand-MiniGrid-R1-9x9"
FORWARD, RIGHT = 0, 1


def hold_the_key():
    key = TILES_REGISTRY[Tiles.KEY, Colors.RED]
    return RuleSet(AgentHoldGoal(key).encode(), EmptyRule().encode()[None], key[None])


def toy_benchmark(count):
    toy = rulesets.toy()
    parts = toy.goal[:count], toy.rules[:count], toy.init_tiles[:count]
    return benchmarks.Benchmark(*parts, num_rules=jnp.ones(count))


def distinct(family):
    parts = [np.reshape(part, (len(part), -1)) for part in jax.tree.leaves(family)]
    return {row.tobytes() for row in np.concatenate(parts, axis=1)}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Every download breaks off part-way, in an empty data folder."""

    def break_off(url, path, reporthook):
        Path(path).write_bytes(b"BZh9")
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(benchmarks, "DATA_PATH", str(tmp_path))
    monkeypatch.setattr(urllib.request, "urlretrieve", break_off)


def test_reaching_the_goal_terminates_with_success_even_on_the_last_step():
    env = xland.make("minigrid-empty-5x5", {"max_steps": 5, "view_size": 3})
    assert env.spec.observation["view"] == Grid(3, 3, 2, symbols=(13, 12))
    actions = jnp.array([FORWARD, FORWARD, RIGHT, FORWARD, FORWARD])[:, None]
    _, steps = jax.jit(
        lambda: jax.lax.scan(lambda state, a: env.step(KEY, state, a), env.reset(KEY)[0], actions)
    )()
    assert steps.terminated.tolist() == [False] * 4 + [True]
    assert steps.metrics["success"].tolist() == [0, 0, 0, 0, 1]
    assert not steps.truncated.any()
    assert steps.observation["direction"][:, 0].argmax(axis=1).tolist() == [1, 1, 2, 2, 2]


def test_the_time_limit_follows_the_size():
    assert xland.make("MiniGrid-Empty-5x5", {"height": 7, "width": 7}).spec.horizon == 4 * 7 * 7


def test_reset_draws_a_ruleset_and_restart_keeps_it():
    env = xland.make(ROOM, {"benchmark": "toy"})

    def twice(key):
        state, _ = env.reset(key)
        return state.world, env.restart(jax.random.fold_in(key, 1), state)[0].world

    first, second = jax.jit(jax.vmap(twice))(jax.random.split(KEY, 32))
    assert len(distinct((first.goal_encoding, first.rule_encoding))) > 8
    np.testing.assert_array_equal(first.goal_encoding, second.goal_encoding)
    np.testing.assert_array_equal(first.rule_encoding, second.rule_encoding)
    assert not np.array_equal(first.grid, second.grid)


def test_evaluation_plays_rulesets_that_training_never_sees():
    env = xland.make(ROOM, {"benchmark": "toy"})
    held_out = env.for_evaluation()
    assert held_out.spec == env.spec
    assert (len(distinct(env.rulesets)), len(distinct(held_out.rulesets))) == (216, 54)
    assert distinct(env.rulesets).isdisjoint(distinct(held_out.rulesets))
    assert distinct(xland.make(ROOM, {"benchmark": "toy"}).rulesets) == distinct(env.rulesets)


def test_a_family_of_two_holds_out_one():
    env = xland.make(ROOM, {"rulesets": toy_benchmark(2)})
    goals = [each.params.ruleset.goal.tolist() for each in (env, env.for_evaluation())]
    assert sorted(goals) == sorted(toy_benchmark(2).goals.tolist())


@pytest.mark.parametrize("options", [{"held_out": 0}, {"ruleset_id": 7}])
def test_with_none_held_out_evaluation_plays_the_same(options):
    env = xland.make(ROOM, {"benchmark": "toy"} | options)
    assert env.for_evaluation() is env


@pytest.mark.parametrize(
    ("options", "goal"),
    [
        ({"benchmark": "toy", "ruleset_id": 7}, rulesets.toy().goal[7]),
        ({"rulesets": hold_the_key()}, hold_the_key().goal),
        ({"rulesets": "py:test_xland:hold_the_key"}, hold_the_key().goal),
    ],
)
def test_one_ruleset_can_be_chosen_or_given(options, goal):
    env = xland.make(ROOM, options)
    check_shapes(env)
    assert env.params.ruleset.goal.tolist() == goal.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MiniGrid-DoorKey-5x5", {}),
        ("MiniGrid-Unlock", {"max_steps": 2000}),
        (ROOM, {"benchmark": "toy", "ruleset_id": 2, "max_steps": 2000}),
    ],
)
def test_steps_equal_xminigrids_own(name, options):
    env = xland.make(name, options)

    def advance(carry, action):
        state, step = env.step(KEY, carry[0], action[None])
        timestep = env.env.step(env.params, carry[1], action)
        found = step.observation["view"][0], step.reward[0]
        return (state, timestep), (found, (timestep.observation, timestep.reward))

    def episode(key):
        start = env.reset(key)[0], env.env.reset(env.params, key)
        return jax.lax.scan(advance, start, jax.random.randint(key, (2000,), 0, 6))[1]

    found, expected = jax.jit(jax.vmap(episode))(jax.random.split(KEY, 16))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert expected[1].any()


@pytest.mark.slow
def test_every_toy_ruleset_can_be_solved():
    env = xland.make(ROOM, {"benchmark": "toy", "held_out": 0, "height": 6, "width": 6})

    def solved(ruleset, key):
        def advance(state, action):
            state, step = env.step(KEY, state, action)
            return state, step.terminated

        state, _ = env.restart(key, xland.XLandState(None, ruleset))
        return jax.lax.scan(advance, state, jax.random.randint(key, (1500, 1), 0, 5))[1].any()

    tries = jax.vmap(jax.vmap(solved, (None, 0)), (0, None))
    assert jax.jit(tries)(jnp.arange(270), jax.random.split(KEY, 3)).any(axis=1).all()


def test_a_search_has_an_object_of_each_colour_and_one_of_them_is_the_goal():
    search = rulesets.search()
    goals, objects = np.asarray(search.goal), np.asarray(search.init_tiles)
    colours = [Colors.RED, Colors.GREEN, Colors.BLUE, Colors.YELLOW]
    assert (objects[..., 1] == colours).all()
    assert ((objects == goals[:, None, 1:3]).all(-1).sum(-1) == 1).all()
    assert [(goals[:, 2] == colour).sum() for colour in colours] == [81, 60, 40, 20]


@pytest.mark.slow
def test_the_rgb_view(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("XLAND_MINIGRID_CACHE", str(tmp_path))
    env = xland.make("MiniGrid-Empty-5x5", {"view": "rgb", "view_size": 3})
    assert env.spec.observation["view"] == Image(96, 96, 3)
    assert capsys.readouterr().out == ""
    check_env(env, steps=10)


def test_a_benchmark_is_downloaded_by_xminigrid(monkeypatch, capsys):
    def deliver(url, path, reporthook):
        benchmarks.save_bz2_pickle(vars(toy_benchmark(10)), path)

    monkeypatch.setattr(urllib.request, "urlretrieve", deliver)
    assert len(xland.make(ROOM, {"benchmark": "trivial-21k"}).rulesets.goal) == 8
    assert capsys.readouterr().out == ""


def test_a_failed_download_says_so_and_leaves_nothing_behind(tmp_path):
    with pytest.raises(InputError, match=r"could not download 'small-1m'.*no route.*benchmark=toy"):
        xland.make(ROOM, {"benchmark": "small-1m"})
    assert not list(tmp_path.iterdir())


def test_a_damaged_benchmark_is_named(tmp_path):
    (tmp_path / "trivial_21k").write_bytes(b"BZh9")
    with pytest.raises(InputError, match=r"cannot read .*trivial_21k.*Delete the file"):
        xland.make(ROOM, {"benchmark": "trivial-21k"})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("MiniGrid-FourRoom", {}, "env.id.*'MiniGrid-FourRooms'"),
        ("MiniGrid-FourRooms", {"viewsize": 5}, "env.options.viewsize.*'view_size'"),
        ("MiniGrid-FourRooms", {"view_size": 4}, "env.options.view_size.*odd"),
        ("MiniGrid-FourRooms", {"view": "text"}, "env.options.view.*'rgb'"),
        ("MiniGrid-FourRooms", {"benchmark": "toy"}, "env.options.benchmark is not an option"),
        ("MiniGrid-FourRooms", {"num_objects": 3}, "env.options.num_objects is not an option"),
        (ROOM, {}, "no goal.*env.options.benchmark"),
        (ROOM, {"benchmark": "trivial"}, "env.options.benchmark.*'trivial-21k'"),
        (ROOM, {"benchmark": "toy", "rulesets": hold_the_key()}, "not both"),
        (ROOM, {"benchmark": "toy", "ruleset_id": 270}, "env.options.ruleset_id.*0 to 269"),
        (ROOM, {"benchmark": "toy", "held_out": 1}, "env.options.held_out.*less than 1"),
        (ROOM, {"rulesets": [1, 2]}, "env.options.rulesets must be.*Found: list"),
        (ROOM, {"rulesets": hold_the_key().replace(rules=EmptyRule().encode())}, r"rules \[n, 7\]"),
    ],
)
def test_bad_input_names_the_setting(name, options, message):
    with pytest.raises(InputError, match=message):
        xland.make(name, options)
