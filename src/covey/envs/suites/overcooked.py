"""JaxMARL's Overcooked, and OvercookedV2 (Gessler et al. 2025)."""

import copy
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from covey.core.spec import Discrete, EnvSpec, Grid
from covey.core.step import Step
from covey.envs.jax_adapter import reset_shapes
from covey.envs.kitchen import SOUP_REWARD, KitchenOptions
from covey.envs.options import Radius, match
from covey.envs.suites.jaxmarl_base import jaxmarl, stack_agents, step_without_reset


class OvercookedOptions(KitchenOptions):
    random_reset: bool = False


class OvercookedV2Options(OvercookedOptions):
    agent_view_size: Radius | None = None
    random_agent_positions: bool = False
    start_cooking_interaction: bool = False
    negative_rewards: bool = False
    sample_recipe_on_delivery: bool = False
    indicate_successful_delivery: bool = False
    op_ingredient_permutations: list[int] | None = None


def make(name: str, raw_options: dict[str, Any]) -> "Overcooked":
    is_v2 = name == "overcooked_v2"
    package = getattr(jaxmarl.environments, name)
    options_class = OvercookedV2Options if is_v2 else OvercookedOptions
    options = options_class.parse(raw_options)
    layouts = getattr(package, f"{name}_layouts")
    arguments = options.model_dump(exclude={"shaping"})
    arguments["layout"] = layouts[match(options.layout, layouts, "env.options.layout")]
    if is_v2:
        return OvercookedV2(package.OvercookedV2(**arguments), options.shaping)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "OvercookedV2", DeprecationWarning)
        return Overcooked(package.Overcooked(**arguments), options.shaping)


def adapt(env: Any) -> "Overcooked":
    return OvercookedV2(env) if type(env).__name__ == "OvercookedV2" else Overcooked(env)


def sees_a_grid(env: Any) -> bool:
    """Return whether the cooks observe a grid. OvercookedV2 can give them a vector instead."""
    return isinstance(env.obs_shape, tuple) and len(env.obs_shape) == 3


class OvercookedState(NamedTuple):
    """JaxMARL's state, and the number of soups delivered so far in this episode."""

    kitchen: Any
    deliveries: Float[Array, ""]


class Overcooked:
    """Two cooks who share a reward of 20 for each soup that they deliver.

    In training they also share `shaping` times JaxMARL's shaped rewards, which pay for the steps
    toward a soup.
    """

    def __init__(self, env: Any, shaping: float = 0.0) -> None:
        self.env = env
        self.shaping = shaping
        agents, height, width, channels = reset_shapes(self.reset).observation.shape
        self.spec = EnvSpec(
            agents=agents,
            observation=Grid(height, width, channels),
            actions=Discrete(len(self.env.action_set)),
            horizon=env.max_steps,
            team_reward="shared",
        )

    def for_evaluation(self) -> "Overcooked":
        """Return the same kitchen without reward shaping."""
        unshaped = copy.copy(self)
        unshaped.shaping = 0.0
        return unshaped

    def reset(self, key: PRNGKeyArray) -> tuple[OvercookedState, Step]:
        observations, kitchen = self.env.reset(key)
        state = OvercookedState(kitchen, deliveries=jnp.zeros(()))
        return state, Step(stack_agents(observations, self.env.agents))

    def step(
        self, key: PRNGKeyArray, state: OvercookedState, actions: Int[Array, " agent"]
    ) -> tuple[OvercookedState, Step]:
        agents = self.env.agents
        observations, kitchen, reward, done, info = step_without_reset(
            self.env, key, state.kitchen, actions
        )
        deliveries = state.deliveries + jnp.maximum(jnp.round(reward[0] / SOUP_REWARD), 0)
        return OvercookedState(kitchen, deliveries), Step(
            stack_agents(observations, agents),
            reward=reward + self.shaping * stack_agents(info["shaped_reward"], agents).sum(),
            truncated=done,
            metrics={"deliveries": deliveries},
        )

    def render(self, state: OvercookedState) -> UInt8[np.ndarray, "height width 3"]:
        """Draw with JaxMARL's private method, as its public ones draw only to a window or file."""
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

        kitchen = state.kitchen
        border = self.env.agent_view_size - 1
        return OvercookedVisualizer._render_grid(
            np.asarray(kitchen.maze_map[border:-border, border:-border]),
            tile_size=48,
            agent_dir_idx=kitchen.agent_dir_idx,
            agent_inv=kitchen.agent_inv,
        )


class OvercookedV2(Overcooked):
    """OvercookedV2, whose adapter differs only in how it is drawn."""

    def render(self, state: OvercookedState) -> UInt8[np.ndarray, "height width 3"]:
        from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

        if not hasattr(self, "_visualizer"):  # Each new visualizer would compile again.
            self._visualizer = OvercookedV2Visualizer()
        return np.asarray(self._visualizer._render_state(state.kitchen, self.env.agent_view_size))
