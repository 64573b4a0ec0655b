"""A PettingZoo environment of your own, in plain Python: two agents must meet at a remembered spot.

cd examples && covey train ppo env.id=pettingzoo:own_pettingzoo total_steps=5e4
"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Meeting(ParallelEnv):
    """Two agents walk along a corridor. The place to meet is shown on the first step only.

    On the last step, each earns ½ if it stands there.
    """

    metadata: ClassVar = {"name": "meeting_v0", "render_modes": ["rgb_array"]}
    possible_agents: ClassVar = ["ada", "bob"]

    def __init__(self, cells=5, render_mode=None):
        self.cells, self.render_mode = cells, render_mode
        self.seeing = spaces.Dict(
            place=spaces.Discrete(cells),
            hint=spaces.Discrete(cells + 1),
            action_mask=spaces.MultiBinary(3),
        )
        self.doing = spaces.Discrete(3, start=-1)  # Left, stay, right.

    def observation_space(self, agent):
        return self.seeing

    def action_space(self, agent):
        return self.doing

    def reset(self, seed=None, options=None):
        self.goal, *places = np.random.default_rng(seed).integers(self.cells, size=3)
        self.agents, self.time = list(self.possible_agents), 0
        self.places = dict(zip(self.agents, places, strict=True))
        return self.observe(hint=self.goal), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.places = {agent: self.places[agent] + actions[agent] for agent in self.agents}
        self.time += 1
        over, acted = self.time == self.cells, self.agents
        rewards = {agent: 0.5 * (over and self.places[agent] == self.goal) for agent in acted}
        terminations, truncations = dict.fromkeys(acted, over), dict.fromkeys(acted, False)
        self.agents = [] if over else acted
        infos = {agent: {} for agent in acted}
        return self.observe(hint=self.cells), rewards, terminations, truncations, infos

    def observe(self, hint):
        return {
            agent: {
                "place": place,
                "hint": hint,
                "action_mask": np.int8([place > 0, True, place < self.cells - 1]),
            }
            for agent, place in self.places.items()
        }

    def render(self):
        picture = np.full((2, self.cells, 3), 255, np.uint8)
        picture[:, self.goal] = (190, 230, 190)
        picture[[0, 1], list(self.places.values())] = (40, 90, 200)
        return picture


parallel_env = Meeting
