"""An environment as the rest of covey sees it: nothing left to default, and a time limit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from covey.core.choice import bounded
from covey.core.rollout import Outcome, Percept, perceive
from covey.core.spec import EnvSpec
from covey.envs.protocol import Env

Seats = dict[str, Float[Array, "*env agent"]]


class TaskState(NamedTuple):
    env: Any
    steps: Int[Array, ""]


@dataclass(frozen=True)
class Task:
    """One copy of `env`, under a `spec` that may shorten its horizon or change its team reward."""

    env: Env
    spec: EnvSpec

    @property
    def seats(self) -> dict[str, tuple[float, ...]]:
        """The settings that can differ from seat to seat, with NaN for those drawn at random."""
        return dict(getattr(self.env, "seats", {}))

    def reset(self, key: PRNGKeyArray, seats: Seats | None = None) -> tuple[TaskState, Percept]:
        """`seats` replaces those settings for this episode."""
        state, step = self.env.reset(key, *([seats] if seats else []))
        return TaskState(_firm(state), jnp.int32(0)), perceive(self.spec, step)

    def step(
        self, key: PRNGKeyArray, state: TaskState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[TaskState, Outcome]:
        actions = bounded(actions, self.spec.actions)
        env_state, step = self.env.step(key, state.env, actions)
        reward = jnp.broadcast_to(jnp.asarray(step.reward, jnp.float32), self.spec.agents)
        terminated = jnp.asarray(step.terminated, bool)
        out_of_time = jnp.asarray(step.truncated, bool) | (state.steps + 1 >= self.spec.horizon)
        outcome = Outcome(
            successor=perceive(self.spec, step)._replace(
                previous_action=actions, previous_reward=reward, first=jnp.array(False)
            ),
            reward=reward,
            team_reward=reward[0] if self.spec.team_reward == "shared" else reward.sum(),
            terminated=terminated,
            truncated=out_of_time & ~terminated,
            metrics={k: jnp.asarray(v, jnp.float32) for k, v in (step.metrics or {}).items()},
        )
        return TaskState(_firm(env_state), state.steps + 1), outcome

    def for_evaluation(self) -> "Task":
        """The variant that is scored, such as held-out levels, if the environment has one."""
        variant = getattr(self.env, "for_evaluation", None)
        return self if variant is None else Task(variant(), self.spec)

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the environment's metrics, found without running it."""

        def first_metrics() -> dict[str, Array]:
            key = jax.random.key(0)
            state, percept = self.reset(key)
            return self.step(key, state, percept.previous_action)[1].metrics

        return sorted(jax.eval_shape(first_metrics))


def _firm(state: Any) -> Any:
    """Turn Python scalars into arrays whose dtype cannot drift, which would compile twice."""
    arrays = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(lambda x: x.astype(x.dtype) if jax.typeof(x).weak_type else x, arrays)
