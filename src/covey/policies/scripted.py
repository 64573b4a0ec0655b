"""Policies that do not learn, for use as baselines and opponents."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.maths.batching import take
from covey.maths.choice import uniform_action
from covey.policies.policy import AbstractPolicy, Action, Noise


class _Fixed(AbstractPolicy):
    """A policy with no memory, which plays the same whether or not an evaluation is greedy."""

    spec: EnvSpec = eqx.field(static=True)
    stochastic: ClassVar[bool] = True  # type: ignore[misc]
    decentralised: ClassVar[bool] = True

    @property
    def reads_reward(self) -> bool:
        return False

    def initial_carry(self, envs: int) -> None:
        return None

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        return self.decide(carry, timestep, noise)


class RandomPolicy(_Fixed):
    """Takes a legal action uniformly at random.

    If `idle` is set, or there is no noise, it takes the first legal action or the middle of a
    continuous range. In most tasks, that action does nothing.
    """

    idle: bool = eqx.field(static=True, default=False)

    def decide(self, carry: None, timestep: TimeStep, noise: Noise | None) -> tuple[None, Action]:
        if noise is not None and not self.idle:
            return None, uniform_action(self.spec.actions, timestep.legal, noise)
        if timestep.legal is not None:
            return None, timestep.legal.argmax(-1)
        middle = jnp.full_like(timestep.previous_action, 0.5)
        return None, uniform_action(self.spec.actions, None, middle)


def or_random(
    at_random: ArrayLike, action: Action, spec: EnvSpec, timestep: TimeStep, noise: Noise
) -> Action:
    """Return a random action if `at_random` is set, and otherwise `action`.

    With this flag, the random baseline reuses a policy's program and needs no compiling.
    """
    _, random_action = RandomPolicy(spec).decide(None, timestep, noise)
    return jnp.where(at_random, random_action.astype(action.dtype), action)


class ScriptedPolicy(_Fixed):
    """Plays the user's `function(observation, legal, noise)`, which returns one agent's action.

    The function is compiled if JAX can trace it. Otherwise the program calls back to it, with
    NumPy arrays.
    """

    function: Callable[..., Any] = eqx.field(static=True)

    def decide(self, carry: None, timestep: TimeStep, noise: Noise | None) -> tuple[None, Action]:
        shape = timestep.previous_action.shape
        dtype = timestep.previous_action.dtype
        if noise is None:
            noise = jnp.full(shape, 0.5)
        inputs = (timestep.observation, timestep.legal, noise)
        deciding = timestep.deciding()
        try:
            action = jax.vmap(jax.vmap(self._call_traced))(*inputs)
        except (TypeError, jax.errors.JAXIndexError):  # The function needs concrete values.
            result = jax.ShapeDtypeStruct(shape, dtype)
            action = jax.pure_callback(
                self._call_on_host, result, inputs, deciding, vmap_method="sequential"
            )
        action = jnp.asarray(action, dtype).reshape(shape)

        # An agent that is dead, or waiting for its turn, takes the default action.
        _, default_action = RandomPolicy(self.spec).decide(None, timestep, None)
        deciding = deciding.reshape(deciding.shape + (1,) * (len(shape) - 2))
        return None, jnp.where(deciding, action, default_action)

    def _call_traced(self, observation: Any, legal: Any, noise: Noise) -> Any:
        action = self.function(observation, legal, noise)
        if not isinstance(action, jax.core.Tracer):
            # It may have come from NumPy's generator, and compiling would freeze that one draw.
            raise TypeError("The action does not depend on the function's arguments.")
        if action.shape != self.spec.actions.shape:
            raise InputError(
                f"{self.function.__name__} gives an action of shape {action.shape}, "
                f"not {self.spec.actions.shape}."
            )
        return action

    def _call_on_host(self, inputs: Any, deciding: Any) -> np.ndarray:
        inputs, deciding = jax.tree.map(np.asarray, (inputs, deciding))
        _, _, all_noise = inputs
        actions = np.zeros(all_noise.shape, self.spec.actions.dtype)
        for env, agent in zip(*np.nonzero(deciding), strict=True):
            observation, legal, noise = take(inputs, (env, agent))
            actions[env, agent] = self.function(observation, legal, noise)
            action = actions[env, agent]
            if legal is not None and not np.take_along_axis(legal, action[..., None], -1).all():
                raise InputError(f"{self.function.__name__} chose the illegal action {action}.")
        return actions


def fixed_policy(player: str, spec: EnvSpec, setting: str) -> AbstractPolicy:
    """Return the policy of "random" or of py:MODULE:FUNCTION. Errors name the `setting`."""
    if player == "random":
        return RandomPolicy(spec)
    function = load_factory(player, setting)
    try:
        inspect.signature(function).bind("observation", "legal", "noise")
    except TypeError as error:
        raise InputError(f"{setting}: {player} should take (observation, legal, noise).") from error
    return ScriptedPolicy(spec, function)
