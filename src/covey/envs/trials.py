"""Meta-RL trials, as in RL² (Duan et al. 2016): several episodes on one problem count as one."""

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
    """The state of the current episode, that episode's index, and each episode's return so far."""

    task: TaskState
    episode: Int[Array, ""]
    returns: Float[Array, " episode"]


@dataclass(frozen=True)
class Trials(Wrapper):
    """An environment in which one episode is a trial: `episodes` episodes of `env` in a row.

    The agent's memory and its return therefore run on through the whole trial. The observation
    gains a part, "new_episode", which is 1 on the first step of each inner episode. The metrics
    gain the return of each inner episode. Between episodes, `env.restart(key, state)` is called,
    which keeps the same problem. If `env` has no such method, it is reset.
    """

    env: Env
    episode_spec: EnvSpec
    episodes: int

    @property
    def task(self) -> Task:
        return Task(self.env, self.episode_spec)

    @property  # type: ignore[misc]
    def spec(self) -> EnvSpec:
        spec = self.task.spec
        observation = _add_new_episode_part(spec.observation, Vector(1))
        return replace(spec, observation=observation, horizon=spec.horizon * self.episodes)

    def reset(self, key: PRNGKeyArray) -> tuple[TrialState, Step]:
        task_state, timestep = self.task.reset(key)
        state = TrialState(task_state, episode=jnp.int32(0), returns=jnp.zeros(self.episodes))
        return state, self._to_step(timestep)

    def step(
        self, key: PRNGKeyArray, state: TrialState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[TrialState, Step]:
        step_key, restart_key = jax.random.split(key)
        task_state, outcome = self.task.step(step_key, state.task, actions)
        is_current_episode = jnp.arange(self.episodes) == state.episode
        returns = state.returns + is_current_episode * outcome.team_reward
        in_last_episode = is_current_episode[-1]
        restarts = outcome.ended & ~in_last_episode

        continued = (task_state, outcome.successor)
        # Under `vmap`, `if_any` skips the work of a restart unless some environment needs one.
        task_state, timestep = if_any(
            restarts,
            lambda: select(restarts, self.task.restart(restart_key, task_state), continued),
            continued,
        )
        return_metrics = {f"return_episode_{i + 1}": returns[i] for i in range(self.episodes)}
        step = self._to_step(timestep)._replace(
            reward=outcome.reward,
            terminated=outcome.terminated & ~restarts,
            truncated=outcome.truncated & ~restarts,
            metrics=outcome.metrics | return_metrics,
        )
        return TrialState(task_state, state.episode + restarts, returns), step

    def unwrap(self, state: TrialState) -> Any:
        return state.task.env

    def _to_step(self, timestep: TimeStep) -> Step:
        new_episode = jnp.full((self.task.spec.agents, 1), timestep.first, jnp.float32)
        return Step(
            _add_new_episode_part(timestep.observation, new_episode),
            state=timestep.state,
            legal=timestep.legal,
            alive=timestep.alive,
            waiting=timestep.waiting,
            hears=timestep.hears,
        )


def _add_new_episode_part(observation: Any, new_episode: Any) -> dict[str, Any]:
    """Add the part "new_episode" to an observation, or to the layout of one."""
    parts = observation if isinstance(observation, dict) else {"view": observation}
    return parts | {"new_episode": new_episode}
