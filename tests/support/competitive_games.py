"""Tiny games with opponents, whose right answers can be worked out by hand."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pettingzoo
from gymnasium import spaces

import covey
from covey import Discrete, EnvSpec, Step, Vector

STOP, PASS = 0, 1


class Dare:
    """A stops for −0.5, or passes. B then chooses A's reward, ±1, and gets its negative."""

    spec = EnvSpec(
        agents=2,
        observation=Vector(1),
        actions=Discrete(2),
        horizon=2,
        team_reward=None,
        turns=True,
    )

    def reset(self, key):
        return 0, Step(jnp.zeros((2, 1)), waiting=jnp.array([False, True]))

    def step(self, key, time, actions):
        stops = (time == 0) & (actions[0] == STOP)
        reward = jnp.where(time == 0, -0.5 * stops, 1.0 - 2 * actions[1]) * jnp.array([1, -1])
        waiting = jnp.array([True, False])
        return time + 1, Step(jnp.ones((2, 1)), reward, stops | (time == 1), waiting=waiting)


class Roshambo:
    """Rock, paper, scissors. The second player moves without seeing the first's move."""

    spec = EnvSpec(
        agents=2,
        observation=Vector(1),
        actions=Discrete(3),
        horizon=2,
        team_reward=None,
        turns=True,
    )

    def deals(self):
        return jax.vmap(self.reset)(jnp.zeros(1))

    def reset(self, key):
        return jnp.int32(-1), Step(jnp.zeros((2, 1)), waiting=jnp.array([False, True]))

    def step(self, key, shown, actions):
        reward = (shown >= 0) * ((shown - actions[1] + 1) % 3 - 1) * jnp.array([1, -1])
        return actions[0], Step(
            jnp.zeros((2, 1)), reward, shown >= 0, waiting=jnp.array([True, False])
        )


class Chase:
    """Two hunters sit either side of a prey. Each side is paid for naming its own cue.

    The prey's rewards are a hundred times the hunters', and it pays for their catches.
    """

    names = ("hunter_0", "prey_0", "hunter_1")
    spec = EnvSpec(
        agents=3,
        observation=Vector(2),
        actions=Discrete(2),
        horizon=3,
        team_reward=None,
        groups={"hunter": (0, 2), "prey": (1,)},
    )

    def reset(self, key):
        cues = jax.random.randint(key, (3,), 0, 2)
        return cues, Step(jax.nn.one_hot(cues, 2))

    def step(self, key, cues, actions):
        right = actions == cues
        caught = 1.0 * (right[0] & right[2])
        cues, step = self.reset(key)
        return cues, step._replace(reward=jnp.array([caught, 100 * right[1] - caught, caught]))


def sharp(observation, legal, noise):
    return observation.argmax()


def blunt(observation, legal, noise):
    """JAX cannot trace this."""
    return 0 if observation[1] else 1


def rock(observation, legal, noise):
    return 0


class Knockout(pettingzoo.AECEnv):
    """Three move in turn. Move 1 puts the next player out, who is paid −1; the last is paid 2."""

    metadata: ClassVar = {"name": "knockout"}
    possible_agents: ClassVar = ["p_0", "p_1", "p_2"]

    def __init__(self, limit=9):
        self.limit = limit

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = self.possible_agents[:], "p_0", 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection] or self.truncations[mover]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self._cumulative_rewards[mover], self.time = 0, self.time + 1
        after = (self.agents * 2)[self.agents.index(mover) + 1 :]
        if action:
            self.rewards[after[0]], self.terminations[after[0]] = -1, True
            if len(self.agents) == 2:
                self.rewards[mover], self.terminations[mover] = 2, True
        self.truncations = dict.fromkeys(self.agents, self.time >= self.limit)
        self.agent_selection = after[action]
        self._accumulate_rewards()
        return self._deads_step_first()


class Pennies(pettingzoo.ParallelEnv):
    """The first is paid 1 if their choices match, and the second `second` times that."""

    metadata: ClassVar = {}

    def __init__(self, second=-1, names=("player_0", "player_1")):
        self.second, self.possible_agents = second, list(names)

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        agents, self.agents, paid = self.agents, [], len({*actions.values()}) == 1
        rewards = dict(zip(agents, (1.0 * paid, self.second * paid), strict=True))
        return dict.fromkeys(agents, 0), rewards, dict.fromkeys(agents, True), {}, {}


def small(algo="ppo", *overrides, **settings):
    sizes = ["algo.network.layers=[16]", "algo.network.memory=none", "eval.points=2", "shards=1"]
    return covey.load_experiment(algo, [*sizes, *overrides], **settings)
