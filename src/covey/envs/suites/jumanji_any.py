"""The adapter for any environment with Jumanji's methods, and a view and a mask for each agent."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.spec import DEFAULT_HORIZON, Discrete, EnvSpec, Grid, TeamReward, Vector
from covey.core.step import Step
from covey.envs.jax_adapter import reset_shapes
from covey.maths.choice import as_int32_if_discrete

_SUPPORTED_CLASSES = {"LevelBasedForaging", "RobotWarehouse", "Connector"}


def adapt(env: Any) -> "Jumanji":
    """Choose the adapter for a Jumanji object, or raise an error if none fits."""
    class_names = {
        cls.__name__ for cls in type(env).__mro__ if cls.__module__.startswith("jumanji.")
    }
    if class_names & _SUPPORTED_CLASSES:
        return importlib.import_module("covey.envs.suites.jumanji").adapt(env)
    shapes = jax.eval_shape(lambda: env.reset(jax.random.key(0))[1])
    mask = getattr(shapes.observation, "action_mask", None)
    if not hasattr(shapes.observation, "agents_view") or getattr(mask, "ndim", 0) != 2:
        raise InputError(
            f"env: covey has no adapter for {type(env).__name__}. With Jumanji's interface, it "
            f"supports {', '.join(sorted(_SUPPORTED_CLASSES))}, and any environment whose "
            "observation has an agents_view and an action_mask with a row for each agent."
        )
    team_reward: TeamReward = "sum" if shapes.reward.ndim else "shared"
    limit = getattr(env, "time_limit", DEFAULT_HORIZON)
    return Jumanji(env, observe_vectors, time_limit=limit, team_reward=team_reward)


class Jumanji:
    """A Jumanji task. Its state carries a random key, so the key passed to `step` is unused.

    Args:
        observe: A function from Jumanji's state and observation to a `Step` with the agents'
            observations, their masks and the metrics.
        symbols: The number of symbols in each channel, if the agents see a grid.
        scene_name: The drawing in `rendering/scenes.py` that shows this task, if there is one.
    """

    def __init__(
        self,
        env: Any,
        observe: Callable[[Any, Any], Step],
        *,
        time_limit: int,
        team_reward: TeamReward,
        symbols: tuple[int, ...] | None = None,
        scene_name: str | None = None,
    ) -> None:
        self.env = env
        self.scene_name = scene_name
        self._observe = observe
        shapes = reset_shapes(self.reset)
        shape = shapes.observation.shape[1:]
        self.spec = EnvSpec(
            agents=len(shapes.observation),
            observation=replace(Grid(*shape), symbols=symbols) if symbols else Vector(*shape),
            actions=Discrete(shapes.legal.shape[1]),
            horizon=time_limit,
            team_reward=team_reward,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, timestep = self.env.reset(key)
        return state, self._observe(state, timestep.observation)._replace(metrics=None)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        state, timestep = self.env.step(state, as_int32_if_discrete(actions))
        # Jumanji marks a termination with a discount of 0. Any other last step is a truncation.
        terminated = timestep.last() & jnp.all(timestep.discount == 0)
        out_of_time = getattr(state, "step_count", 0) >= self.spec.horizon
        return state, self._observe(state, timestep.observation)._replace(
            reward=timestep.reward,
            terminated=terminated,
            truncated=(timestep.last() | out_of_time) & ~terminated,
        )


def observe_vectors(state: Any, observation: Any) -> Step:
    """Return a step in which each agent observes its view as a flat vector."""
    view = observation.agents_view.astype(jnp.float32)
    return Step(view.reshape(len(view), -1), legal=observation.action_mask)
