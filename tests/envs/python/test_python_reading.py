"""Python environments are read as they define themselves: teams, wrappers, masks and endings."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import competitive_games
import gymnasium
import misleading_envs
import numpy as np
import pettingzoo
import pytest
import third_party_envs
from adapters import play
from gymnasium import wrappers
from inspections import TINY, detected_team_reward, inspected
from misleading_envs import Cue, OneDoor, Paid
from paths import ROOT

import covey
from covey import InputError
from covey.envs.config import EnvConfig
from covey.envs.python import atari
from covey.envs.python.adapter import Adapter
from covey.envs.python.making import build, make_gym, make_pettingzoo
from covey.envs.python.protocol import AdapterOptions
from covey.envs.python.vector_env import VectorEnv
from covey.planning.task import make_task


def opened(factory, **settings):
    """Return the adapter that a worker would hold for this environment."""
    spec, report = inspected(factory, **settings)
    found = {"ignored_masks": report.ignored_masks, "reads_raw_rewards": report.reads_raw_rewards}
    options = AdapterOptions(**settings | found | {"agents": spec.agents})
    return Adapter(build(factory, {}, options), replace(spec, horizon=spec.horizon or 999), options)


# Teams.

PAIRS = {"first_third": (0, 2), "second_fourth": (1, 3)}
EACH = {"first": (0,), "second": (1,)}


@pytest.mark.parametrize(
    ("name", "rule", "groups"),
    [
        ("atari/boxing-v2", None, EACH),
        ("pettingzoo.atari.ice_hockey_v2", None, EACH),
        ("atari/maze_craze_v3", None, EACH),
        ("ATARI/flag_capture-v2", None, EACH),
        ("atari/warlords-v3", None, EACH | {"third": (2,), "fourth": (3,)}),
        ("atari/foozpong-v3", None, PAIRS),
        ("atari/entombed_cooperative-v3", "sum", EACH),
        ("mpe/simple_crypto-v3", None, {"eve": (0,), "alice_bob": (1, 2)}),
        ("mpe2.simple_world_comm_v3", None, {"adversary": (0, 1, 2, 3), "agent": (4, 5)}),
        ("mpe2.simple_speaker_listener_v4", "sum", {"speaker": (0,), "listener": (1,)}),
        ("classic/rps-v2", None, None),
    ],
)
def test_the_teams_of_known_games_are_found_without_a_step(name, rule, groups, monkeypatch):
    monkeypatch.delattr(Adapter, "step")
    monkeypatch.setattr("covey.envs.python.inspection._SEEDS", (1,))  # An Atari reset is slow.
    spec, report = inspected(partial(make_pettingzoo, name))
    assert (spec.team_reward, spec.groups, report.team_reward_known) == (rule, groups, True)


@pytest.mark.slow
def test_every_game_of_pettingzoo_and_mpe2_is_known():
    from covey.envs.python.known_games import known_game

    pytest.importorskip("mpe2")
    teams = set()
    for name in pettingzoo.aec_registry:
        try:
            env = make_pettingzoo(name)
        except (InputError, ImportError):  # It needs a package that is not installed.
            continue
        if name != "mpe/simple-v3" and not known_game(env).opposed:
            teams.add(name.split("/")[1].split("-")[0])
    assert teams - {"hanabi", "multiwalker"} == {
        *("entombed_cooperative", "cooperative_pong", "knights_archers_zombies", "pistonball"),
        *("pursuit", "collect_treasure", "simple_formation", "simple_line", "simple_reference"),
        *("simple_speaker_listener", "simple_spread"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["foozpong_v3", "quadrapong_v4", "volleyball_pong_v3"])
def test_the_pairs_of_four_player_pong_are_those_that_the_console_pays_alike(name):
    name, options = atari.parse(name, {})
    adapter = opened(partial(atari.make, name, **options))
    assert adapter.spec.groups == PAIRS
    adapter.reset(0)
    while not (paid := adapter.step(np.ones(4, int))["reward"]).any():
        pass
    assert paid[0] == paid[2] != paid[1] == paid[3]


def test_magent2s_armies_are_opposed():
    pytest.importorskip("magent2")
    spec, _ = inspected(partial(make_pettingzoo, "magent2.environments.battle_v4", map_size=12))
    assert spec.opposed
    assert list(spec.groups) == ["red", "blue"]


def win(generator):
    return generator.permutation([1, -1])


RULES = {
    "zero sum": (lambda a, t, g: (win(g), True), "opposed"),
    "a win, and a cost of time": (lambda a, t, g: ((t == 9) * win(g) - 0.01, t == 9), "opposed"),
    "a rare win": (lambda a, t, g: ((g.random() < 0.01) * win(g), True), "opposed"),
    "a common reward": (lambda a, t, g: ([a[0] * a[1]] * 2, True), "sum"),
    "a common distance": (lambda a, t, g: (-g.random() - 0.1 * np.array(a), t == 9), "sum"),
    "each for its own cue": (lambda a, t, g: (g.random(2) < 0.3, t == 9), "sum"),
    "no reward": (lambda a, t, g: ([0, 0], t == 4), "unknown"),
    "a race that nobody ends": (lambda a, t, g: ([-0.01] * 2, t == 50), "unknown"),
    "costs of their own": (lambda a, t, g: (-0.1 * np.array(a), t == 50), "unknown"),
    "one prize": (lambda a, t, g: (win(g) > 0, True), "unknown"),
    "a helper's cost": (lambda a, t, g: ([a[0], -0.1 * a[0]], True), "unknown"),
    "a dilemma": (lambda a, t, g: ([2 * a[1] - a[0], 2 * a[0] - a[1]], True), "unknown"),
    "a duel that pays for life": (
        lambda a, t, g: (win(g), True) if g.random() < 0.05 else ([1, 1], False),
        "unknown",
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_other_games_are_read_only_on_decisive_evidence(name):
    rule, expected = RULES[name]
    assert (
        detected_team_reward(lambda: Paid(lambda *x: (np.float64((y := rule(*x))[0]), y[1])))
        == expected
    )


def test_opponents_are_found_behind_gymnasium_in_turns_and_in_named_teams(monkeypatch):
    assert (
        detected_team_reward(misleading_envs.Pennies)
        == detected_team_reward(competitive_games.Knockout)
        == detected_team_reward(competitive_games.Pennies)
        == "opposed"
    )

    def two_against_two(actions, time, generator):
        return np.repeat(win(generator), 2), True

    assert (
        detected_team_reward(partial(Paid, two_against_two, ["a_0", "a_1", "b_0", "b_1"]))
        == "opposed"
    )
    assert (
        detected_team_reward(partial(Paid, two_against_two, ["p_0", "p_1", "p_2", "p_3"]))
        == "unknown"
    )
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert (
        detected_team_reward(partial(make_pettingzoo, "own_pettingzoo"))
        == detected_team_reward(third_party_envs.Pair)
        == "sum"
    )


def test_unknown_teams_are_refused_before_anything_is_written():
    env = covey.make_env("py:misleading_envs:Relay")
    with pytest.raises(InputError, match=r"^env\.team_reward: .*opposed.*shared.*sum"):
        covey.train("ppo", env=env, out="run")
    assert not Path("run").exists()
    assert make_task(EnvConfig(team_reward="shared"), env).spec.team_reward == "shared"


@pytest.mark.slow
def test_a_stored_run_keeps_its_teams_where_play_would_no_longer_show_them():
    run = covey.train("ppo", env="py:misleading_envs:agreeing", out="run", **TINY)
    assert run.evaluate(["env.options.chance=0"])["return"] == 0
    with pytest.raises(InputError, match=r"env\.team_reward"):
        make_task(EnvConfig(id="py:misleading_envs:agreeing", options={"chance": 0}))


def test_a_setting_overrules_only_its_own_guess():
    assert (
        detected_team_reward(third_party_envs.TwoHands, agents=2)
        == detected_team_reward(third_party_envs.Crew, agents=2)
        == "shared"
    )
    assert detected_team_reward(misleading_envs.Pennies, agents=2) == "opposed"
    crypto = partial(make_pettingzoo, "mpe/simple_crypto-v3")
    assert inspected(crypto, detects_opponents=False)[0].groups == inspected(crypto)[0].groups


# Wrappers.


def test_a_running_normaliser_is_left_to_the_policy_and_scores_are_the_environments_own():
    adapter = opened(lambda: wrappers.FrameStackObservation(misleading_envs.normalised(Cue()), 2))
    for seed in range(3):
        record = adapter.reset(seed)
        while not adapter.ended:
            cue = record["observation"][0, -1, 0]
            assert cue in (100, 110, 120)
            record = adapter.step(np.array([(cue - 100) // 10], int))
            assert record["scores"].tolist() == [25, 25]
            assert 0 < record["reward"][0] <= 10
    assert inspected(lambda: misleading_envs.normalised(Cue()))[1].warnings == ()


def test_scores_add_up_skipped_frames_and_come_from_beneath_pettingzoos_wrappers():
    scaled = wrappers.TransformReward(third_party_envs.Echo(), lambda reward: 7.0)
    records = play(opened(lambda: wrappers.MaxAndSkipObservation(Cue(), 4)))
    assert records["scores"][-1, 0] == records["reward"][-1, 0] > 0
    assert set(play(opened(lambda: scaled))["scores"][1:, 0]) <= {0, 1}

    clips = pettingzoo.utils.wrappers
    records = play(
        opened(lambda: clips.ClipRewardParallelV1(competitive_games.Pennies(), -0.5, 0.5))
    )
    assert records["reward"][-1].tolist() == [0.5, -0.5]
    assert records["scores"][-1].tolist() == [0, 1, -1]
    records = play(opened(lambda: clips.ClipRewardV1(competitive_games.Knockout(), -0.5, 0.5)), 1)
    assert records["scores"].sum(0).tolist() == [0, -1, -1, 2]


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (misleading_envs.RunningPeak, "what RunningPeak shows depends on earlier episodes"),
        (
            lambda env: misleading_envs.Noisy(wrappers.NormalizeObservation(env)),
            "Noisy changes norm",
        ),
    ],
)
def test_a_wrapper_whose_state_cannot_be_reloaded_is_refused_by_name(wrap, message):
    with pytest.raises(InputError, match=message):
        inspected(lambda: wrappers.TimeLimit(wrap(Cue()), 9))


@pytest.mark.parametrize(
    "wrap",
    [
        misleading_envs.Noisy,
        wrappers.RecordEpisodeStatistics,
        wrappers.TimeAwareObservation,
        partial(wrappers.DelayObservation, delay=1),
        partial(wrappers.StickyAction, repeat_action_probability=0.5),
    ],
)
def test_wrappers_that_begin_each_episode_afresh_are_accepted(wrap):
    assert inspected(lambda: wrap(wrappers.TimeLimit(Cue(), 9)))[1].stateful_reward_wrapper is None


@pytest.mark.slow
def test_a_policy_may_not_see_rewards_that_depend_on_earlier_episodes():
    env = {"id": "py:misleading_envs:Cue", "wrappers": ["py:gymnasium.wrappers:NormalizeReward"]}
    with pytest.raises(InputError, match=r"previous_reward: the rewards of NormalizeReward"):
        covey.train("ppo", ["algo.network.previous_reward=true"], env=env, out="run")


@pytest.mark.slow
def test_a_normalised_task_scores_the_same_in_training_reloaded_resumed_and_played():
    env = {"id": "py:misleading_envs:Cue", "wrappers": ["py:misleading_envs:normalised"]}
    brief = {"points": 1, "episodes": 4, "greedy": True}
    run = covey.train("ppo", env=env, total_steps=4e4, eval=brief, shards=1, out="run")
    assert run.result["return"] == covey.load_run("run").evaluate()["return"] == 100
    assert 80 < run.metrics()[-1]["train/return"] <= 100
    assert covey.resume("run", total_steps=4.2e4).result["return"] == 100
    for seed in range(3):
        player = covey.Player(run, env := misleading_envs.normalised(Cue()))
        seen, _ = env.reset(seed=seed)
        assert player.act(seen) == env.unwrapped.cue


@pytest.mark.parametrize("place", ["method", "info", "observation"])
@pytest.mark.parametrize("wrap", [misleading_envs.Mirror, misleading_envs.MirrorInStep])
def test_a_mask_is_not_read_through_a_wrapper_that_changes_actions(place, wrap):
    adapter = opened(lambda: wrappers.TimeLimit(wrap(OneDoor(place)), 9))
    assert adapter.reset(0)["legal"].all()
    assert adapter.step(np.array([2]))["reward"] == 1


def test_a_mask_is_read_where_it_fits_the_actions():
    rewritten = opened(lambda: misleading_envs.MirrorWithMask(OneDoor("info")))
    assert rewritten.reset(0)["legal"].tolist() == [[False, False, True]]
    for wrap in (
        wrappers.NormalizeReward,
        partial(wrappers.StickyAction, repeat_action_probability=0.5),
    ):
        kept = opened(lambda wrap=wrap: wrap(OneDoor()))
        assert kept.reset(0)["legal"].tolist() == [[True, False, False]]


# What is asked of an environment.


@pytest.mark.slow
def test_only_a_learner_that_reads_the_global_state_asks_for_it():
    env = {"id": "py:misleading_envs:Stateless", "team_reward": "sum"}
    assert covey.train("ppo", env=env, out="run", **TINY).result["agent_returns"] == [6, 4]
    with pytest.raises(InputError, match=r"mappo reads .*no state.*env\.global_state=false"):
        covey.train("mappo", env=env | {"options": {"fails_at": 0}}, out="other", **TINY)


def test_an_environment_need_have_no_state_once_its_episode_is_over():
    records = play(opened(partial(misleading_envs.Stateless, 6), detects_opponents=False))
    assert records["state"].ravel().tolist() == [0, 1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize(
    "books", ["tidy", "stale rewards", "only sums", "no sums", "sums never cleared"]
)
def test_a_turn_based_game_pays_each_reward_once_and_need_show_only_the_mover(books):
    records = play(opened(partial(misleading_envs.Relay, True, books), detects_opponents=False))
    assert records["reward"].sum(0).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("away", "alive", "paid"), [(2, [1, 1, 0, 0, 1, 1, 1], 4), (0, [1, 1, 0, 1, 1, 1, 1], 6)]
)
def test_an_agent_that_comes_back_plays_again(away, alive, paid):
    records = play(opened(partial(misleading_envs.Respawning, away), detects_opponents=False))
    assert records["alive"][:, 1].tolist() == alive
    assert records["reward"].sum(0).tolist() == [6, paid]
    assert records[-1]["truncated"]
    assert records["observation"][-1].argmax(-1).tolist() == [5, 5]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("lbforaging:Foraging-8x8-2p-2f-coop-v3", {}, 50),
        ("rware:rware-tiny-2ag-v2", {"max_steps": 7}, 7),
        ("rware:rware-tiny-2ag-v2", {"max_inactivity_steps": 5}, 5),
    ],
)
def test_the_time_limits_of_lbf_and_rware_are_truncations(name, options, steps):
    records = play(opened(partial(make_gym, name, **options)))
    assert len(records) == 1 + steps
    assert records[-1]["truncated"]
    assert records[-1]["alive"].all()
    assert play(opened(partial(make_gym, name, **options), format_2_rules=True))[-1]["terminated"]


def test_the_last_food_ends_lbf_even_on_its_last_step():
    adapter = opened(partial(make_gym, "lbforaging:Foraging-8x8-2p-2f-coop-v3"))
    adapter.reset(0)
    for _ in range(49):
        adapter.step(np.zeros(2, int))
    adapter.env.env.unwrapped.field[:] = 0
    assert adapter.step(np.zeros(2, int))["terminated"]


def test_max_cycles_beyond_the_default_limit_are_played_out():
    spec, _ = inspected(partial(make_pettingzoo, "mpe/simple-v3", max_cycles=12_000))
    assert spec.horizon == 12_000


def test_atari_is_sticky_from_ram_too_except_in_old_runs():
    def sticky(options, format_2_rules):
        name, options = atari.parse("pong_v3", options)
        rules = AdapterOptions(format_2_rules=format_2_rules)
        return build(partial(atari.make, name), options, rules).sticky

    assert [sticky({}, False), sticky({}, True), sticky({"sticky": 0.1}, True)] == [0.25, 0, 0.1]


@pytest.mark.slow
def test_atari_is_scored_beneath_a_wrapper_that_clips_its_rewards():
    name, options = atari.parse("space_invaders_v2", {"max_cycles": 800})
    clipped = ("py:pettingzoo.utils.wrappers:ClipRewardParallelV1",)
    adapter = opened(partial(atari.make, name, **options), wrappers=clipped)
    records = play(adapter, 1)
    assert adapter.spec.opposed
    assert records["reward"].max() == 1
    assert records["scores"][:, 1:].max() >= 5


def test_a_hit_in_space_invaders_costs_only_that_player_and_never_the_score():
    options = {"clip_rewards": True, "hit_penalty": 3, "max_cycles": 1600}
    name, options = atari.parse("space_invaders_v2", options)
    records = play(opened(partial(atari.make, name, **options)), 1)
    scores = records["scores"][:, 1:]
    was_hit = scores[:, ::-1] >= atari.HIT_BONUS  # The game pays the other player for a hit.
    assert was_hit.any() and scores.min() == 0
    assert np.array_equal(records["reward"], (scores > 0) - 3 * was_hit)
    with pytest.raises(InputError, match="hit_penalty is not an option"):
        atari.parse("pong_v3", {"hit_penalty": 1})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"clip_rewards": True}, "format": 2}, "cannot have clip_rewards"),
        ({"curriculum": {"hit_penalty": {"start": 3, "end": 0}}}, "env.options.hit_penalty=3"),
    ],
)
def test_atari_refuses_what_would_put_its_training_rewards_into_the_scores(settings, message):
    with pytest.raises(InputError, match=message):
        make_task(EnvConfig(id="atari:space_invaders_v2", team_reward="sum", **settings))


def test_runs_of_format_2_are_read_as_they_were_trained():
    boxing = partial(make_pettingzoo, "atari/boxing-v2")
    assert not EnvConfig().team_reward_resolved
    assert EnvConfig(format=2).team_reward_resolved
    spec, _ = inspected(boxing, format_2_rules=True, detects_opponents=False)
    assert (spec.team_reward, spec.horizon) == ("sum", 0)
    records = play(opened(lambda: misleading_envs.normalised(Cue()), format_2_rules=True))
    assert np.abs(records["observation"]).max() < 10
    assert "scores" not in records.dtype.names


# Seeds and registrations.


def test_environments_that_draw_from_pythons_random_repeat_in_any_number_of_workers():
    task = make_task(EnvConfig(id="py:third_party_envs:Careless", options={"source": "python"}))

    def draws(workers):
        config = task.env.config.model_copy(update={"workers": workers})
        with closing(VectorEnv(replace(task, env=replace(task.env, config=config)), 3)) as envs:
            envs.reset(np.arange(3))
            return [envs.step(np.zeros((3, 1), int))[0]["observation"].tolist() for _ in range(2)]

    assert draws(1) == draws(2)


def test_only_an_environment_that_ignores_its_seed_draws_a_warning():
    assert inspected(misleading_envs.Curriculum)[1].warnings == ()
    assert "ignores the seed" in inspected(partial(third_party_envs.Careless, "own"))[1].warnings[0]


REGISTERING = """
import gymnasium, pettingzoo, third_party_envs, competitive_games
from covey.planning.task import EnvConfig, make_task
class Mine(third_party_envs.Echo):
    pass
