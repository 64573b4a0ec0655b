"""An environment as the rest of covey sees it: nothing left to default, and a time limit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from covey.core.rollout import Outcome, TimeStep, first_timestep
from covey.core.spec import EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env
from covey.envs.wrappers import Seats, Wrapper
from covey.maths.batching import as_arrays
from covey.maths.choice import bounded, pick


class TaskState(NamedTuple):
    env: Any
    steps: Int[Array, ""]


@dataclass(frozen=True)
class Task:
    """One copy of `env`, under a `spec` that may shorten its horizon or change its team reward."""

    env: Env
    spec: EnvSpec
    horizon_known: bool = True
    films_observations: bool = False
    """A film of it shows what the agents see, and not the environment's own picture."""
    vetted: bool = False
    """It is a built-in task or a JAX suite's, and no setting changes how its adapter reads it."""
    packages: ClassVar[tuple[str, ...]] = ()
    """What it runs on, besides what this process imports."""

    def reset(self, key: PRNGKeyArray, seats: Seats | None = None) -> tuple[TaskState, TimeStep]:
        """`seats` replaces the environment's per-seat settings, for this episode."""
        env = Wrapper(self.env)
        return self.begin(*(env.reset_seats(key, seats) if seats else env.reset(key)))

    def restart(self, key: PRNGKeyArray, state: TaskState) -> tuple[TaskState, TimeStep]:
        return self.begin(*Wrapper(self.env).restart(key, state.env))

    def begin(self, state: Any, step: Step) -> tuple[TaskState, TimeStep]:
        return TaskState(as_arrays(state), jnp.int32(0)), first_timestep(self.spec, step)

    def step(
        self, key: PRNGKeyArray, state: TaskState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[TaskState, Outcome]:
        actions = bounded(actions, self.spec.actions).astype(self.spec.actions.dtype)
        env_state, step = self.env.step(key, state.env, actions)
        reward = jnp.broadcast_to(jnp.asarray(step.reward, jnp.float32), self.spec.agents)
        terminated = jnp.asarray(step.terminated, bool)
        out_of_time = jnp.asarray(step.truncated, bool) | (state.steps + 1 >= self.spec.horizon)
        if self.spec.team_reward != "shared":
            team_reward = reward.sum()
        elif step.alive is None:
            team_reward = reward[0]
        else:
            team_reward = shared_reward(reward)
        outcome = Outcome(
            successor=first_timestep(self.spec, step)._replace(
                previous_action=actions, previous_reward=reward, first=jnp.array(False)
            ),
            reward=reward,
            team_reward=team_reward,
            terminated=terminated,
            truncated=out_of_time & ~terminated,
            metrics={k: jnp.asarray(v, jnp.float32) for k, v in (step.metrics or {}).items()},
        )
        return TaskState(as_arrays(env_state), state.steps + 1), outcome

    def for_evaluation(self) -> "Task":
        """The variant that is scored, such as held-out levels, if the environment has one."""
        return replace(self, env=Wrapper(self.env).for_evaluation().env)

    def pays_each_agent(self) -> bool:
        """Say whether a step gives a reward for each agent, rather than one number for all."""

        def first_reward() -> Array:
            key = jax.random.key(0)
            state, timestep = self.reset(key)
            return jnp.asarray(self.env.step(key, state.env, timestep.previous_action)[1].reward)

        return jax.eval_shape(first_reward).size > 1

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the environment's metrics, found without running it."""

        def first_metrics() -> dict[str, Array]:
            key = jax.random.key(0)
            state, timestep = self.reset(key)
            return self.step(key, state, timestep.previous_action)[1].metrics

        return sorted(jax.eval_shape(first_metrics))


def shared_reward(reward: Float[Array, "*batch agent"]) -> Float[Array, "*batch"]:
    """Return the first reward that is not 0, since the dead may be paid nothing."""
    return pick(reward, (reward != 0).argmax(-1))
