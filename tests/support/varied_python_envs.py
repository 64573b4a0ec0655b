"""A Gymnasium environment like `varied_envs.Wage`."""

import gymnasium
import numpy as np


class Wage(gymnasium.Env):
    """Every step pays `wage`. The agent sees the wage, the time and a ticket drawn at the reset."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, wage=1.0, length=3, size=3, dropped=0):
        self.wage = wage
        self.length = length
        self.observation_space = gymnasium.spaces.Box(-100, 100, (size,))

    def show(self):
        return np.resize(np.float32([self.wage, *self.state]), self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.random()])
        return self.show(), {}

    def step(self, action):
        self.state[0] += 1
        return self.show(), self.wage, self.state[0] >= self.length, False, {}
