"""A JAX task whose options differ from episode to episode.

Each episode's options are arrays in its state. While JAX traces a reset or a step, the task is made
again with those traced arrays in place of the options' numbers. So the factory runs only during
tracing, and whatever it works out from an option, even the time limit, follows the episode.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, Shaped

from covey.core.errors import InputError
from covey.core.rollout import Outcome, TimeStep
from covey.envs.task import Task, TaskState
from covey.envs.variation import Variation, VariedOption
from covey.envs.wrappers import SeatSettings

OptionValues = dict[str, Shaped[Array, "..."]]


class VariedState(NamedTuple):
    """A `TaskState`, with the values of this episode's options."""

    env: Any
    steps: Int[Array, ""]
    options: OptionValues


class TaskFamily:
    """The `reset` and `step` of the task that `make` returns, with the options as an argument.

    They are jitted, so `make` runs once for each, however many programs call them.
    """

    def __init__(self, make: Callable[[OptionValues], Task]) -> None:
        self.make = make
        self.reset = jax.jit(lambda options, *arguments: make(options).reset(*arguments))
        self.step = jax.jit(lambda options, *arguments: make(options).step(*arguments))


@dataclass(frozen=True, kw_only=True)
class VariedTask(Task):
    """A task that varies. `env` is the plain environment, and `spec` has the longest time limit."""

    variation: Variation = field()
    family: TaskFamily
    progress: ArrayLike = 0.0
    """How far training has come, from 0 to 1. It sets the curricula of episodes that begin now."""

    def reset(self, key: PRNGKeyArray, seats: SeatSettings | None = None) -> tuple[Any, TimeStep]:
        reset_key, *option_keys = jax.random.split(key, 1 + len(self.variation.options))
        options = {}
        for option, option_key in zip(self.variation.options, option_keys, strict=True):
            if seats and option.name in seats:
                raise InputError(
                    f"{option.setting}: the partners in algo.pool set this option for their seats, "
                    "so it cannot vary. Leave out one of the two."
                )
            options[option.name] = _draw(option, option_key, self.progress)
        state, timestep = self.family.reset(options, reset_key, seats)
        return VariedState(state.env, state.steps, options), timestep

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Outcome]:
        after, outcome = self.family.step(
            state.options, key, TaskState(state.env, state.steps), actions
        )
        out_of_time = (after.steps >= self.spec.horizon) & ~outcome.terminated
        outcome = outcome._replace(truncated=outcome.truncated | out_of_time)
        return VariedState(after.env, after.steps, state.options), outcome

    def at(self, progress: ArrayLike) -> "VariedTask":
        return replace(self, progress=progress)

    def for_evaluation(self) -> Task:
        evaluated = super().for_evaluation()
        if evaluated.variation is None:
            return Task(
                evaluated.env,
                evaluated.spec,
                self.horizon_known,
                self.renders_observations,
                self.known_good,
            )
        family = TaskFamily(lambda options: self.family.make(options).for_evaluation())
        return replace(self, env=evaluated.env, variation=evaluated.variation, family=family)


def _draw(option: VariedOption, key: PRNGKeyArray, progress: ArrayLike) -> Shaped[Array, "..."]:
    """Return an option's value for an episode that begins now."""
    if option.kind == "curriculum":
        return option.at(jnp.float32(progress)).astype(int if option.is_whole else float)
    if option.kind == "choices":
        return jax.random.choice(key, jnp.array(option.values))
    low, high = option.values
    if option.is_whole:
        return jax.random.randint(key, (), low, high + 1)
    return jax.random.uniform(key, minval=low, maxval=high)
