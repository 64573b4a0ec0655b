"""The coordination games, against answers worked out by hand or by quadrature."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import slow

import covey
from covey.envs.games import cee, lever, syncsight
from covey.envs.games.board import DOWN, LEFT, RIGHT, STAY, UP, Walk
from covey.envs.games.game import uniform_to_index, uniform_to_normal

KEY = jax.random.key(0)
NAN = float("nan")
OPTIMISED = {"xla_backend_optimization_level": 2}  # For a program that runs long.
LEVER, CEE, SYNC = lever.make(), cee.make(), syncsight.make()


@cache
def compiled(env, method):
    function = jax.jit(getattr(env, method))
    return lambda *arguments: jax.device_get(function(*arguments))


def step(env, state, *actions, key=KEY):
    return compiled(env, "step")(key, state, np.int32(actions))


@cache
def keys(count):
    return jax.random.split(KEY, count)


@cache
def _resets(env):
    return jax.jit(jax.vmap(env.reset, (0, None)))


def resets(env, **seats):
    """Return the states and the steps of 20,000 resets."""
    seats = {name: np.float32(seats.get(name, own)) for name, own in env.seats.items()}
    return jax.device_get(_resets(env)(keys(20_000), seats))


def one(env, **changes):
    state = jax.tree.map(lambda leaf: leaf[0], resets(env)[0])
    if "cells" in changes:
        state = state._replace(walk=Walk.begin(np.int32(changes.pop("cells"))))
    return state._replace(**{k: np.array(v, getattr(state, k).dtype) for k, v in changes.items()})


def shares(values):
    kinds, counts = np.unique(values, return_counts=True)
    return dict(zip(kinds.tolist(), counts / counts.sum(), strict=True))


def evenly(kinds):
    return pytest.approx(dict.fromkeys(kinds, 1 / len(kinds)), abs=0.012)


def assert_metrics(outcome, **expected):
    assert {k: float(outcome.metrics[k]) for k in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("env", [
    slow(lever.make(horizon=3, other_play=True, noise="random", noise_error=1, means=[1, 2, 3, 4])),
    cee.make(view=[3, 1], delay=[1, "random"], start_x=[0, 7], show_boxes=True, metrics="main"),
    slow(syncsight.make(sight="random", width=3, column_noise=[1, 2, 3])),
], ids=["lever", "cee", "syncsight"])  # fmt: skip
def test_the_games_follow_the_protocol(env):
    covey.check_env(env, steps=40)


def test_the_extreme_draws_stay_in_range():
    extremes = np.float32([0, 1 - 2.0**-23])
    counts = np.arange(1, 5000)[:, None]
    assert_array_equal(uniform_to_index(counts, extremes), np.c_[0 * counts, counts - 1])
    assert_allclose(uniform_to_normal(extremes), [-5.4, 5.4], atol=0.15)


# The lever game.

ITERATED = lever.make(horizon=16, other_play=True)


def greedy(seen, action, coin):
    return seen[:, :3].argmax(1)


def third(seen, action, coin):
    theirs = seen[:, 4].astype(int)
    return jnp.where(theirs == action, action, 3 - action - theirs)


def coin_toss(seen, action, coin):
    return jnp.where(coin, action, seen[:, 4].astype(int))


def lever_episode(env, opening, later, key, noise):
    """Return the first round's reward, whether that round was a miss, and the episode's return."""

    def play(carry, coin):
        state, action = carry
        state, outcome = env.step(key, state, action)
        action = later(outcome.observation, action, coin)
        return (state, action), (outcome.reward, outcome.metrics["non_coord"])

    state, first = env.reset(key, {"noise": noise})
    coins = (jax.random.bits(jax.random.fold_in(key, 1), (2,)) >> np.uint32(range(16))[:, None]) % 2
    start = (state, opening(first.observation, None, None))
    rewards, missed = jax.lax.scan(play, start, coins[: env.horizon])[1]
    return rewards[0], missed[0], rewards.sum()


@cache
def lever_games(env, opening, later):
    games = jax.jit(
        jax.vmap(partial(lever_episode, env, opening, later), (0, None)), compiler_options=OPTIMISED
    )
    return lambda *noise: jax.device_get(games(keys(100_000), np.float32(noise)))


@pytest.mark.parametrize(("noise", "match", "on_matches", "once", "by_third", "by_coin"), [
    ((0, 0), 1, 6.6926, 6.693, 107.08, 107.08),
    ((0.5, 0.5), 0.8390, 5.7324, 5.410, 100.33, 103.81),
    ((1, 1), 0.7054, 4.8578, 4.269, 93.73, 99.73),
    ((2, 2), 0.5346, 3.6249, 2.694, 84.61, 92.14),
    ((3, 3), 0.4505, 2.9536, 1.855, 80.24, 86.85),
    ((5, 5), 0.3839, 2.3619, 1.130, 77.17, 81.06),
    ((10, 10), 0.3472, 1.9607, 0.655, 75.81, 75.96),
    ((0, 2), 0.6441, 4.4491, 3.737, 90.69, 97.70),
    ((0, 5), 0.4771, 3.2708, 2.225, 82.24, 90.70),
    ((NAN, NAN), 0.5155, 3.4470, 2.478, 83.97, 90.18),
])  # fmt: skip
def test_scripted_lever_policies_earn_what_quadrature_says(
    noise, match, on_matches, once, by_third, by_coin
):
    reward, missed, total = lever_games(ITERATED, greedy, third)(*noise)
    assert 1 - missed.mean() == pytest.approx(match, abs=0.006)
    assert (reward * ~missed).mean() == pytest.approx(on_matches, abs=0.06)
    assert reward.mean() == pytest.approx(once, abs=0.06)
    assert total.mean() == pytest.approx(by_third, abs=0.5)
    total = lever_games(ITERATED, greedy, coin_toss)(*noise)[2]
    assert total.mean() == pytest.approx(by_coin, abs=0.5)


@pytest.mark.parametrize(("env", "same", "different"), [(LEVER, 5, -2), (ITERATED, 1 / 3, 1 / 3)])
def test_a_convention_about_labels_pays_only_without_other_play(env, same, different):
    states = resets(env, noise=[5, 5])[0]
    pay = jax.jit(jax.vmap(lambda state, actions: env.step(KEY, state, actions)[1].reward))
    at_random = np.random.default_rng(0).integers(3, size=(20_000, 2))
    for actions, expected in (([1, 1], same), ([0, 2], different), (at_random, 1 / 3)):
        rewards = np.asarray(pay(states, np.broadcast_to(actions, (20_000, 2))))
        assert rewards.mean() == pytest.approx(expected, abs=0.08)
    assert states.payoffs.max(1).mean() == pytest.approx(6.6926, abs=0.04)


def test_the_worked_lever_example():
    env, levers = lever.make(horizon=2, show_reward=True), [(2, 0, 1), (1, 2, 0)]
    state = one(LEVER, payoffs=[3, 7, 5], views=[[3, 7, 5]] * 2, levers=levers)
    _, matched = step(env, state, 2, 0)
    assert matched.reward == 7 and not matched.terminated
    assert_metrics(matched, true_action1=1, true_action2=1, non_coord=0, both_best=1, both_worst=0)

    state, missed = step(env, state, 0, 0)
    assert missed.reward == -2
    assert_array_equal(missed.observation[0], [5, 3, 7, -2, 2, 5, 5, 5, 2, 0, 0])
    assert_array_equal(missed.observation[1], [7, 5, 3, -2, 1, 5, 5, 5, 2, 0, 0])
    assert_metrics(missed, non_coord=1, agent_1_middle=1, agent_2_best=1, both_best=0)
    assert_metrics(missed, max_reward=7, reward_delta=9, agent_1_best=0, agent_2_middle=0)

    # Agent 0 now takes the true best lever for the worst. Ranks follow levers, not actions.
    _, last = step(env, state._replace(views=np.float32([[3, 1, 5], [3, 7, 5]])), 2, 0)
    assert last.terminated and last.observation[0, 3] == 7
    assert_metrics(last, agent_1_best=1, agent_1_best_seen=0, agent_1_worst_seen=1)
    assert_metrics(last, agent_2_best_seen=1, total_reward=5, regret=1 - 5 / (2 * 6.692569))


def test_a_lever_episode_begins_as_specified():
    state, first = resets(LEVER, noise=[0.7, 3])
    assert_allclose(first.observation[0, :, 3:], [
        [0, -1, 5, 5, 5, 2, 0.7, 3], [0, -1, 5, 5, 5, 2, 3, 0.7]
    ])  # fmt: skip
    assert_allclose((state.views - state.payoffs[:, None]).std((0, 2)), [0.7, 3], rtol=0.02)
    assert step(LEVER, one(LEVER), 0, 0)[1].terminated

    env = lever.make(means=[1, 2, 3], spread=0, other_play=True, noise_error=1, show_reward=True)
    state, first = resets(env)
    assert_array_equal(first.observation[..., 5:8], first.observation[..., :3])
    assert (first.observation[..., 3] == -2).all()
    assert_allclose(np.cov(first.observation[..., 10].T), np.eye(2), atol=0.04)
    orders = shares(state.levers.reshape(-1, 6) @ 3 ** np.arange(6))
    assert len(orders) == 36 and orders == evenly(orders)


def test_hidden_fields_keep_their_slots():
    env = lever.make(noise=1, show_partner=False, show_prior=False, show_noise=False)
    assert_array_equal(step(env, one(LEVER, noise=[1, 1]), 1, 2)[1].observation[:, 3:], 0)


# The Coordinated Exploration Environment.


@cache
def _fixture():
    views = [(19.5, 10, 12.5), (22, 8.5, 9)]
    boxes = [(5, 7), (0, 2), (3, 4)]
    return one(CEE, boxes=boxes, payoffs=[21, 9, 11], views=views, visited=np.zeros((2, 3)))


def fixture(cells=((0, 0), (0, 0)), **changes):
    changes = {name: np.int32(value) for name, value in changes.items()}
    return _fixture()._replace(walk=Walk.begin(np.int32(cells)), **changes)


def test_the_first_steps_of_cee():
    state, pad = fixture(), [0] * 9
    first = compiled(CEE, "observe")(state)
    assert first.observation[0].tolist() == [
        0,
        20,
        10,
        10,
        0,
        2,
        0,
        0,
        19.5,
        10,
        12.5,
        0,
        0,
        0,
        *pad,
    ]
    assert first.legal[0].tolist() == [1, 0, 1, 0, 1]
    outcomes = []
    for actions, reward, regret, slots in [
        ((UP, UP), -2, 1.0922, [1, 20, 10, 10, 0, 2, 0, 1, 19.5, 10, 12.5, 0, 1, 0]),
        ((UP, UP), 9, 0.5851, [2, 20, 10, 10, 0, 2, 0, 2, 19.5, 10, 12.5, 0, 2, 10]),
        ((RIGHT, STAY), -2, 1.0922, [3, 20, 10, 10, 0, 2, -1, -1, 19.5, 10, 12.5, 1, 2, 0]),
    ]:
        state, outcome = step(CEE, state, *actions)
        assert outcome.reward == reward and outcome.observation[0].tolist() == slots + pad
        assert_metrics(outcome, regret=regret, reward=reward)
        outcomes.append(outcome)
    assert_metrics(outcomes[1], low_reward_box_coord=1, mid_reward_box_coord=0, agent_pos_coord=1)
    assert outcome.observation[1, 13] == 8.5
    assert {name: float(x) for name, x in outcome.metrics.items()} == pytest.approx({
        "reward": -2, "total_reward": 5, "max_reward": 21, "reward_delta": 23, "regret": 1.0922,
        "true_action1": RIGHT, "true_action2": STAY, "non_coord": 1, "agent_pos_coord": 0,
        "agent1_pos_x": 1, "agent1_pos_y": 2, "agent2_pos_x": 0, "agent2_pos_y": 2,
        "high_reward": 21, "high_reward_box_pos": 12, "high_reward_box_coord": 0,
        "mid_reward": 11, "mid_reward_box_pos": 7, "mid_reward_box_coord": 0,
        "low_reward": 9, "low_reward_box_pos": 2, "low_reward_box_coord": 0,
        "agent_1_reward_box_stepped_on": 1, "agent_2_reward_box_stepped_on": 1,
        "agent_1_key": 0, "agent_2_key": 0,
        "agent_1_stationary_reward": 0, "agent_2_stationary_reward": 0,
        "last_non_stationary_move": 3, "both_agent_coord_before_stationary": 3,
    }, abs=1e-4)  # fmt: skip


def test_each_agent_sees_by_its_own_view():
    observe = compiled(cee.make(view=[3, 1], show_boxes=True), "observe")
    seen = observe(fixture([(0, 1), (0, 2)])).observation
    assert seen[0, 13:22].tolist() == [-1, 0, 0, -1, 0, 0, -1, 10, 0]
    assert seen[1, 13:22].tolist() == [0, 0, 0, 0, 8.5, 0, 0, 0, 0]
    assert seen[:, 6:8].tolist() == [[0, 2], [-1, -1]]
    assert seen[1, 22:].tolist() == [5, 0, 3, 7, 2, 4, 22, 8.5, 9]
    assert observe(fixture([(0, 0), (1, 2)])).observation[0, 6:8].tolist() == [-1, -1]


def test_borders_and_delays_hold_even_if_the_mask_is_ignored():
    state, outcome = step(CEE, fixture([(7, 7), (0, 0)], delay=[1, 2]), UP, LEFT)
    assert outcome.legal.tolist() == [[0, 1, 0, 1, 1], [0, 0, 0, 0, 1]]
    assert state.walk.cells.tolist() == [[7, 7], [0, 0]]
    assert_metrics(outcome, true_action1=STAY, last_non_stationary_move=0, agent_1_key=1)
    assert step(CEE, state, DOWN, UP)[0].walk.cells.tolist() == [[7, 6], [0, 0]]


SAFE, DIRECT = [UP] * 32, [RIGHT] * 5 + [UP] * 7
BY_KEY = [RIGHT] * 7 + [UP] * 7 + [LEFT] * 2


@pytest.mark.parametrize(("plans", "changes", "total", "last"), [
    (([], []), {}, -102, {"reward": -40}),
    ((SAFE, SAFE), {}, 77, {"reward": 3, "agent_2_stationary_reward": 1}),
    ((SAFE, SAFE), {"boxes": [(5, 7), (1, 2), (3, 4)]}, 66, {}),
    ((SAFE, SAFE), {"boxes": [(0, 7), (1, 2), (3, 4)]}, 6 * -2 + 26 * 21, {}),
    ((SAFE, SAFE), {"delay": [1, 2]}, 51, {}),
    ((SAFE, SAFE), {"delay": [1, 4]}, 21, {}),
    ((SAFE, []), {}, -18, {"reward": -18.5, "agent_2_stationary_reward": 0}),
    ((DIRECT, DIRECT), {}, 419, {"high_reward_box_coord": 1}),
    ((BY_KEY, BY_KEY), {}, 1041, {"regret": -1.9042}),
    ((BY_KEY, DIRECT), {}, 327, {"agent_1_key": 1, "agent_2_key": 0}),
    (([RIGHT] * 16 + [UP] * 16,) * 2, {"delay": [4, 4]}, -102, {"agent1_pos_x": 4}),
])  # fmt: skip
def test_whole_episodes_of_cee(plans, changes, total, last):
    state, outcomes = fixture(**changes), []
    for actions in zip(*((plan + [STAY] * 32)[:32] for plan in plans), strict=True):
        state, outcome = step(CEE, state, *actions)
        outcomes.append(outcome)
    assert sum(outcome.reward for outcome in outcomes) == total
    assert [bool(outcome.terminated) for outcome in outcomes] == [False] * 31 + [True]
    assert_metrics(outcome, total_reward=total, **last)
    both_keys = [time >= 14 and plans == (BY_KEY, BY_KEY) for time in range(1, 33)]
    assert [outcome.observation[1, 4] for outcome in outcomes] == both_keys


def test_boxes_lie_on_three_different_cells_of_their_region():
    state, _ = resets(CEE)
    cells = state.boxes[..., 0] + 8 * state.boxes[..., 1]
    assert (np.diff(np.sort(cells)) > 0).all() and state.boxes[..., 0].max() == 7
    for box in cells.T:
        assert shares(box) == pytest.approx(dict.fromkeys(range(16, 64), 1 / 48), abs=0.004)
    assert_allclose(state.payoffs.mean(0), [20, 10, 10], atol=0.05)
    assert_allclose(state.payoffs.std(0), 2, atol=0.05)
    errors = (state.views - state.payoffs[:, None]).reshape(-1, 6)
    assert_allclose(np.cov(errors.T), 4 * np.eye(6), atol=0.15)


def test_fixed_boxes_and_random_starts():
    state, _ = resets(cee.make(fixed_boxes=True, start_x=[6, 7], start_y=[1, 3]))
    assert (state.boxes == [(7, 1), (7, 2), (7, 3)]).all()
    assert shares(state.walk.cells @ [10, 1]) == evenly([61, 62, 63, 71, 72, 73])
    assert_array_equal(state.visited.any(2), state.walk.cells[..., 0] == 7)


def test_the_safe_plan_earns_its_expectation():
    # On 5 × 5 at delay 2, they stand on (0, 2) and (0, 3) for two steps each, then on the safe
    # cell for 26. Each holds a box, worth 40/3 on average, one time in five.
    expected = 2 * -2 + 4 * (0.8 * -2 + 8 / 3) + 26 * (0.8 * 3 + 8 / 3)
    earned = cee.safe_plan_return(cee.make(width=5, height=5, delay=2), 20_000)
    assert earned == pytest.approx(expected, abs=3)


# SyncSight.


def on_a_box(cells=((1, 2), (1, 2)), sight=(4, 4)):
    return one(
        SYNC,
        cells=cells,
        sight=sight,
        partner_sight=[5, 3],
        codes=[6, 11],
        rows=[0, 2, 1, 1, 2, 0],
        payoffs=[4, 7.5, 12, 16, 25, 24],
        views=[[0, 8, 0, 0, 0, 0], [0, 6.5, 0, 0, 0, 0]],
    )


def test_syncsight_shows_the_code_only_within_range():
    observe, unused = compiled(SYNC, "observe"), [-1] * 4
    seen = observe(on_a_box()).observation
    assert seen[0].tolist() == [0, 11, *unused, 2, 1, 2, 1, 2, 4, 5, 0, 8, -1, -1, -1, -1]
    assert seen[1].tolist() == [0, 6, *unused, 2, 1, 2, 1, 2, 4, 3, 0, 6.5, -1, -1, -1, -1]
    short = observe(on_a_box(sight=(4, 2))).observation
    assert_array_equal(short[0], seen[0])
    assert short[1, [1, 7, 8, 9, 10, 11]].tolist() == [-1, -1, -1, 1, 2, 2]

    apart = observe(on_a_box([(1, 0), (2, 2)], sight=(4, 3)))
    assert apart.observation[:, 7:11].tolist() == [[2, 2, 1, 0], [-1, -1, 2, 2]]
    assert apart.observation[0, 13:].tolist() == [-1, 0, 0, 8, -1, -1]
    assert apart.legal.tolist() == [[1, 0, 1, 1] + [1] * 9, [0, 1, 1, 1] + [1] * 9]


def test_syncsight_pays_for_both_codes_on_one_box():
    _, paid = step(SYNC, on_a_box(), 11, 6)
    assert paid.reward == 7.5
    assert_metrics(paid, agent_comm_coord=1, agent_reward_box_coord=1, regret=1 - 7.5 / 25.69257)
    assert_metrics(paid, max_reward=25, best_box_x=4, best_box_y=2, last_column_reward=24)
    assert_metrics(paid, true_action1=STAY, non_coord=0, last_non_stationary_move=0)
    assert step(SYNC, on_a_box(), 6, 11)[1].reward == -1

    _, empty = step(SYNC, on_a_box([(1, 1), (1, 1)]), 11, 6)
    assert empty.reward == -1
    assert_metrics(empty, agent_comm_coord=1, agent_pos_coord=1, agent_reward_box_coord=0)
    _, moved = step(SYNC, on_a_box(), UP, RIGHT)
    assert_metrics(moved, agent1_pos_y=2, agent2_pos_x=2, agent_1_last_move=0, agent_2_last_move=1)


def test_guessing_the_code_and_drawing_the_next():
    state, codes = on_a_box(), range(4, 13)
    pay = np.array([[step(SYNC, state, a, b)[1].reward for b in codes] for a in codes])
    assert pay[11 - 4].mean() == pytest.approx((7.5 - 8) / 9)
    assert pay.mean() == pytest.approx((7.5 - 80) / 81)

    drawn = jax.jit(jax.vmap(lambda key: SYNC.step(key, state, jnp.array([4, 4]))[0].codes))
    pairs = np.asarray(drawn(keys(20_000))) @ [100, 1]
    assert shares(pairs) == evenly([100 * a + b for a in codes for b in codes])
    ended = []
    for _ in range(16):
        state, outcome = step(SYNC, state, STAY, STAY)
        ended.append(bool(outcome.terminated))
    assert ended == [False] * 15 + [True] and outcome.reward == -1


def test_a_syncsight_episode_begins_as_specified():
    state, first = resets(SYNC, sight=[2, NAN])
    assert_allclose(state.payoffs.mean(0), [4, 8, 12, 16, 20, 24], atol=0.05)
    assert state.payoffs.max(1).mean() == pytest.approx(24.10, abs=0.05)
    assert shares(state.rows) == evenly(range(3)) and shares(state.codes) == evenly(range(4, 13))
    assert shares(state.walk.cells @ [3, 1]) == evenly(range(18))

    sight = first.observation[..., 11]
    errors = first.observation[..., 12] - sight[:, ::-1]
    assert shares(errors) == pytest.approx({-2: 0.1, -1: 0.15, 0: 0.5, 1: 0.15, 2: 0.1}, abs=0.01)
    assert abs(np.corrcoef(errors.T)[0, 1]) < 0.03
    # A drawn range and a fixed one follow one rule.
    assert_array_equal(first.observation[..., 1] > 0, state.walk.cells[..., :1].sum(1) < sight)

    state, first = resets(syncsight.make(width=2, column_noise=[0.5, 2], noise=[1, 2]))
    assert_allclose((state.views - state.payoffs[:, None]).std(0), [[0.5, 2], [1, 4]], rtol=0.03)
    assert first.observation[0, :, 6].tolist() == [0.5, 1]


# Settings for each seat.


@pytest.mark.parametrize(("env", "name", "choices"), [
    (LEVER, "noise", [0, 0.5, 1, 2, 3, 4, 5, 10]),
    (CEE, "noise", [0, 0.5, 1, 2, 3, 4, 5, 10]),
    (CEE, "delay", [1, 2, 4]),
    (SYNC, "sight", [2, 4, 6, 8, 10, 12]),
])  # fmt: skip
def test_a_reset_takes_each_seats_setting_or_draws_it(env, name, choices):
    values = getattr(resets(env, **{name: [3, NAN]})[0], name)
    assert (values[:, 0] == 3).all() and shares(values[:, 1]) == evenly(choices)
    both = getattr(resets(env, **{name: [NAN, NAN]})[0], name)
    assert shares(both @ [100, 1]) == evenly([100 * a + b for a in choices for b in choices])
    later, _ = step(env, one(env, **{name: [3, 4]}), 0, 0)
    assert getattr(later, name).tolist() == [3, 4]


def test_options_give_the_seats():
    assert CEE.seats == {"noise": (2, 2), "delay": (1, 1)}
    assert SYNC.seats == {"noise": (2, 2), "sight": (8, 8)} and LEVER.seats == {"noise": (0, 0)}
    env = cee.make(delay=[4, "Random"], delay_choices=[3], noise="1e-1")
    assert_array_equal(list(env.seats.values()), [(0.1, 0.1), (4, NAN)])
    assert compiled(env, "reset")(KEY)[0].delay.tolist() == [4, 3]


@pytest.mark.parametrize(("game", "options", "message"), [
    (lever, {"noise": -1}, "noise: should be a number of 0 or more, the word random, or a pair"),
    (lever, {"noise": [1, 2, 3]}, r"noise: .* not \[1, 2, 3\]"),
    (lever, {"noise": NAN}, "noise: should be"),
    (lever, {"otherplay": True}, "otherplay is not an option.*'other_play'"),
    (cee, {"delay": 1.5}, "delay: should be a whole number"),
    (cee, {"delay": [1, 0]}, "delay: should be a whole number"),
    (cee, {"delay_choices": []}, "delay_choices"),
    (cee, {"view": 2}, "view: should be odd"),
    (cee, {"start_x": [0, 15]}, "start_x: .* within 0 to 7"),
    (cee, {"box_y": [5, 3]}, "box_y"),
    (cee, {"key_cell": [8, 0]}, "key_cell: .* not on the 8 × 8 board"),
    (cee, {"height": 2}, "height: .* no room for three boxes"),
    (cee, {"height": 3, "fixed_boxes": True}, "height: .* no room"),
    (syncsight, {"column_noise": [1]}, "column_noise: .* each of 6 columns"),
])  # fmt: skip
def test_bad_options_are_named(game, options, message):
    with pytest.raises(covey.InputError, match=f"env.options.{message}"):
        game.make(**options)
