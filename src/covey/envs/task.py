"""An environment as the rest of covey sees it: nothing left to default, and a time limit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, Shaped

from covey.core.rollout import Outcome, TimeStep, first_timestep
from covey.core.spec import EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env
from covey.envs.wrappers import Seats, Wrapper
from covey.maths.batching import as_arrays
from covey.maths.choice import bounded

DEFAULT_HORIZON = 10_000
"""Where episodes are cut if nobody says how long they last, so that an evaluation always ends."""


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
        outcome = Outcome(
            successor=first_timestep(self.spec, step)._replace(
                previous_action=actions, previous_reward=reward, first=jnp.array(False)
            ),
            reward=reward,
            team_reward=reward[0] if self.spec.team_reward == "shared" else reward.sum(),
            terminated=terminated,
            truncated=out_of_time & ~terminated,
            metrics={k: jnp.asarray(v, jnp.float32) for k, v in (step.metrics or {}).items()},
        )
        return TaskState(as_arrays(env_state), state.steps + 1), outcome

    def for_evaluation(self) -> "Task":
        """The variant that is scored, such as held-out levels, if the environment has one."""
        return replace(self, env=Wrapper(self.env).for_evaluation().env)

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the environment's metrics, found without running it."""

        def first_metrics() -> dict[str, Array]:
            key = jax.random.key(0)
            state, timestep = self.reset(key)
            return self.step(key, state, timestep.previous_action)[1].metrics

        return sorted(jax.eval_shape(first_metrics))
