"""A PettingZoo environment of your own, in plain Python: two agents must meet at a remembered spot.

cd examples && covey train ppo env.id=pettingzoo:own_pettingzoo total_steps=5e4
"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Meeting(ParallelEnv):
    """Two agents walk along a corridor. The place to meet is shown on the first step only.

    On the last step, each agent earns ½ if it stands at that place.
    """

    metadata: ClassVar = {"name": "meeting_v0", "render_modes": ["rgb_array"]}
    possible_agents: ClassVar = ["ada", "bob"]

    def __init__(self, cells=5, render_mode=None):
        self.cells = cells
        self.render_mode = render_mode
        self._observation_space = spaces.Dict(
            place=spaces.Discrete(cells),
            hint=spaces.Discrete(cells + 1),
            action_mask=spaces.MultiBinary(3),
        )
        self._action_space = spaces.Discrete(3, start=-1)  # The moves are left, stay and right.

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        self.goal, *places = np.random.default_rng(seed).integers(self.cells, size=3)
        self.agents = list(self.possible_agents)
        self.time = 0
        self.seat_indices = dict(zip(self.agents, places, strict=True))
        return self.observe(hint=self.goal), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.seat_indices = {
            agent: self.seat_indices[agent] + actions[agent] for agent in self.agents
        }
        self.time += 1
        over = self.time == self.cells
        rewards = {
            agent: 0.5 if over and place == self.goal else 0.0
            for agent, place in self.seat_indices.items()
        }
        terminations = dict.fromkeys(self.agents, over)
        truncations = dict.fromkeys(self.agents, False)
        infos = {agent: {} for agent in self.agents}
        if over:
            self.agents = []
        no_hint = self.cells
        return self.observe(no_hint), rewards, terminations, truncations, infos

    def observe(self, hint):
        return {
            agent: {
                "place": place,
                "hint": hint,
                "action_mask": np.int8([place > 0, True, place < self.cells - 1]),
            }
            for agent, place in self.seat_indices.items()
        }

    def render(self):
        picture = np.full((2, self.cells, 3), 255, np.uint8)
        picture[:, self.goal] = (190, 230, 190)
        picture[[0, 1], list(self.seat_indices.values())] = (40, 90, 200)
        return picture


parallel_env = Meeting
