"""Training on environments in worker processes: what is collected, saved, and done on a fault."""

import os
import re
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import psutil
import pytest
from paths import ROOT, SUPPORT
from python_runs import TINY
from python_toys import Cue, Shifts
from toys import close

import covey
from covey import InputError
from covey.core.errors import EnvError
from covey.deploy.player import Player
from covey.envs.config import EnvConfig
from covey.envs.python.vector_env import VectorEnv
from covey.evaluation.evaluator import render_episode
from covey.planning.task import make_task
from covey.runs.folder import RunFolder

SHIFTS = {"id": "pettingzoo:python_toys", "team_reward": "sum", "host": {"workers": 2}}


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


@pytest.fixture(scope="module")
def task():
    return make_task(EnvConfig(**SHIFTS))


def variant(task, options, **host):
    config = task.env.config.model_copy(update=host)
    recipe = cloudpickle.dumps((Shifts, options))
    return replace(task, env=replace(task.env, recipe=recipe, config=config))


def collected(task, workers):
    with closing(VectorEnv(variant(task, {}, workers=workers), 3)) as pool:
        pool.reset(np.array([5, 6, 7]))
        return np.array([pool.step(np.array([[0, 1, 1], [1, 2, 2], [0, 3, 3]])) for _ in range(11)])


def test_environments_restart_themselves_and_play_alike_in_any_number_of_workers(task):
    steps = collected(task, 2)
    after, now = steps[:, 0], steps[:, 1]
    close(after["observation"][:, 2, 0, 0], [1, 2, 3, 4, 5] * 2 + [1])
    close(now["observation"][:, 2, 0, 0], [1, 2, 3, 4, 0] * 2 + [1])
    close(now["first"], after["truncated"])
    close(after["observation"][0, :, 1, 2], [1, 2, 3])
    assert len(np.unique(now["observation"][..., 0, 1])) == 9  # Each episode has its own luck.
    assert not after["state"][..., 1].any()  # No worker has imported JAX.
    assert steps.tobytes() == collected(task, 1).tobytes()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("spin_in_native_code", "hung: .* 1 seconds.*python_toys.py.* in spin_in_native_code"),
        ("crash", r"died .*signal 6.*python_toys.py.* in crash"),
        ("leave", r"died .*exit code 3"),
        ("see_nan", "broke its interface: the observation of a holds NaN"),
    ],
)
def test_a_fault_names_its_environment_and_stops_every_worker(task, fault, message):
    pool = VectorEnv(variant(task, {"fault": fault}, workers=1), 4)
    pool.reset(np.array([5, 6, 7, 8]))
    pool._timeout = 1 if "hung" in message else 60
    with pytest.raises(EnvError, match=f"(?s)^Environment 2 {message}"):
        pool.step(np.zeros((4, 3), int))


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


UNGUARDED = """
import numpy, covey, python_toys
from covey.envs.python.vector_env import VectorEnv
from covey.planning.task import EnvConfig, make_task
class Mine(python_toys.Shifts):
    pass
print("once", flush=True)
pool = VectorEnv(make_task(EnvConfig(team_reward="sum"), Mine(fault="spin_in_native_code")), 1)
pool.reset(numpy.array([7]))
pool.step(numpy.zeros((1, 3), int))
"""


