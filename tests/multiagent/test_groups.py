"""Groups that learn apart, self-play and leagues, and how opponents are scored."""

import json
import shutil
from dataclasses import replace

import competitive_games
import jax
import numpy as np
import pytest
from competitive_games import small
from stopping import StopAt

import covey
from covey.analysis.crossplay.summary import describe_crossplay
from covey.analysis.crossplay.tournament import elo
from covey.analysis.seeds import seeds_by_task
from covey.cli.display import describe_score
from covey.config.loading import as_saved
from covey.core.groups import GroupConfig
from covey.core.rollout import Outcome, Rollout, blank_timestep
from covey.maths.arrays import by_name
from covey.maths.batching import take
from covey.multiagent.groups import group_rollout
from covey.planning.groups import group_algorithm
from covey.planning.plan import read_plan
from covey.policies.joint import JointPolicy
from covey.policies.scripted import ScriptedPolicy
from covey.training.progress import BestPolicy

slow = pytest.mark.slow
CHASE = [
    "env.id=py:competitive_games:Chase",
    "algo.lr=0.01",
    "algo.num_envs=16",
    "algo.rollout_steps=8",
]
QMIX = ["name=qmix", "network.memory=none", "warmup_steps=128", "lr=0.01", "replay.window=4"]
HUNTERS = [f"groups.hunter.algo.{setting}" for setting in QMIX]


def resolved(*overrides):
    return covey.Trainer(small("ppo", *CHASE, *overrides)).experiment


@pytest.fixture(scope="module")
def chase(tmp_path_factory):
    experiment = small("ppo", *CHASE, *HUNTERS, "total_steps=2e4", "seeds=2", "eval.greedy=true")
    return covey.train(experiment, out=tmp_path_factory.mktemp("chase") / "run")


def test_qmix_hunters_and_a_ppo_prey_each_learn_from_their_own_reward(chase):
    groups = chase.result["groups"]
    assert (groups["hunter"]["return"], groups["prey"]["return"]) == (3, 297)
    assert chase.result["return"] == 303
    # Random hunters catch it one time in four, even in a greedy evaluation.
    assert groups["prey"]["against"]["random"]["return"] == pytest.approx(299.25, abs=0.1)
    assert {"hunter/q_mean", "prey/entropy", "train/prey/return"} < chase.metrics()[-1].keys()
    assert "303" not in describe_score("Final", chase.result)


def test_the_policy_plays_every_seat_and_a_groups_only_its_own(chase):
    cues = np.eye(2)[[1, 0, 0]]
    whole, hunters = chase.policy(), chase.policy(group="hunter")
    assert whole.act(cues, whole.initial_memory())[0].tolist() == [1, 0, 0]
    assert hunters.act(cues[::2], hunters.initial_memory())[0].tolist() == [1, 0]
    with pytest.raises(covey.InputError, match="Did you mean 'prey'"):
        chase.policy(group="pray")


def test_studies_take_each_side_for_a_task(chase):
    tasks = seeds_by_task(chase)
    assert list(tasks) == ["py:competitive_games:Chase: hunter", "py:competitive_games:Chase: prey"]
    assert [list(methods) for methods in tasks.values()] == [["qmix"], ["ppo"]]
    seeds = [pool[0] for methods in tasks.values() for pool in methods.values()]
    assert [seed.scores()["return"] for seed in seeds] == [3, 297]
    assert [seed.series("eval/return")[1, -1] for seed in seeds] == [3, 297]


