"""A task: an environment with a time limit and a team reward, as the rest of covey uses it.

An episode can end in two ways, and learning must tell them apart.

- **Termination** is a true end, such as a win or a loss. No more reward can follow, so the value
  of the final observation counts as 0.
- **Truncation** cuts short an episode that could have gone on, as a time limit does. More reward
  would have followed, so the return *bootstraps*: it adds the discounted value of the final
  observation. Treating this as a termination would teach the agent that those states are worthless.

This is what happens at a time limit, in order. For a Gymnasium or PettingZoo environment, the first
two steps happen alike in its worker (`envs/python/`).

1. `Task.step`, in this file, counts the steps. It sets `truncated` when the count reaches
   `spec.horizon`, or when the environment reports a truncation. If the same step also terminates
   the episode, termination wins. `step` never resets, so `Outcome.successor` always holds
   the true next observation, which at the end of an episode is the final observation.
2. `Task.step_and_reset`, also in this file, then starts a new episode. It leaves that outcome as
   it is, and the collector stores it in the rollout.
3. `learning/time_limits.py` brings the final observation to the learner. PPO's critic values it
   there. For Q-learning it becomes a row of the replay buffer, which `q_targets` values.
4. The target is r + γ V(final observation) after a truncation, and r after a termination. See
   `lambda_returns` (`maths/returns.py`) for PPO, and `q_targets` for Q-learning
   (`algorithms/q_learning/learner.py`).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, Shaped

from covey.core.rollout import Outcome, TimeStep, first_timestep
from covey.core.spec import EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env
from covey.envs.variation import Variation, VariedOption
from covey.envs.wrappers import SeatSettings, Wrapper
from covey.maths.batching import Tree, as_arrays
from covey.maths.choice import clip_to_bounds, pick


class TaskState(NamedTuple):
    """The environment's state, and the number of steps taken so far in this episode."""

    env: Any
    steps: Int[Array, ""]