def test_a_script_needs_no_guard_and_its_workers_die_when_it_is_killed():
    Path("script.py").write_text(UNGUARDED)
    paths = os.pathsep.join([str(SUPPORT), str(ROOT / "src")])
    command, environment = [sys.executable, "script.py"], os.environ | {"PYTHONPATH": paths}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as script:
        try:
            wait_until(lambda: Path("pids").exists() or script.poll() is not None)
            family = [child.pid for child in psutil.Process(script.pid).children(recursive=True)]
        finally:
            script.kill()
        assert script.stdout.read() == b"once\n"
    assert set(map(int, Path("pids").read_text().split())) < set(family)
    wait_until(lambda: not any(map(running, family)))


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A run that fails and is resumed. Three seeds in two shards, so a device has a spare seed."""
    out = tmp_path_factory.mktemp("python") / "run"
    faulty = partial(Shifts, fault="raise_anywhere", after=14)
    with pytest.raises(EnvError) as fault:
        covey.train("mappo", ["env.team_reward=sum"], out=out, env=faulty, seeds=3, **TINY)
    left = covey.load_run(out).status, RunFolder(out).checkpoints.steps()
    return covey.resume(out, env=Shifts), str(fault.value), left


@pytest.fixture
def finished(story):
    return story[0]


def test_a_run_logs_scores_and_records_its_rule(finished):
    result, rows = finished.result, finished.metrics()
    assert result["returns"] == [7, 7, 7] and result["agent_returns"] == [5, 0, 2]
    assert (result["episode_length"], result["episodes"], result["steps"]) == (5, 20, 160)
    assert {row["train/return"] for row in rows if row["train/episodes"]} == {7}
    # Each environment plays two episodes and two abandoned steps, and five episodes once resumed.
    assert sum(row["train/episodes"] for row in rows) == 3 * 4 * (2 + 5)
    assert finished.spec.team_reward == "sum"
    assert len({row["loss"] for row in rows[-3:]}) == 3


def test_learning_replays_exactly_what_acting_saw(finished):
    """With one gradient step, every probability ratio is 1, also across episodes' ends."""
    close([row["kl"] for row in finished.metrics()], 0, 1e-9)
    assert len({tuple(np.round(row["action_frequencies"], 2)) for row in finished.metrics()}) > 9


def test_a_player_uses_the_environments_own_observations_and_actions(finished):
    player, earned = Player(finished, env := Shifts(), seed=2, greedy=True), 0
    observations, infos = env.reset(seed=0)
    seen = np.stack([observations["a"], observations["b"], np.zeros(3)])
    policy, legal = finished.policy(2), [[1, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]]
    expected = policy.act(seen, policy.initial_memory(), legal=legal)[0]
    assert player.act(observations) == {"a": expected[0], "b": expected[1]}
    player.reset()
    while env.agents:
        observations, rewards, _, _, infos = env.step(player.act(observations, infos))
        earned += sum(rewards.values())
    assert earned == 7
    with pytest.raises(InputError, match="trained with agents 3"):
        Player(finished, Cue())


@pytest.mark.slow
def test_an_episode_can_be_watched(finished, task):
    frames, rewards = zip(*render_episode(task, finished.policy(), 0, 1000, False), strict=True)
    rewards = [each[0] for each in rewards]
    assert [frame[0, 0, 0] for frame in frames] == [0, 1, 2, 3, 4, 5]
    assert np.cumsum(rewards).tolist() == [0, 2, 2, 3, 5, 7]
    with pytest.raises(InputError, match="cannot be drawn"):
        render_episode(
            make_task(EnvConfig(team_reward="sum"), lambda: Shifts()),
            finished.policy(),
            0,
            1000,
            False,
        )


def test_a_fault_gives_its_own_traceback_and_leaves_a_checkpoint(story):
    _, message, left = story
    assert re.match("(?s)Environment 0 .*python_toys.py.*ZeroDivisionError: the toy's own", message)
    assert left == ("failed", [48]) and "saved at step 48" in message


@pytest.mark.slow
def test_a_seed_fixes_the_run_and_its_evaluation(finished):
    run = covey.train("mappo", out="run", env=SHIFTS | {"host": {"workers": 1}}, seeds=3, **TINY)
    assert run.metrics()[:9] == finished.metrics()[:9]
    assert run.evaluate().items() <= run.result.items()


