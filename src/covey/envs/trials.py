"""Meta-RL in the manner of RL² (Duan et al. 2016): several episodes on one task, as one."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec, Vector
from covey.core.step import Step
from covey.envs.protocol import Env
from covey.envs.task import Task, TaskState
from covey.envs.wrappers import Wrapper
from covey.maths.batching import if_any, select


class TrialState(NamedTuple):
    task: TaskState
    episode: Int[Array, ""]
    returns: Float[Array, " episode"]


@dataclass(frozen=True)
class Trials(Wrapper):
    """An environment whose one episode is a trial: `episodes` episodes of `env` in a row.

    So memory and returns run on through the trial. The observation gains the part "new_episode",
    which is 1 on each episode's first step, and the metrics gain each episode's return. Between
    episodes the environment's `restart(key, state)` is called, which keeps its task; if it has
    no such method, its `reset`.
    """

    env: Env
    rules: EnvSpec
    episodes: int

    @property
    def task(self) -> Task:
        return Task(self.env, self.rules)

    @property  # type: ignore[misc]
    def spec(self) -> EnvSpec:
        spec = self.task.spec
        observation = _with_flag(spec.observation, Vector(1))
        return replace(spec, observation=observation, horizon=spec.horizon * self.episodes)

    def reset(self, key: PRNGKeyArray) -> tuple[TrialState, Step]:
        state, timestep = self.task.reset(key)
        return TrialState(state, jnp.int32(0), jnp.zeros(self.episodes)), self._show(timestep)

    def step(
        self, key: PRNGKeyArray, state: TrialState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[TrialState, Step]:
        step_key, restart_key = jax.random.split(key)
        task_state, outcome = self.task.step(step_key, state.task, actions)
        playing = jnp.arange(self.episodes) == state.episode
        returns = state.returns + playing * outcome.team_reward
        again = outcome.ended & ~playing[-1]

        going_on = (task_state, outcome.successor)
        task_state, timestep = if_any(
            again,
            lambda: select(again, self.task.restart(restart_key, task_state), going_on),
            going_on,
        )
        step = self._show(timestep)._replace(
            reward=outcome.reward,
            terminated=outcome.terminated & ~again,
            truncated=outcome.truncated & ~again,
            metrics=outcome.metrics
            | {f"return_episode_{i + 1}": returns[i] for i in range(self.episodes)},
        )
        return TrialState(task_state, state.episode + again, returns), step

    def unwrap(self, state: TrialState) -> Any:
        return state.task.env

    def _show(self, timestep: TimeStep) -> Step:
        flag = jnp.full((self.task.spec.agents, 1), timestep.first, jnp.float32)
        observation = _with_flag(timestep.observation, flag)
        kept = {name: getattr(timestep, name) for name in ("state", "legal", "alive", "waiting")}
        return Step(observation, **kept)


def _with_flag(observation: Any, flag: Any) -> dict[str, Any]:
    parts = observation if isinstance(observation, dict) else {"view": observation}
    return parts | {"new_episode": flag}
