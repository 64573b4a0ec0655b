"""Environments as people really write them. Workers import this, so it leaves JAX alone."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces

THREE = spaces.Discrete(3)


class Echo(gymnasium.Env):
    """An episode of four steps, each of which pays 1 for the action that equals the cue."""

    observation_space = action_space = THREE

    def show(self):
        self.cue = int(self.np_random.integers(3))
        return self.cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time, reward = self.time + 1, float(action == self.cue)
        info = {"time": self.time, "game": {"level": 7}, "note": "text"}
        info |= {"won/all": True} if self.time == 4 else {}
        return self.show(), reward, self.time == 4, False, info


class Still(Echo):
    """An environment that draws its cue only at a reset."""

    def step(self, action):
        return self.drawn, *super().step(action)[1:]

    def reset(self, **options):
        self.drawn, info = super().reset(**options)
        return self.drawn, info


class MaskedByMethod(Echo):
    def action_masks(self):
        return np.arange(3) != self.cue


class MaskedByAttribute(Echo):
    def show(self):
        self.action_mask = np.arange(3) != super().show()
        return self.cue


class MaskedInInfo(Echo):
    key = "action_masks"

    def reset(self, **options):
        return super().reset(**options)[0], {self.key: np.arange(3) != self.cue}

    def step(self, action):
        return *super().step(action)[:4], {self.key: np.arange(3) != self.cue}


class MaskedOddly(MaskedInInfo):
    key = "legal"


class FourValues(Echo):
    def step(self, action):
        cue, reward, done, _, _ = super().step(action)
        return cue, reward, done, {"TimeLimit.truncated": done}


class BareReset(FourValues):
    def reset(self, seed=None):
        return super().reset(seed=seed)[0]


class NoSeed(BareReset):
    def reset(self):
        return super().reset()


class Pair(gymnasium.Env):
    """Two agents, who are paid 1 and 10 for their own cues. It does not say that they are two."""

    observation_space = action_space = spaces.Tuple([THREE, THREE])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(3, size=2)
        return tuple(self.cues), {}

    def step(self, actions):
        return tuple(self.cues), list((actions == self.cues) * [1, 10]), True, False, {}


class TwoHands(Pair):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, sum(rewards), *rest


class Crew(TwoHands):
    n_agents = 2

    def get_avail_actions(self):
        return [np.arange(3) == cue for cue in self.cues]

    def get_state(self):
        return self.cues


class Rows(Pair):
    n_agents, observation_space, action_space = 2, *[spaces.MultiDiscrete([3, 3])] * 2


class Named(Pair):
    observation_space = action_space = spaces.Dict(a=THREE, b=THREE)

    def reset(self, **options):
        return dict(zip("ab", super().reset(**options)[0], strict=True)), {}

    def step(self, actions):
        seen, paid = (
            dict(zip("ab", x, strict=True)) for x in super().step([*actions.values()])[:2]
        )
        return seen, paid, {"__all__": True}, {"__all__": False}, {"a": {}}


class OldNamed(Pair):
    """An old Gym environment whose observation, a pair of dictionaries, looks like (obs, info)."""

    observation_space = (spaces.Dict(cue=THREE),) * 2
    action_space = (THREE, THREE)

    def reset(self):
        self.cues = np.array([2, 0])
        return {"cue": 2}, {"cue": 0}

    def step(self, actions):
        return self.reset(), super().step(actions)[1], [True, True], [{}, {}]


class Careless(gymnasium.Env):
    """An environment that shows numbers from a generator which `reset` does not seed."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), THREE

    def __init__(self, source="numpy"):
        np.random.seed(0)
        own = np.random.default_rng().random
        self.draw = {"numpy": np.random.rand, "python": random.random, "own": own}[source]

    def reset(self, *, seed=None, options=None):
        return [self.draw()], {}

    def step(self, action):
        return [self.draw()], 0, False, False, {}


class Dials(gymnasium.Env):
    """One step, which pays 1 if each dial is turned 70% of the way."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, low=(0, -0.01), high=(1000, 0.01)):
        self.action_space = spaces.Box(np.float32(low), np.float32(high))

    def reset(self, *, seed=None, options=None):
        return [0], {}

    def step(self, action):
        space = self.action_space
        assert action in space
        share = (action - space.low) / (space.high - space.low)
        return [0], 1 - np.abs(share - 0.7).mean(), True, False, {}


class Counted(gymnasium.Wrapper):
    def step(self, actions):
        seen, rewards, *ends, _ = self.env.step(actions)
        return seen, rewards, *ends, {"hits": sum(rewards)}


gymnasium.register("Pair-v0", Pair)
gymnasium.register("Old-v0", FourValues, max_episode_steps=9)