class Ours(competitive_games.Pennies):
    pass
gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=3)
gymnasium.register("CartPole-v1", Mine, max_episode_steps=2)
pettingzoo.register("parallel", "home/ours-v0", Ours)
print(make_task(EnvConfig(id="gym:Mine-v0")).spec.horizon)
print(make_task(EnvConfig(), lambda: gymnasium.make("Mine-v0")).spec.horizon)
def brief(env):
    return gymnasium.wrappers.TimeLimit(env, 1)
print(make_task(EnvConfig(id="gym:CartPole-v1")).spec.horizon)
print(make_task(EnvConfig(id="gym:Mine-v0", wrappers=["py:__main__:brief"])).spec.horizon)
print(make_task(EnvConfig(id="pettingzoo:home/ours-v0")).spec.opposed)
"""


@pytest.mark.slow
def test_workers_know_what_the_calling_script_has_registered():
    Path("script.py").write_text(f"import sys\nsys.path[:] = {sys.path!r}\n{REGISTERING}")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["3", "3", "2", "1", "True"], done.stderr


@pytest.mark.slow
def test_a_worker_makes_an_environment_that_was_registered_here(monkeypatch):
    entry = gymnasium.envs.registration.EnvSpec(
        "Here-v0", third_party_envs.Echo, max_episode_steps=3
    )
    monkeypatch.setitem(gymnasium.registry, "Here-v0", entry)
    with closing(VectorEnv(make_task(EnvConfig(id="gym:Here-v0")), 1)) as envs:
        envs.reset(np.arange(1))
        ends = [envs.step(np.zeros((1, 1), int))[0]["truncated"].item() for _ in range(3)]
    assert ends == [False, False, True]


# Players.


@pytest.mark.slow
def test_a_player_samples_as_the_policy_was_scored_and_asks_for_its_mask():
    run = covey.train("ppo", env="py:third_party_envs:MaskedInInfo", out="run", **TINY)
    sampling = covey.Player(run)
    seen, info = sampling.env.reset(seed=0)
    with pytest.raises(InputError, match=r"infos: .* action_masks in info"):
        sampling.act(seen)
    assert {sampling.act(seen, info) for _ in range(60)} == {0, 1, 2} - {seen}
    greedy = covey.Player(run, third_party_envs.MaskedInInfo(), greedy=True)
    assert len({greedy.act(seen, info) for _ in range(20)}) == 1