@dataclass(frozen=True)
class Task:
    """One environment, with a time limit, a team reward and a default for every optional output.

    The methods other than `step_and_reset` handle a single environment.
    """

    env: Env
    spec: EnvSpec
    """The environment's spec, after the settings have changed its horizon or its team reward."""
    horizon_known: bool = True
    """False if neither the environment nor the user gave a time limit, so a default is used."""
    renders_observations: bool = False
    """If true, a video shows the agents' observations instead of a picture of the state."""
    known_good: bool = False
    """True for a built-in task or a JAX suite's task, unless a setting changes how it is read.

    Such a task is known to be read correctly, so most checks of the environment are skipped.
    """
    variation: Variation | None = None
    """The options that change from episode to episode, if there are any."""
    packages: ClassVar[tuple[str, ...]] = ()
    """The packages that the environment needs in other processes. A JAX environment has none."""

    def reset(
        self, key: PRNGKeyArray, seats: SeatSettings | None = None
    ) -> tuple[TaskState, TimeStep]:
        """Start an episode. `seats` replaces the environment's per-seat settings during it."""
        env = Wrapper(self.env)  # A plain wrapper supplies the optional methods.
        if seats:
            env_state, step = env.reset_seats(key, seats)
        else:
            env_state, step = env.reset(key)
        return self.start_episode(env_state, step)

    def restart(self, key: PRNGKeyArray, state: TaskState) -> tuple[TaskState, TimeStep]:
        """Start the next episode of a meta-RL trial, on the same problem as `state`."""
        env_state, step = Wrapper(self.env).restart(key, state.env)
        return self.start_episode(env_state, step)

    def step(
        self, key: PRNGKeyArray, state: TaskState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[TaskState, Outcome]:
        """Take one step and apply the time limit. This does not reset an episode that ends."""
        actions = clip_to_bounds(actions, self.spec.actions).astype(self.spec.actions.dtype)
        env_state, step = self.env.step(key, state.env, actions)
        reward = jnp.broadcast_to(jnp.asarray(step.reward, jnp.float32), self.spec.agents)

        steps = state.steps + 1
        terminated = jnp.asarray(step.terminated, bool)
        out_of_time = jnp.asarray(step.truncated, bool) | (steps >= self.spec.horizon)
        truncated = out_of_time & ~terminated

        # `first_timestep` fills in the defaults. The fields that mark a first step are replaced.
        successor = first_timestep(self.spec, step)._replace(
            previous_action=actions, previous_reward=reward, first=jnp.array(False)
        )
        metrics = step.metrics or {}
        outcome = Outcome(
            successor=successor,
            reward=reward,
            team_reward=self._team_reward(reward, agents_can_die=step.alive is not None),
            terminated=terminated,
            truncated=truncated,
            metrics={name: jnp.asarray(value, jnp.float32) for name, value in metrics.items()},
        )
        return TaskState(as_arrays(env_state), steps), outcome

    def step_and_reset(
        self,
        keys: PRNGKeyArray,
        states: TaskState,
        actions: Shaped[Array, "env agent ..."],
        reset_ended: Callable[[TaskState, TimeStep, Bool[Array, " env"]], Tree],
    ) -> tuple[Tree, Outcome]:
        """Step a batch of environments, and then auto-reset those whose episodes have ended.

        Return where the environments now stand, and the outcome. The reset changes only the first
        of these, so `outcome.successor` keeps each ended episode's final observation.

        Args:
            reset_ended: The collector's function that replaces the state and the time step of each
                ended environment by a new episode's. The `first` flag of that time step clears the
                agents' memory.
        """
        states, outcome = jax.vmap(self.step)(keys, states, actions)
        return reset_ended(states, outcome.successor, outcome.ended), outcome

    def for_evaluation(self) -> "Task":
        """Return the variant that evaluation plays, such as held-out levels, if there is one."""
        task = replace(self, env=Wrapper(self.env).for_evaluation().env)
        if self.variation is None:
            return task
        if variation := self.variation.for_evaluation():
            return replace(task, variation=variation)
        horizon = min(self.spec.horizon, self.variation.plain_horizon)
        return replace(task, spec=replace(self.spec, horizon=horizon), variation=None)

    @property
    def curricula(self) -> list[VariedOption]:
        """The options that move over training."""
        options = self.variation.options if self.variation else ()
        return [option for option in options if option.kind == "curriculum"]

    def at(self, progress: ArrayLike) -> "Task":
        """Return the task whose new episodes are at this point of the curricula, from 0 to 1."""
        return self

    def pays_each_agent(self) -> bool:
        """Return whether a step gives a reward for each agent, rather than one number for all."""

        def first_reward() -> Array:
            key = jax.random.key(0)
            state, timestep = self.reset(key)
            _, step = self.env.step(key, state.env, timestep.previous_action)
            return jnp.asarray(step.reward)

        return jax.eval_shape(first_reward).size > 1

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the environment's metrics, found by tracing a step without running it."""

        def first_metrics() -> dict[str, Array]:
            key = jax.random.key(0)
            state, timestep = self.reset(key)
            _, outcome = self.step(key, state, timestep.previous_action)
            return outcome.metrics

        return sorted(jax.eval_shape(first_metrics))

    def start_episode(self, env_state: Any, step: Step) -> tuple[TaskState, TimeStep]:
        """Turn the result of the environment's reset into the task's state and first time step."""
        return TaskState(as_arrays(env_state), steps=jnp.int32(0)), first_timestep(self.spec, step)

    def _team_reward(
        self, reward: Float[Array, " agent"], *, agents_can_die: bool
    ) -> Float[Array, ""]:
        """Return the sum of the agents' rewards, or count their reward once if they share it."""
        if self.spec.team_reward != "shared":
            return reward.sum()
        if agents_can_die:
            return shared_reward(reward)
        return reward[0]


def shared_reward(reward: Float[Array, "*batch agent"]) -> Float[Array, "*batch"]:
    """Return the reward that a team shares: the first that is not 0, as dead agents may get 0."""
    return pick(reward, (reward != 0).argmax(-1))
