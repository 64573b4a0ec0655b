"""Training and `covey check` apply the same checks, and no reward is miscounted."""

import warnings
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import close

import covey
from covey import Discrete, EnvSpec, Image, InputError, Step, Vector
from covey.envs.checks.rules import needs_random_play
from covey.envs.config import EnvConfig
from covey.planning.task import make_task

KEY = jax.random.key(0)
TINY = {
    "algo": {
        "num_envs": 4,
        "rollout_steps": 8,
        "epochs": 1,
        "minibatches": 1,
        "network": {"memory": "none", "layers": [4]},
    },
    "total_steps": 256,
    "shards": 1,
    "eval": {"points": 1, "episodes": 2},
}


class Paying:
    """The agents get `rewards` from step `start` on, and 1 each before that."""

    def __init__(self, rewards, rule, start=0, alive=None):
        self.rewards = jnp.float32(rewards)
        self.start = start
        self.alive = alive
        self.spec = EnvSpec(
            agents=len(rewards),
            observation=Vector(1),
            actions=Discrete(2),
            horizon=start + 4,
            team_reward=rule,
        )

    def reset(self, key):
        return 0, Step(jnp.zeros((self.spec.agents, 1)), alive=self.alive)

    def step(self, key, time, actions):
        seen = jnp.full((self.spec.agents, 1), time + 1.0)
        reward = jnp.where(time >= self.start, self.rewards, 1)
        return time + 1, Step(seen, reward, alive=self.alive)


class Coded(Paying):
    """An environment that declares its small codes to be pixels. Both agents always earn 1."""

    def __init__(self):
        super().__init__([1, 1], "sum")
        self.spec = replace(self.spec, observation=Image(8, 8, 1))

    def reset(self, key):
        return 0, Step(jnp.ones((2, 8, 8, 1), "uint8"))

    def step(self, key, time, actions):
        return time + 1, Step(jnp.full((2, 8, 8, 1), time + 2, "uint8"), self.rewards)


def test_shared_rewards_that_differ_are_refused_before_anything_is_written():
    env = Paying([1, 5], "shared")
    with pytest.raises(InputError, match=r"env\.team_reward.*rewards differ") as training:
        covey.train("ppo", env=env, out="run", **TINY)
    assert not Path("run").exists()
    with pytest.raises(InputError) as checking:
        covey.check(env, seconds=0)
    assert str(checking.value) == str(training.value)


@pytest.mark.slow
def test_a_setting_overrules_a_wrong_declaration_in_the_check_too():
    result = covey.check(Paying([1, 5], "shared"), ["env.team_reward=sum"], seconds=0)
    assert result["return"] == 24 and not result["warnings"]


@pytest.mark.slow
def test_a_groups_shared_rewards_must_be_equal_too():
    groups = {"pair": {"seats": [0, 1], "team_reward": "shared"}, "lone": {"seats": [2]}}
    with pytest.raises(InputError, match=r"groups\.pair\.team_reward.*rewards differ"):
        covey.train("ppo", env=Paying([1, 2, -3], None), groups=groups, out="run", **TINY)
    assert not Path("run").exists()


@pytest.mark.slow
def test_rewards_that_differ_only_late_stop_the_run():
    late = Paying([1, 5], "shared", start=600)
    with pytest.raises(InputError, match="rewards differ"):
        covey.train("ppo", env=late, out="run", **TINY | {"total_steps": 4096})
    assert covey.load_run("run").result is None


@pytest.mark.slow
def test_training_warns_of_just_what_the_check_does():
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = covey.train("ppo", env=Coded(), out="run", **TINY)
    trained = sorted(str(x.message) for x in caught if x.category is UserWarning)
    assert trained == sorted(covey.check(Coded(), seconds=0)["warnings"])
    assert "counts it 2 times" in trained[0] and "env.parts.NAME=symbols" in trained[1]
    assert not any("env.check" in name for name in run.metrics()[0])


def test_random_play_delays_only_the_runs_that_it_could_refuse():
    def delayed(env=None, *overrides):
        experiment = covey.load_experiment("ppo", overrides)
        return needs_random_play(covey.Trainer(experiment, env).survey())

    assert not delayed() and not delayed(None, "env.id=lever")
    assert not delayed(Paying([1, 5], "sum")) and not delayed(covey.make_env("lever"))
    assert delayed(None, "env.team_reward=shared") and delayed(Paying([1, 1], "shared"))


def test_a_shared_reward_counts_when_the_first_agent_is_dead_and_unpaid():
    env = Paying([0, -3], "shared", alive=jnp.array([False, True]))
    task = make_task(EnvConfig(), env)
    outcome = jax.jit(lambda: task.step(KEY, task.reset(KEY)[0], jnp.zeros(2, int))[1])()
    assert outcome.team_reward == -3


class RewardAfterDeath:
    """Agent 0 dies at once. Move 1 earns it 1 three steps later, and move 0 earns 0.25 now."""

    spec = EnvSpec(
        agents=2, observation=Vector(2), actions=Discrete(2), horizon=4, team_reward="sum"
    )

    def reset(self, key):
        return (0, 0), Step(jnp.zeros((2, 2)))

    def step(self, key, state, actions):
        time, move = state
        move = jnp.where(time == 0, actions[0], move)
        reward = 0.25 * (time == 0) * (1 - move) + (time == 3) * move
        seen = jnp.tile(jnp.float32([time + 1, move]), (2, 1))
        alive = jnp.array([False, True])
        return (time + 1, move), Step(seen, jnp.array([reward, 0]), time == 3, alive=alive)


@pytest.mark.parametrize(
    ("preset", "algo"),
    [
        ("ppo", {"rollout_steps": 2, "epochs": 2, "minibatches": 1}),
        pytest.param(
            "iql",
            {"rollout_steps": 2, "warmup_steps": 0, "replay": {"window": 1, "stride": 1}},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_dead_agent_is_credited_with_rewards_that_come_after_the_rollout(preset, algo):
    algo = algo | {"num_envs": 16, "lr": 0.01, "network": {"memory": "none", "layers": [16]}}
    experiment = covey.load_experiment(preset, algo=algo, total_steps=32 * 600)
    trainer = covey.Trainer(experiment, RewardAfterDeath())

    def train():
        return jax.lax.scan(lambda x, _: trainer.update(x), trainer.init(KEY), length=600)[1]

    returns = jax.jit(train)()["train/return"].value
    assert np.isnan(returns[0::2]).all()  # No episode ends in these rollouts.
    close(np.mean(returns[-39::2]), 1, 0.1)
