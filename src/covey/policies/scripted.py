"""Policies that learn nothing: the baselines and opponents that a score is read against."""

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
    """It has no memory, and plays the same however greedy an evaluation is."""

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
    """Any legal action, with equal chances. If `idle`, or with no noise, it takes the first, or the
    middle of a range: in most tasks, that is to do nothing."""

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
    """Random play is a flag in a policy's own program, so that it costs no compiling."""
    random = RandomPolicy(spec).decide(None, timestep, noise)[1]
    return jnp.where(at_random, random.astype(action.dtype), action)


class ScriptedPolicy(_Fixed):
    """The user's `function(observation, legal, noise)`, which gives one agent's action.

    One that JAX can trace is compiled. Any other is called from the program, with NumPy's arrays.
    """

    function: Callable[..., Any] = eqx.field(static=True)

    def decide(self, carry: None, timestep: TimeStep, noise: Noise | None) -> tuple[None, Action]:
        like = timestep.previous_action
        noise = jnp.full(like.shape, 0.5) if noise is None else noise
        seen, moving = (timestep.observation, timestep.legal, noise), timestep.deciding()
        try:
            action = jax.vmap(jax.vmap(self._traced))(*seen)
        except (TypeError, jax.errors.JAXIndexError):  # Tracers refuse Python's ways with these.
            shape = jax.ShapeDtypeStruct(like.shape, like.dtype)
            call = self._on_host
            action = jax.pure_callback(call, shape, seen, moving, vmap_method="sequential")
        forced = RandomPolicy(self.spec).decide(None, timestep, None)[1]
        moving = moving.reshape(moving.shape + (1,) * (like.ndim - 2))
        return None, jnp.where(moving, jnp.asarray(action, like.dtype).reshape(like.shape), forced)

    def _traced(self, *seen: Any) -> Any:
        """What does not come from its arguments may be a draw of NumPy's, which would be fixed."""
        if not isinstance(action := self.function(*seen), jax.core.Tracer):
            raise TypeError("It is a constant.")
        if action.shape != self.spec.actions.shape:
            raise InputError(
                f"{self.function.__name__} gives an action of shape {action.shape}, "
                f"not {self.spec.actions.shape}."
            )
        return action

    def _on_host(self, seen: Any, moving: Any) -> np.ndarray:
        seen, moving = jax.tree.map(np.asarray, (seen, moving))
        actions = np.zeros(seen[2].shape, self.spec.actions.dtype)
        for place in zip(*np.nonzero(moving), strict=True):
            actions[place] = self.function(*(own := take(seen, place)))
            if (
                own[1] is not None
                and not np.take_along_axis(own[1], actions[(*place, ..., None)], -1).all()
            ):
                raise InputError(f"{self.function.__name__} chose the illegal {actions[place]}.")
        return actions


def fixed_policy(player: str, spec: EnvSpec, setting: str) -> AbstractPolicy:
    """`player` is random, or py:MODULE:FUNCTION."""
    if player == "random":
        return RandomPolicy(spec)
    function = load_factory(player, setting)
    try:
        inspect.signature(function).bind("observation", "legal", "noise")
    except TypeError as error:
        raise InputError(f"{setting}: {player} should take (observation, legal, noise).") from error
    return ScriptedPolicy(spec, function)
