"""JaxMARL's Overcooked."""

import copy
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from covey.core.settings import Count, NonNegative
from covey.core.spec import Discrete, EnvSpec, Grid
from covey.core.step import Step
from covey.envs.options import Options, match
from covey.envs.suites.jaxmarl_base import advance, jaxmarl, stack
from covey.envs.suites.shapes import first_step


class OvercookedOptions(Options):
    layout: str = "cramped_room"
    max_steps: Count = 400
    random_reset: bool = False
    shaping: NonNegative = 0.0


class OvercookedState(NamedTuple):
    kitchen: Any
    deliveries: Float[Array, ""]


class Overcooked:
    """Two cooks share 20 for each soup, plus `shaping` times their rewards for steps toward one."""

    def __init__(self, options: OvercookedOptions) -> None:
        family = jaxmarl.environments.overcooked
        layouts = family.overcooked_layouts
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "OvercookedV2", DeprecationWarning)
            self.env = family.Overcooked(
                layout=layouts[match(options.layout, layouts, "env.options.layout")],
                max_steps=options.max_steps,
                random_reset=options.random_reset,
            )
        self.shaping = options.shaping
        agents, height, width, channels = first_step(self.reset).observation.shape
        self.spec = EnvSpec(
            agents=agents,
            observation=Grid(height, width, channels),
            actions=Discrete(len(self.env.action_set)),
            horizon=options.max_steps,
            team_reward="shared",
        )

    def for_evaluation(self) -> "Overcooked":
        """The same kitchen, paying for deliveries alone."""
        unshaped = copy.copy(self)
        unshaped.shaping = 0.0
        return unshaped

    def reset(self, key: PRNGKeyArray) -> tuple[OvercookedState, Step]:
        observations, kitchen = self.env.reset(key)
        return OvercookedState(kitchen, jnp.zeros(())), Step(stack(observations, self.env.agents))

    def step(
        self, key: PRNGKeyArray, state: OvercookedState, actions: Int[Array, " agent"]
    ) -> tuple[OvercookedState, Step]:
        agents = self.env.agents
        observations, kitchen, reward, done, info = advance(self.env, key, state.kitchen, actions)
        deliveries = (
            state.deliveries
            + reward[0] / jaxmarl.environments.overcooked.overcooked.DELIVERY_REWARD
        )
        return OvercookedState(kitchen, deliveries), Step(
            stack(observations, agents),
            reward=reward + self.shaping * stack(info["shaped_reward"], agents).sum(),
            truncated=done,
            metrics={"deliveries": deliveries},
        )

    def render(self, state: OvercookedState) -> UInt8[np.ndarray, "height width 3"]:
        """JaxMARL's own picture. Its public methods draw only to a window or a file."""
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

        kitchen, rim = state.kitchen, self.env.agent_view_size - 1
        return OvercookedVisualizer._render_grid(
            np.asarray(kitchen.maze_map[rim:-rim, rim:-rim]),
            tile_size=48,
            agent_dir_idx=kitchen.agent_dir_idx,
            agent_inv=kitchen.agent_inv,
        )
