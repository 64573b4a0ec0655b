"""Small PettingZoo and Gymnasium environments. Workers import this, so it leaves JAX alone."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Five steps. `a` stays, `b` leaves after two with a last reward of −1, `c` joins after three.

    Each sees the time, the episode's luck, and its last action. Each step pays 1.
    """

    metadata = {"name": "shifts"}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def __init__(self, ending="truncated", fault=None, after=0, render_mode=None):
        self.ending, self.fault, self.after, self.render_mode = ending, fault, after, render_mode

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "a" else 4)

    def reset(self, seed=None, options=None):
        self.seed, self.luck = seed, np.random.default_rng(seed).random()
        self.time, self.agents = 0, ["a", "b"]
        return self._observe({}), {}

    def step(self, actions):
        assert sorted(actions) == self.agents
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        self.time += 1
        self.agents += ["c"] * (self.time == 3)
        observations, last = self._observe(actions), self.time == 5
        left = {agent: (agent, self.time) == ("b", 2) for agent in self.agents}
        rewards = {agent: -1 if left[agent] else 1 for agent in actions}
        terminations = {a: left[a] or (last and self.ending == "terminated") for a in self.agents}
        truncations = dict.fromkeys(self.agents, last and self.ending != "terminated")
        self.agents = [agent for agent in self.agents if not (left[agent] or last)]
        self.after -= 1
        if self.fault and self.after < 0 and (self.seed == 7 or self.fault == "raise_anywhere"):
            getattr(self, self.fault)(observations, rewards)
        return observations, rewards, terminations, truncations, {}

    def state(self):
        return np.array([self.time, "jax" in sys.modules])

    def render(self):
        return np.full((4, 6, 3), self.time, np.uint8) if self.render_mode == "rgb_array" else None

    def _observe(self, actions):
        return {a: np.array([self.time, self.luck, actions.get(a, 0)]) for a in self.agents}

    def raise_anywhere(self, observations, rewards):
        raise ZeroDivisionError("the toy's own words")

    def spin_in_native_code(self, observations, rewards):
        simulator = subprocess.Popen(["sleep", "600"])
        Path("pids.part").write_text(f"{os.getpid()} {simulator.pid}")
        Path("pids.part").rename("pids")
        ctypes.PyDLL(None).sleep(600)  # This holds the interpreter's lock.

    def crash(self, observations, rewards):
        os.abort()

    def leave(self, observations, rewards):
        os._exit(3)

    def lengthen(self, observations, rewards):
        observations["b"] = np.zeros(4)

    def shorten(self, observations, rewards):
        observations["b"] = np.zeros(1)

    def forget(self, observations, rewards):
        del observations["b"]

    def see_nan(self, observations, rewards):
        observations["a"][1] = np.nan

    def pay_nan(self, observations, rewards):
        rewards["a"] = np.float32("nan")


parallel_env = Shifts


class Given(ParallelEnv):
    """An environment with any spaces, which always shows `shown` and keeps the actions it gets."""

    metadata = {"name": "given"}  # noqa: RUF012

    def __init__(self, seeing, doing, shown=None, infos=None):
        self.possible_agents = self.agents = list(range(len(seeing)))
        self.observation_space, self.action_space = seeing.__getitem__, doing.__getitem__
        self.shown = dict(enumerate(shown or [space.sample() for space in seeing]))
        self.infos = dict(enumerate(infos or []))

    def reset(self, seed=None, options=None):
        return self.shown, self.infos

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        self.got = actions
        return self.shown, {}, {}, {}, self.infos


class Cue(gymnasium.Env):
    """Two choices at once, on the third step: the cue seen on the first, and its opposite."""

    observation_space = spaces.Box(0, 1, (1, 3))
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, hidden=True):
        self.hidden = hidden

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.eye(3)[[self.cue]], {}

    def step(self, action):
        self.time += 1
        right = action.tolist() == [self.cue, 1 - self.cue]
        return (
            np.eye(3)[[2 if self.hidden else self.cue]],
            float(right and self.time == 3),
            self.time == 3,
            False,
            {},
        )


class Staggered(ParallelEnv):
    """`a` takes 1, or 3 and is terminated. It is truncated after 2 steps, and `b` after 5."""

    possible_agents, metadata = ("a", "b"), {}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["a", "b"], 0
        return {"a": 0, "b": 1}, {}

    def step(self, actions):
        self.time, quits = self.time + 1, actions.get("a") == 1
        rewards = {"a": 3 if quits else 1} if "a" in actions else {}
        cut = {"a": self.time == 2 and not quits, "b": self.time == 5}
        self.agents = [x for x in self.agents if not (cut[x] or (x == "a" and quits))]
        return {x: int(x == "b") for x in actions}, rewards, {"a": quits}, cut, {}


class Tallied(Cue):
    """An environment that adds a byte to a file at every step."""

    def step(self, action):
        with Path("steps").open("a") as file:
            file.write(".")
        return super().step(action)
