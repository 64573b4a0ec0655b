"""JaxMARL's Overcooked, and OvercookedV2 (Gessler et al. 2025)."""

import copy
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from covey.core.settings import NonNegative
from covey.core.spec import Discrete, EnvSpec, Grid
from covey.core.step import Step
from covey.envs.jax_adapter import first_step
from covey.envs.options import Options, Radius, Steps, match
from covey.envs.suites.jaxmarl_base import advance, jaxmarl, stack

SOUP = 20


class OvercookedOptions(Options):
    layout: str = "cramped_room"
    max_steps: Steps = 400
    random_reset: bool = False
    shaping: NonNegative = 0.0


class OvercookedV2Options(OvercookedOptions):
    agent_view_size: Radius | None = None
    random_agent_positions: bool = False
    start_cooking_interaction: bool = False
    negative_rewards: bool = False
    sample_recipe_on_delivery: bool = False
    indicate_successful_delivery: bool = False
    op_ingredient_permutations: list[int] | None = None


def make(name: str, given: dict[str, Any]) -> "Overcooked":
    second, family = name == "overcooked_v2", getattr(jaxmarl.environments, name)
    options = (OvercookedV2Options if second else OvercookedOptions).parse(given)
    layouts, arguments = getattr(family, f"{name}_layouts"), options.model_dump(exclude={"shaping"})
    arguments["layout"] = layouts[match(options.layout, layouts, "env.options.layout")]
    if second:
        return OvercookedV2(family.OvercookedV2(**arguments), options.shaping)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OvercookedV2", DeprecationWarning)
        return Overcooked(family.Overcooked(**arguments), options.shaping)


def adapt(env: Any) -> "Overcooked":
    return OvercookedV2(env) if type(env).__name__ == "OvercookedV2" else Overcooked(env)


def sees_a_grid(env: Any) -> bool:
    """OvercookedV2 can also give its cooks a vector of features."""
    return isinstance(env.obs_shape, tuple) and len(env.obs_shape) == 3


class OvercookedState(NamedTuple):
    kitchen: Any
    deliveries: Float[Array, ""]


class Overcooked:
    """Two cooks share 20 for each soup, plus `shaping` times their rewards for steps toward one."""

    def __init__(self, env: Any, shaping: float = 0.0) -> None:
        self.env = env
        self.shaping = shaping
        agents, height, width, channels = first_step(self.reset).observation.shape
        self.spec = EnvSpec(
            agents=agents,
            observation=Grid(height, width, channels),
            actions=Discrete(len(self.env.action_set)),
            horizon=env.max_steps,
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
        deliveries = state.deliveries + jnp.maximum(jnp.round(reward[0] / SOUP), 0)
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


class OvercookedV2(Overcooked):
    def render(self, state: OvercookedState) -> UInt8[np.ndarray, "height width 3"]:
        from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

        if not hasattr(self, "_painter"):  # It compiles once for each instance.
            self._painter = OvercookedV2Visualizer()
        return np.asarray(self._painter._render_state(state.kitchen, self.env.agent_view_size))