def test_a_sweep_must_be_told_whose_score_to_raise(tmp_path):
    with pytest.raises(covey.InputError, match="hunter/random/return or prey/random/return"):
        covey.sweep(small("ppo", *CHASE), ["algo.gamma=0.5,0.9"], out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_each_side_keeps_its_own_best():
    def joint(value):
        return JointPolicy({name: np.full(2, value) for name in "abc"}, (), None)

    best = BestPolicy(joint(0), np.zeros((2, 2)), np.ones((2, 2), int))
    best = best.consider(joint(1), np.array([[1, -1], [-1, 1]]), 9, np.zeros(2, bool), "ba")
    assert jax.tree.map(list, best.policy.parts) == {"a": [0, 1], "b": [1, 0], "c": [1, 1]}
    assert best.step.tolist() == [[9, 1], [1, 9]]


def test_the_user_can_overrule_the_sides():
    groups = resolved("groups.HUNTER_1.play=Random").groups
    seats = {name: (group.seats, group.play) for name, group in groups.items()}
    assert seats == {
        "hunter": ((0,), "learn"),
        "prey": ((1,), "learn"),
        "HUNTER_1": ((2,), "random"),
    }
    (group,) = resolved("groups.all.seats=[0,prey_0,2]").groups.values()
    assert group.assignments == ((0,), (1,), (2,))
    assert not resolved("env.sides=false").groups


def test_a_group_keeps_the_runs_settings_unless_it_has_another_kind_of_algorithm():
    experiment = resolved("groups.hunter.algo.name=mappo", "groups.prey.algo.name=iql")
    hunter, prey = (group_algorithm(experiment, name) for name in ("hunter", "prey"))
    assert (hunter.lr, prey.lr, prey.num_envs) == (0.01, 3e-3, 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("groups.hunters.play=random", "Did you mean 'hunter'"),
        ("groups.prey.lr=1", "no such setting. .* algo.lr"),
        ("groups.prey.algo.lr=-1", "groups.prey.algo.lr: should be greater"),
        ("groups.prey.algo.name=qmx", "groups.prey.algo.name: unknown algorithm"),
        ("groups.prey.algo.num_envs=8", "all groups share this"),
        ("groups.a.seats=[0,1] groups.b.seats=1", "seat 1 is in two groups"),
        ("groups.a.seats=3", "there is no seat '3'"),
        ("groups.hunter.seats=0", r"seats \[2\] are in no group"),
        ("groups.prey.play=random groups.hunter.play=random", "none of them learns"),
        (
            "groups.prey.play=py:competitive_games:Chase",
            r"should take \(observation, legal, noise\)",
        ),
        ("groups.prey.play=nowhere", "groups.prey.play: nowhere is not a run"),
        ("algo.pool.snapshots=uniform", "a pool needs one learner"),
        ("groups.eval.seats=0", "cannot name a group"),
        ("groups.a.seats=[0,1,2] groups.a.team_reward=sum", "this group has all the seats"),
        ("eval.metric=exploitability", "nothing called"),
        ("eval.against=[a/run,b/run]", "cannot tell apart"),
    ],
)
def test_wrong_groups_are_refused_before_anything_is_written(settings, message, tmp_path):
    with pytest.raises(covey.InputError, match=message):
        covey.train(small("ppo", *CHASE, *settings.split()), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_elo_ratings_fit_the_odds_with_one_added_draw():
    assert elo(np.array([[0, 9.5], [0.5, 0]]))[1] == pytest.approx(-400, abs=0.1)
    cycle = 100 * np.roll(np.eye(3), 1, axis=1)
    np.testing.assert_allclose(elo(cycle), 0, atol=0.1)


@pytest.mark.parametrize(
    ("opponent", "prey"),
    [
        ("py:competitive_games:blunt", 300),
        pytest.param("py:competitive_games:sharp", 297, marks=slow),
    ],
)
def test_a_users_function_is_an_opponent_whether_or_not_jax_can_trace_it(chase, opponent, prey):
    groups = chase.evaluate(against=opponent, episodes=8)["groups"]
    assert groups["prey"]["against"][opponent[-5:]]["return"] == prey


@slow
def test_crossplay_and_export_know_the_sides(chase, tmp_path):
    with pytest.warns(UserWarning, match="hunter never out-earns"):
        result = json.loads(json.dumps(covey.crossplay(chase, ["eval.greedy=true"], episodes=8)))
    assert result["groups"]["hunter"]["return"] == [[3, 3], [3, 3]]
    assert result["matrix"] == [[0.5, 0.5], [0.5, 0.5]]
    assert "The row's return as prey:" in describe_crossplay(result)
    path = covey.export(chase, tmp_path / "prey.jax", group="prey")
    assert jax.export.deserialize(bytearray(path.read_bytes())).out_avals[0].shape[1:] == (1,)
    assert covey.export(chase, tmp_path / "all.jax").exists()


@slow
def test_a_frozen_group_stays_as_it_was_and_outlives_its_folder(chase, tmp_path):
    source = shutil.copytree(chase.path, tmp_path / "source")
    experiment = small("ppo", *CHASE, f"groups.hunter.play={source}:1", "total_steps=2048")
    run = covey.train(experiment, out=tmp_path / "run", monitor=StopAt(512))
    shutil.rmtree(source)
    run = covey.resume(run)
    hunters = by_name(run.policy(group="hunter")), by_name(chase.policy(1, group="hunter"))
    jax.tree.map(np.testing.assert_array_equal, *hunters)
    assert run.result["groups"]["hunter"]["return"] == 3
    assert run.plan.objective == "prey/return"


LEAGUE = [
    "env.id=kuhn",
    "algo.pool.snapshots=prioritised",
    "algo.pool.every=512",
    "algo.pool.keep=3",
]


@slow
@pytest.mark.parametrize(
    "settings", [("ppo", *CHASE, *HUNTERS), ("ppo", *LEAGUE), ("iql", *LEAGUE)]
)
def test_a_resumed_run_is_the_same_run(settings, tmp_path):
    experiment = small(*settings, "total_steps=8192")
    whole = covey.train(experiment, out=tmp_path / "whole")
    cut = covey.train(experiment, out=tmp_path / "cut", monitor=StopAt(3000))
    assert cut.result is None
    assert covey.resume(cut).metrics() == whole.metrics()


def test_a_league_snapshots_the_learner_and_learns_from_its_own_seat_alone():
    trainer = covey.Trainer(small("iql", *LEAGUE, "algo.warmup_steps=0", "algo.replay.window=4"))
    state, update = jax.jit(trainer.init)(jax.random.key(0)), jax.jit(trainer.update)
    selves = [state.learner.online.agents]
    for rollout in range(1, 10):
        state, _ = update(state)
        selves += [state.learner.online.agents] * (rollout % 4 == 0)
    stacked = jax.tree.map(lambda *x: np.stack(x), *map(by_name, selves))
    jax.tree.map(np.testing.assert_array_equal, by_name(state.learner.pool.members), stacked)
    assert not np.array_equal(*(jax.tree.leaves(x)[-1] for x in selves[1:]))
    assert state.learner.replay[0].items.action.shape[-1] == 1


@slow
def test_self_play_is_scored_over_both_seats_by_a_fixed_opponent(tmp_path):
    settings = ["env.id=py:competitive_games:Roshambo", "total_steps=1024", "eval.greedy=true"]
    run = covey.train(
        small("ppo", *settings, "eval.against=py:competitive_games:rock"), out=tmp_path / "run"
    )
    policy, seen = run.policy(), np.zeros((2, 1))
    moves = policy.act(seen, policy.initial_memory(), waiting=[False, False])[0]
    rates = [run.result[f"{kind}_rate"] for kind in ("draw", "win", "loss")]
    assert rates == (np.bincount(moves, minlength=3) / 2).tolist()
    assert run.plan.objective == "players/return"
    assert run.result["groups"]["players"]["return"] == rates[1] - rates[2]
    assert run.evaluate(against="random")["win_rate"] == pytest.approx(1 / 3, abs=0.05)
    assert run.result["metrics"]["exploitability"] == 1


@pytest.mark.parametrize(
    ("settings", "weight"),
    [("", 0.2), ("algo.entropy_weight=1e-2", 0.01), ("algo.entropy_weight=0", 0)],
)
def test_self_play_explores_more_unless_told_how_much(settings, weight):
    for experiment in (
        covey.load_experiment("ppo", ["env.id=kuhn", *settings.split()]),
        covey.load_experiment(covey.load_experiment("ppo"), ["env.id=kuhn", *settings.split()]),
    ):
        assert covey.Trainer(as_saved(experiment)).experiment.algo.entropy_weight == weight
    assert resolved().algo.entropy_weight == 0.01


def test_a_runs_groups_do_not_follow_its_settings_into_another_game():
    assert not read_plan(covey.load_experiment(resolved(), ["env.id=lever"])).opposed


def test_a_group_is_paid_through_a_living_seat_and_outlives_itself_in_a_team():
    spec, steps = competitive_games.Chase.spec, np.s_[None, None]
    now = take(blank_timestep(spec)._replace(alive=np.array([False, False, True])), steps)
    paid = take((np.float32([0, 0, 5]), np.float32(5), np.False_, np.False_), steps)
    own = {"it": None}
    rollout = Rollout(now, own, now.previous_action, own, Outcome(now, *paid, {}), own)
    hunters = group_rollout(rollout, "it", GroupConfig(seats=(0, 2), team_reward="shared"), spec)
    assert hunters.outcome.team_reward.item() == 5
    gone = group_rollout(
        rollout, "it", GroupConfig(seats=(0, 1)), replace(spec, team_reward="shared")
    )
    assert gone.outcome.successor.alive.all()
    assert gone.outcome.reward.ravel().tolist() == [5, 5]


def test_a_function_that_draws_from_numpy_draws_at_each_call():
    random, spec = np.random.default_rng(0), competitive_games.Chase.spec
    policy = ScriptedPolicy(spec, lambda *_: random.integers(2))
    steps = take(take(blank_timestep(spec), None), np.zeros(20, int))
    assert 0.2 < jax.jit(policy.decide)(None, steps, None)[1].mean() < 0.8


@slow
@pytest.mark.parametrize("weights", ["all", "best"])
def test_each_group_starts_from_its_own_weights(chase, weights, tmp_path):
    start = [f"init_from={chase.path}", f"init_weights={weights}", "total_steps=256"]
    run = covey.train(
        small("ppo", *CHASE, *HUNTERS, *start, "eval.greedy=true"), out=tmp_path / "r"
    )
    assert run.result["agent_returns"] == [3, 297, 3]
    assert len(run.result["absolute"]["steps"]) == np.size(run.result["absolute"]["steps"])
