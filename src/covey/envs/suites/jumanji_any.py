"""Any environment with Jumanji's methods whose agents each have a view and a mask of actions."""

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
from covey.envs.jax_adapter import first_step
from covey.maths.choice import widened

_OWN_ADAPTERS = {"LevelBasedForaging", "RobotWarehouse", "Connector"}


def adapt(env: Any) -> "Jumanji":
    kinds = {x.__name__ for x in type(env).__mro__ if x.__module__.startswith("jumanji.")}
    if kinds & _OWN_ADAPTERS:
        return importlib.import_module("covey.envs.suites.jumanji").adapt(env)
    first = jax.eval_shape(lambda: env.reset(jax.random.key(0))[1])
    mask = getattr(first.observation, "action_mask", None)
    if not hasattr(first.observation, "agents_view") or getattr(mask, "ndim", 0) != 2:
        raise InputError(
            f"env: covey has no adapter for {type(env).__name__}. Of environments with Jumanji's "
            f"interface it plays {', '.join(sorted(_OWN_ADAPTERS))}, and any whose observation "
            "has an agents_view and an action_mask with a row for each agent."
        )
    rule: TeamReward = "sum" if first.reward.ndim else "shared"
    limit = getattr(env, "time_limit", DEFAULT_HORIZON)
    return Jumanji(env, observe_vectors, time_limit=limit, team_reward=rule)


class Jumanji:
    """A Jumanji task, whose state carries its own random key.

    Args:
        observe: Gives what the agents see, and the metrics, from the state and its observation.
        symbols: The number of ids in each channel, if the agents see a grid.
    """

    def __init__(
        self,
        env: Any,
        observe: Callable[[Any, Any], Step],
        *,
        time_limit: int,
        team_reward: TeamReward,
        symbols: tuple[int, ...] | None = None,
    ) -> None:
        self.env = env
        self._observe = observe
        first = first_step(self.reset)
        shape = first.observation.shape[1:]
        self.spec = EnvSpec(
            agents=len(first.observation),
            observation=replace(Grid(*shape), symbols=symbols) if symbols else Vector(*shape),
            actions=Discrete(first.legal.shape[1]),
            horizon=time_limit,
            team_reward=team_reward,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, timestep = self.env.reset(key)
        return state, self._observe(state, timestep.observation)._replace(metrics=None)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        state, timestep = self.env.step(state, widened(actions))
        terminated = timestep.last() & jnp.all(timestep.discount == 0)
        out_of_time = getattr(state, "step_count", 0) >= self.spec.horizon
        return state, self._observe(state, timestep.observation)._replace(
            reward=timestep.reward,
            terminated=terminated,
            truncated=(timestep.last() | out_of_time) & ~terminated,
        )


def observe_vectors(state: Any, seen: Any) -> Step:
    view = seen.agents_view.astype(jnp.float32)
    return Step(view.reshape(len(view), -1), legal=seen.action_mask)
