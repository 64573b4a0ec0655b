"""`covey record` and `Run.record`."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import covey as command
from toys import Ticker
from varied_envs import TINY_PPO

import covey
from covey.runs.recording import returns_to_go

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning", "ignore:All agents always")
WAGE = "env.id=py:varied_envs:Wage"
PYTHON_WAGE = "env.id=py:varied_python_envs:Wage"
LENGTHS = "env.randomise.length={low: 1, high: 4}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("record") / "run"
    settings = [WAGE, *TINY_PPO, "env.options.wage=2", "env.options.agents=2", "algo.gamma=0.5"]
    return covey.train("ppo", settings, total_steps=16, seeds=2, out=out)


@pytest.fixture(scope="module")
def arrays(run):
    return run.record([LENGTHS], episodes=10, seed=1)


def test_returns_to_go():
    reward = np.array([1.0, 0, 4]).reshape(1, 3, 1)
    assert returns_to_go(reward).ravel().tolist() == [5, 4, 4]
    assert returns_to_go(reward, 0.5).ravel().tolist() == [2, 2, 4]
    assert returns_to_go(reward, [[[1], [0.5], [9]]]).ravel().tolist() == [3, 2, 4]


def test_every_array_is_aligned_in_time_and_is_zero_after_the_end(arrays):
    valid = arrays["valid"]
    time = np.arange(4)
    left = np.maximum(arrays["options/length"][:, :1] - time, 0)
    assert len(set(left[:, 0])) > 2 and (valid == (left > 0)).all()
    for name, array in arrays.items():
        assert array.shape[:2] == (10, 4) and not array[~valid].any(), name
    assert (arrays["state/time"] == time * valid).all()
    assert (arrays["observation"][..., 1, 1] == time * valid).all()
    assert (arrays["observation"][..., 1, 2] == arrays["state/ticket"]).all()
    assert len(set(arrays["state/ticket"][:, 0])) == 10
    assert (arrays["truncated"] == (left == 1)).all() and not arrays["terminated"].any()
    assert (arrays["return_to_go"] == 2 * left[..., None]).all()
    assert (arrays["discounted_return"] == 4 * (1 - 0.5 ** left[..., None])).all()


def test_the_memory_is_the_one_from_which_the_action_was_chosen(run, arrays):
    policy = run.policy(seed=1)
    episode = arrays["valid"].sum(1).argmax()
    memory = policy.initial_memory()
    for time in np.flatnonzero(arrays["valid"][episode]):
        likeliest, memory = policy.act(arrays["observation"][episode, time], memory)
        np.testing.assert_allclose(arrays["memory"][episode, time], memory.network[0][0], atol=1e-5)
        assert (arrays["outputs/scores"][episode, time].argmax(-1) == likeliest).all()
    assert arrays["memory"].shape == (10, 4, 2, 4)


def test_without_its_checkpoint_a_policy_has_no_value(run):
    shutil.copytree(run.path, "copy", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.warns(UserWarning, match="No value is recorded"):
        arrays = covey.load_run("copy", trust=True).record(episodes=1)
    assert "value" not in arrays and "outputs/value" in arrays


@pytest.mark.slow
def test_a_checkpoint_of_another_policy_gives_no_value(run):
    shutil.copytree(run.path, "copy")
    shutil.copy("copy/policies/seed-1/final.safetensors", "copy/policies/seed-0/best.safetensors")
    with pytest.warns(UserWarning, match="another step of training"):
        assert "value" not in covey.load_run("copy", trust=True).record(episodes=1, best=True)


def test_bad_input_is_named(run):
    with pytest.raises(covey.InputError, match="episodes: should be from 1"):
        run.record(episodes=0)
    with pytest.raises(covey.InputError, match="seed: this run's seeds"):
        run.record(seed=2)
    with pytest.raises(covey.InputError, match=r"algo\.lr: a recording can only change"):
        run.record(["algo.lr=1"])


@pytest.mark.slow
@pytest.mark.parametrize("env", ["spread", "gym:CartPole-v1", "kuhn"])
def test_the_episodes_are_those_of_an_evaluation(env):
    run = covey.train("ppo", TINY_PPO, env=env, total_steps=16, seeds=2, out="run")
    arrays = run.record(episodes=6, seed=1)
    scores = run.evaluate(episodes=6)
    assert arrays["team_reward"].sum(1).mean() == pytest.approx(scores["returns"][1], rel=1e-5)
    assert arrays["valid"].sum(1).mean() == pytest.approx(scores["episode_lengths"][1])
    assert np.isfinite(arrays["value"]).all()
    if env == "gym:CartPole-v1":
        np.testing.assert_allclose(arrays["state"], arrays["observation"][:, :, 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", ["algo.reward_scale=0.1"]),
        ("mappo", []),
        ("mat", []),
        ("iql", []),
        ("qmix", []),
        ("pqn", []),
        ("pqn-vdn", []),
        ("ppo", ["groups={a: {seats: [0]}, b: {seats: [1], algo: {name: vdn}}}"]),
    ],
)
def test_values_are_in_the_units_of_the_reward(algo, settings):
    env = Ticker(ending="terminated", reward=500.0, agents=2, team_reward="sum")
    settings = [*settings, "algo.gamma=0.5", "eval.points=1", "eval.episodes=1", "shards=1"]
    run = covey.train(algo, [*settings, "algo.num_envs=8"], env=env, total_steps=4e4, out="run")
    arrays = run.record(env=env)
    earners = 1 if algo in ("ppo", "iql", "pqn") else 2
    expected = earners * np.array([875, 750, 500])
    np.testing.assert_allclose(arrays["discounted_return"][0, :, 0], expected)
    np.testing.assert_allclose(arrays["value"], arrays["discounted_return"], rtol=0.1)


@pytest.mark.slow
def test_messages_and_the_parts_of_a_memory_are_recorded():
    network = ["algo.network.communication=mean", "algo.network.memory=lstm"]
    run = covey.train("ppo", [*TINY_PPO, *network], env="spread", total_steps=16, out="run")
    arrays = run.record(episodes=2)
    assert arrays["message"].shape[:3] == (2, 25, 3) and arrays["message"].std() > 0
    parts = [array for name, array in arrays.items() if name.startswith("memory/")]
    assert len(parts) == 2 and (np.concatenate(parts, -1) == arrays["memory"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("env", [WAGE, PYTHON_WAGE])
def test_the_command_writes_plain_arrays(env):
    run = covey.train("ppo", [env, *TINY_PPO], total_steps=16, out="run")
    out, _ = command("record", run.path, LENGTHS, "--episodes", 5, "--json", "--trust")
    result = json.loads(out)
    with np.load(result["path"], allow_pickle=False) as file:
        assert {name: list(array.shape) for name, array in file.items()} == result["arrays"]
        assert (file["valid"].sum(1) == file["options/length"][:, 0]).all()
        assert result["episodes"] == 5 and result["return"] == file["valid"].sum(1).mean()
    assert "--out" in command("record", run.path, "--out", "a.csv", "--trust", code=2)[1]


@pytest.mark.slow
def test_the_example_reads_the_cue_from_the_memory_and_not_from_the_observation():
    accuracies = importlib.import_module("probe").main()
    assert min(accuracies["trained memory"]) > 0.95 and accuracies["untrained memory"][-1] < 0.6
    assert max(accuracies["observation"][1:]) < 0.35
    assert Path("probe.png").stat().st_size > 5000
