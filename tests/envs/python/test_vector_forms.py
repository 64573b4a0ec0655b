"""A vector form in the training process plays the same task as the workers do."""

from contextlib import closing

import numpy as np
import pytest
from toys import slow

import covey
from covey.core.errors import EnvError
from covey.core.spec import Screen
from covey.envs.config import EnvConfig
from covey.envs.python.vector_env import VectorEnv
from covey.envs.python.vector_forms import CartPoles, InProcessEnvs, find_vector_form
from covey.planning.task import make_task
from covey.training.sharding import shards_for

gymnasium = pytest.importorskip("gymnasium")
SEEDS = np.array([5, 2**31 - 1, 0], np.uint32)


def in_process(task, count=3):
    return InProcessEnvs(task.env.vector_form, task.spec, task.record_type, count)


def play(envs, steps, choices):
    """Return the records of every step's results, and the records that were acted on."""
    actions = np.random.default_rng(0).integers(choices, size=(steps, 3, 1), dtype=np.int32)
    with closing(envs):
        start = envs.reset(SEEDS)
        results, following = zip(*map(envs.step, actions), strict=True)
    return np.stack(results), np.stack([start, *following])


def assert_same_records(actual, expected):
    for name in expected.dtype.names:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "settings", [{"max_steps": 15}, slow({"options": {"sutton_barto_reward": True}})]
)
def test_cartpole_gives_the_records_of_the_workers(settings):
    task = make_task(EnvConfig(id="gym:CartPole-v1", **settings))
    results, observed = play(in_process(task), 200, 2)
    expected_results, expected_observed = play(VectorEnv(task, 3), 200, 2)
    assert_same_records(results, expected_results)
    assert_same_records(observed, expected_observed)
    assert results["terminated"].any()
    assert results["truncated"].any() == ("max_steps" in settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"wrappers": ["py:gymnasium.wrappers:TimeAwareObservation"]},
        {"options": {"max_episode_steps": 7}},
        {"metrics": ["x"]},
        {"id": "gym:Acrobot-v1"},
    ],
)
def test_a_changed_task_is_left_to_the_workers(settings):
    assert find_vector_form(EnvConfig(**{"id": "gym:CartPole-v1"} | settings)) is None


def test_another_class_under_cartpoles_id_is_left_to_the_workers(monkeypatch):
    monkeypatch.setattr(gymnasium.registry["CartPole-v1"], "entry_point", "mine:CartPole")
    assert find_vector_form(EnvConfig(id="gym:CartPole-v1")) is None


def test_an_error_in_a_vector_form_is_reported_and_the_run_is_saved(monkeypatch):
    calls = iter(range(40))
    step = CartPoles.step
    monkeypatch.setattr(CartPoles, "step", lambda *args: (next(calls), step(*args))[1])
    settings = ["env.id=gym:CartPole-v1", "algo.network.memory=none", "eval.episodes=2"]
    with pytest.raises(EnvError, match=r"(?s)StopIteration.*saved at step 1024"):
        covey.train("ppo", settings, out="run")


def test_a_python_environment_is_sharded_only_for_a_large_update():
    def shards(*settings):
        experiment = covey.load_experiment("ppo", ["env.id=gym:CartPole-v1", *settings])
        return shards_for(covey.Trainer(experiment))

    assert (shards(), shards("shards=2"), shards("algo.network.memory_width=512")) == (1, 2, 4)


@pytest.mark.slow
def test_atari_in_threads_gives_the_records_of_the_workers():
    pytest.importorskip("ale_py")
    task = make_task(EnvConfig(id="ale:spaceinvaders", max_steps=150))
    assert task.spec.observation == Screen(84, 84, 4)
    results, observed = play(in_process(task), 170, 6)
    expected, _ = play(VectorEnv(task, 3), 170, 6)
    assert_same_records(results[:150], expected[:150])  # A worker seeds its second episode anew.
    assert results["reward"].max() == 1 and results["scores"].max() >= 5
    assert results["truncated"][149].all() and observed["first"][150].all()
    stacks = observed["observation"]
    assert not stacks[150, ..., :3].any() and stacks[150, ..., 3].any()
    np.testing.assert_array_equal(stacks[151:, ..., :3], stacks[150:-1, ..., 1:])


@pytest.mark.slow
def test_a_reset_of_one_console_leaves_the_others_alone_with_any_number_of_threads():
    pytest.importorskip("ale_py")

    def last_frames(workers, resets):
        games = find_vector_form(EnvConfig(id="ale:Breakout", host={"workers": workers}))(3)
        games.reset(SEEDS)
        for time in range(60):
            step = games.step(np.full(3, 1 + time % 3))
            if resets and time == 30:
                games.reset_ended(np.array([False, True, False]))
        return step.observation

    plain, reset, threaded = last_frames(1, False), last_frames(1, True), last_frames(3, True)
    np.testing.assert_array_equal(reset, threaded)
    assert [(a == b).all() for a, b in zip(plain, reset, strict=True)] == [True, False, True]


@pytest.mark.slow
def test_an_id_of_the_arcade_learning_environment_needs_no_module():
    pytest.importorskip("ale_py")
    assert make_task(EnvConfig(id="gym:ALE/Breakout-v5")).spec.observation.shape == (210, 160, 3)
