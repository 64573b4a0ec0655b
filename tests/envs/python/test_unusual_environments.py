"""Python environments that are changed after they are made, wrapped in odd ways, long or slow."""

import random
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count

import gymnasium
import misleading_envs
import numpy as np
import pettingzoo
import pytest
import third_party_envs
from adapters import play
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from inspections import TINY, detected_team_reward, inspected
from misleading_envs import Cue

import covey
from covey.envs.config import EnvConfig
from covey.envs.python.adapter import Adapter
from covey.envs.python.making import build, make_gym, make_pettingzoo
from covey.envs.python.pickling import cloner
from covey.envs.python.protocol import AdapterOptions
from covey.envs.python.random_play import RngState
from covey.envs.python.vector_env import VectorEnv
from covey.planning.task import make_task


class Prize(gymnasium.Env, EzPickle):
    """Action 1 pays `prize`, and an episode never ends."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)
    ports = count()

    def __init__(self, prize=1):
        EzPickle.__init__(self, prize)
        self.prize = prize
        self.port = next(self.ports)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize * action, False, False, {}


# Clones.


def test_a_clone_has_what_was_set_after_the_constructor_but_its_own_handles():
    env = wrappers.TimeLimit(Prize(), 3)
    env.unwrapped.prize = 5
    env.unwrapped.goal = np.array([1, 2])
    clone = cloner(env)()
    clone.reset()
    assert clone.step(1)[1] == 5
    assert clone.unwrapped.goal.tolist() == [1, 2]
    assert clone.unwrapped.port != env.unwrapped.port


def test_a_clone_has_what_was_set_deep_inside_a_game_that_has_been_played():
    pytest.importorskip("mpe2")
    env = make_pettingzoo("mpe/simple_spread-v4")
    env.reset(seed=3)
    env.step(dict.fromkeys(env.agents, 1))
    env.unwrapped.world.agents[0].accel = 50.0
    env.unwrapped.max_cycles = 2

    def episode(env):
        env.reset(seed=0)
        seen = []
        while env.agents:
            seen.append(env.step(dict.fromkeys(env.agents, 1))[0]["agent_0"].tolist())
        return seen

    assert episode(cloner(env)()) == episode(env)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["python", "numpy"])
def test_clones_of_an_object_that_holds_a_global_generators_function_draw_apart(source):
    with closing(VectorEnv(make_task(EnvConfig(), third_party_envs.Careless(source)), 2)) as envs:
        first, second = envs.reset(np.arange(2))["observation"].ravel()
    assert first != second


def test_each_environment_has_a_stream_of_its_own_in_pythons_random():
    states = [RngState(seed) for seed in (4, 5)]
    generators = [random.Random(seed) for seed in (4, 5)]
    for state, generator in list(zip(states, generators, strict=True)) * 3:
        state.activate()
        assert random.random() == generator.random()
        assert random.gauss(0, 1) == generator.gauss(0, 1)
        assert random.choice(range(99)) == generator.choice(range(99))


# Wrappers that are a part of the task.


class Answered(gymnasium.Wrapper):
    """An opponent answers each move with action 1, and what it earns is the agent's loss."""

    def step(self, action):
        own = self.env.step(action)[1]
        seen, other, *rest = self.env.step(1)
        return seen, own - other, *rest


class Shortcut(gymnasium.Wrapper):
    def step(self, action):
        return self.unwrapped.step(action)


class EarlyEnd(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, _, _, info = self.env.step(action)
        return seen, reward + 100, True, False, info


class Trial(gymnasium.Wrapper):
    """A wrapper that joins three episodes into one."""

    def reset(self, **options):
        self.left = 3
        return self.env.reset(**options)

    def step(self, action):
        seen, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            self.left -= 1
            seen, _ = self.env.reset()
        return seen, reward, self.left == 0, False, info


def score(wrap, action):
    """Return the score of one action, repeated, in four steps of `Prize` inside `wrap`."""
    entry = gymnasium.envs.registration.EnvSpec("Prize-v0", Prize, max_episode_steps=4)

    def factory():
        return wrappers.TransformReward(
            wrap(gymnasium.make(entry, disable_env_checker=True)), lambda reward: 9 * reward
        )

    spec, report = inspected(factory)
    options = AdapterOptions(
        reads_raw_rewards=report.reads_raw_rewards, task_wrapper=report.task_wrapper
    )
    adapter = Adapter(
        build(factory, {}, options), replace(spec, horizon=spec.horizon or 99), options
    )
    return play(adapter, action)["scores"][:, 0].sum()


@pytest.mark.parametrize(
    ("wrap", "action", "expected"),
    [
        (Answered, 0, -2),
        (lambda env: wrappers.TimeLimit(Shortcut(env), 2), 1, 2),
        (Trial, 1, 12),
        (EarlyEnd, 1, 1),
        (partial(wrappers.RepeatAction, num_repeats=3), 1, 4),
        (partial(wrappers.TimeLimit, max_episode_steps=3), 1, 3),
    ],
)
def test_a_wrapper_that_is_a_part_of_the_task_counts_in_the_score(wrap, action, expected):
    assert score(wrap, action) == expected


class Predators(pettingzoo.ParallelEnv):
    """Tag, in which the prey stands still."""

    def __init__(self):
        self.env = make_pettingzoo("mpe/simple_tag-v4")
        self.possible_agents = self.env.possible_agents[:-1]
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space

    @property
    def agents(self):
        return self.env.agents[:-1]

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed)

    def step(self, actions):
        results = self.env.step(actions | {"agent_0": 0})
        return [{agent: result[agent] for agent in actions} for result in results]


@pytest.mark.slow
def test_one_team_of_a_known_competitive_game_is_cooperative():
    pytest.importorskip("mpe2")
    assert detected_team_reward(Predators) == "sum"


@pytest.mark.slow
def test_a_player_reads_raw_observations_from_a_normaliser_that_was_frozen_after_training():
    env = misleading_envs.normalised(Cue())
    run = covey.train("ppo", env=env, out="run", **TINY)
    for seed in range(9):
        env.reset(seed=seed)
    env.set_wrapper_attr("update_running_mean", False)
    seen, _ = covey.Player(run, env).env.reset(seed=0)
    assert seen.item() == 100 + 10 * env.unwrapped.cue


# Long and slow environments.


@pytest.mark.parametrize(("limit", "horizon"), [(50, 0), (12_000, 12_000), (2e4, 20_000), (1e9, 0)])
def test_a_limit_that_the_environment_keeps_itself_is_played_out(limit, horizon):
    env = Prize()
    env.max_steps = limit
    assert inspected(lambda: env)[0].horizon == horizon


def test_a_long_time_limit_around_an_unregistered_class_is_played_out():
    assert inspected(lambda: wrappers.TimeLimit(Prize(), 30_000))[0].horizon == 30_000


@pytest.mark.slow
def test_the_arcade_learning_environments_episodes_are_played_out():
    pytest.importorskip("ale_py")
    spec, _ = inspected(partial(make_gym, "ale_py:ALE/Pong-v5", obs_type="ram"))
    assert spec.horizon >= 108_000 // 4


def test_a_game_that_is_too_slow_to_show_its_teams_is_left_to_the_setting():
    assert detected_team_reward(misleading_envs.Pennies, detection_seconds=-1) == "unknown"
