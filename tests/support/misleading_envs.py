"""Python environments that are easy to misread. Workers import this, so it leaves JAX alone."""

from typing import ClassVar

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces, wrappers
from third_party_envs import Echo

TWO = spaces.Discrete(2)


class Spaces:
    metadata: ClassVar = {}

    def observation_space(self, agent):
        return spaces.Discrete(10)

    def action_space(self, agent):
        return TWO


class Paid(Spaces, pettingzoo.ParallelEnv):
    """`rule(actions, time, generator)` gives the rewards, and whether the episode is over."""

    def __init__(self, rule, agents=("p_0", "p_1")):
        self.rule = rule
        self.possible_agents = list(agents)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.time = 0
        self.generator = np.random.default_rng(seed)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.time += 1
        agents = self.agents
        rewards, over = self.rule([actions[x] for x in agents], self.time, self.generator)
        if over:
            self.agents = []
        paid = dict(zip(agents, rewards, strict=True))
        return dict.fromkeys(agents, 0), paid, dict.fromkeys(agents, over), {}, {}


def agreeing(chance=1.0):
    """A team that is paid, with this chance, when its two agents choose alike."""

    def rule(actions, time, generator):
        return [float(actions[0] == actions[1] and generator.random() < chance)] * 2, True

    return Paid(rule)


class Pennies(gymnasium.Env):
    n_agents = 2
    observation_space = action_space = spaces.Tuple([TWO, TWO])

    def reset(self, seed=None, options=None):
        return (0, 0), {}

    def step(self, actions):
        won = 1 if actions[0] == actions[1] else -1
        return (0, 0), [won, -won], True, False, {}


class Relay(Spaces, pettingzoo.AECEnv):
    """Two take turns for four moves, and both are paid 1 for the second if `pays`.

    Only the mover can observe. `books` is how it keeps `rewards` and the sums that last() reads.
    """

    possible_agents: ClassVar = ["p_0", "p_1"]

    def __init__(self, pays=False, books="tidy"):
        self.pays = pays
        self.books = books

    def observe(self, agent):
        assert agent == self.agent_selection
        return self.time

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.agent_selection = "p_0"
        self.time = 0
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        self.time += 1
        paid = int(self.pays and self.time == 2)
        if self.books != "sums never cleared":
            self._cumulative_rewards[self.agent_selection] = 0
        for agent in self.agents:
            if self.books != "no sums":
                self._cumulative_rewards[agent] += paid
            if self.books != "only sums" and (paid or self.books != "stale rewards"):
                self.rewards[agent] = paid
        self.agent_selection = self.agents[self.time % 2]
        self.terminations = dict.fromkeys(self.agents, self.time == 4)


class Respawning(Spaces, pettingzoo.ParallelEnv):
    """`b` dies on the second of six steps, and is away for `away`. Each action given pays 1."""

    possible_agents: ClassVar = ["a", "b"]

    def __init__(self, away=2):
        self.away = away

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        self.time = 0
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = ["a"] if 2 <= self.time < 2 + self.away else ["a", "b"]
        shown = dict.fromkeys({*actions, *self.agents}, self.time)
        dead = {agent: (agent, self.time) == ("b", 2) for agent in shown}
        cut = dict.fromkeys(shown, self.time == 6)
        if self.time == 6:  # As in many a tutorial, nobody is left to observe.
            self.agents = []
            shown = {}
        return shown, dict.fromkeys(actions, 1), dead, cut, {}


class Stateless(Respawning):
    """An environment whose state() fails from step `fails_at` on."""

    def __init__(self, fails_at=1):
        super().__init__()
        self.fails_at = fails_at

    def state(self):
        if self.time >= self.fails_at:
            raise ValueError("no state")
        return np.float32([self.time])


class OneDoor(gymnasium.Env):
    """Only action 0 is legal, and it pays 1. `place` says where the mask is."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(cue=TWO, action_mask=spaces.MultiBinary(3))

    def __init__(self, place="method"):
        mask = np.int8([1, 0, 0])
        self.shown = {"cue": 0} | ({"action_mask": mask} if place == "observation" else {})
        self.info = {"action_mask": mask} if place == "info" else {}
        if place == "method":
            self.action_masks = lambda: mask

    def reset(self, seed=None, options=None):
        return dict(self.shown), dict(self.info)

    def step(self, action):
        return dict(self.shown), float(action == 0), True, False, dict(self.info)


class Mirror(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action


class MirrorInStep(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(2 - action)


class MirrorWithMask(Mirror):
    def reset(self, **options):
        shown, info = self.env.reset(**options)
        return shown, {"action_mask": info["action_mask"][::-1]}


class Cue(Echo):
    """A cue of 100, 110 or 120 is shown, and the matching action pays 25, on each of four steps."""

    observation_space = spaces.Box(0, 200, (1,))

    def show(self):
        return np.float32([100 + 10 * super().show()])

    def step(self, action):
        shown, reward, *rest = super().step(action)
        return shown, 25 * reward, *rest


def normalised(env):
    """Observations and rewards are normalised and clipped, as is usual for PPO."""
    env = wrappers.NormalizeObservation(env)
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)


class RunningPeak(gymnasium.ObservationWrapper):
    total = 0

    def observation(self, observation):
        self.total += observation
        return observation / self.total


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.generator.random(1, np.float32)


class Curriculum(Echo):
    """An environment whose starts depend on the seed, and on how many episodes it has played."""

    observation_space = spaces.Box(0, 999, (1,))
    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        super().reset(**options)
        return [self.episodes + self.np_random.random()], {}