def test_what_needs_a_jax_environment_or_a_horizon_says_so(task):
    replay = {"replay": {"kind": "episodes", "capacity": 10**6}}
    with pytest.raises(InputError, match=r"env\.max_steps: a replay of whole episodes"):
        covey.train("vdn", env=task.env, algo=replay)
    with pytest.raises(InputError, match="trials need an environment written in JAX"):
        make_task(EnvConfig(episodes_per_trial=2), task.env)
    trainer = covey.Trainer(covey.load_experiment("ppo"), task.env)
    with pytest.raises(InputError, match="cannot be compiled"):
        jax.eval_shape(lambda: trainer.update(trainer.init(jax.random.key(0))))
    with pytest.raises(InputError, match=r"env\.options\.colour=red"):
        covey.make_env("pettingzoo:python_toys", {"colour": "red"})
    with pytest.raises(InputError, match=r"env\.options\.n: unknown option"):
        covey.make_env("py:mpe2.simple_spread_v4:parallel_env", {"n": 4})


def test_max_steps_sets_a_missing_limit_and_only_shortens_a_declared_one(task):
    def horizon(limit, max_steps):
        return make_task(
            EnvConfig(max_steps=max_steps), replace(task.env, limit=limit)
        ).spec.horizon

    assert [horizon(None, None), horizon(None, 50_000)] == [10_000, 50_000]
    assert [horizon(500, None), horizon(500, 50_000), horizon(500, 9)] == [500, 500, 9]


def test_python_suites_evaluate_fewer_episodes_unless_asked():
    load = partial(covey.load_experiment, "ppo", ["env.id=gym:CartPole-v1"])
    assert (load().eval.episodes, load(eval={"episodes": 128}).eval.episodes) == (16, 128)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iql", "qmix", "transfqmix", "mappo"])
def test_learners_and_mixers_learn_several_choices_at_once(name):
    algo = {"num_envs": 16, "rollout_steps": 6, "network": {"memory_width": 16}}
    algo |= {} if "ppo" in name else {"warmup_steps": 0, "replay": {"window": 4}, "updates": 4}
    algo["lr"] = 5e-3
    # In so short a run, TransfQMix does not learn to remember. It must still read the table.
    make = partial(Cue, hidden=name != "transfqmix")
    settings = {"total_steps": 12_000, "shards": 1, "eval": {"points": 1, "episodes": 8}}
    run = covey.train(name, env=make, algo=algo, **settings)
    assert run.result["return"] > 0.9
    assert run.evaluate(env=make()).items() <= run.result.items()
    player, seen = Player(run, env := make(), greedy=True), env.reset(seed=0)[0]
    for _ in range(3):
        seen, reward, *_ = env.step(player.act(seen))
    assert reward == 1


@pytest.mark.slow
def test_a_policy_from_the_built_in_spread_plays_mpe2s():
    run = covey.train("vdn/spread-fast", total_steps=2e5, shards=1, eval={"points": 1})
    there = run.evaluate(["env.id=pettingzoo:mpe2.simple_spread_v4"], episodes=256)
    assert there["return"] > -65  # Random play earns about −78.
    close(there["return"], run.result["return"], 3)


@pytest.mark.slow
def test_the_command_exits_1_on_a_fault_and_2_on_an_unknown_environment():
    def command(*settings):
        arguments = [sys.executable, "-m", "covey", "train", "ppo", *settings, "--out", "run"]
        paths = {"PYTHONPATH": os.pathsep.join([str(SUPPORT), str(ROOT / "src")])}
        return subprocess.run(arguments, env=os.environ | paths, capture_output=True, text=True)

    refused = command("env.id=pettingzoo:classic/nowhere-v3")
    assert refused.returncode == 2 and "nowhere" in refused.stderr and not Path("run").exists()
    faulty = ["env.id=pettingzoo:python_toys", "env.options.fault=raise_anywhere"]
    failed = command(*faulty, "env.team_reward=sum")
    assert failed.returncode == 1 and "the toy's own words" in failed.stderr
    assert RunFolder("run").checkpoints.steps() == [0]
