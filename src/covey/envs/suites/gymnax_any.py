"""Any environment with gymnax's methods, such as Craftax. gymnax need not be installed."""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError
from covey.core.step import Step
from covey.envs.jax_adapter import JaxAdapter, JaxAdapterState


class Gymnax(JaxAdapter):
    """`step_env` says whether the episode ended, and `is_truncated` whether it was cut short.

    Before gymnax 1.0 there was no `is_truncated`, and `step_env` reported the time limit as an end.
    Craftax still does. There, an end at the limit is real only if it would come without the limit.
    """

    def __init__(self, env: Any, parameters: Any = None) -> None:
        if parameters is None and not hasattr(env, "default_params"):
            raise InputError("env: it has no default_params. Give a pair: (env, params).")
        self.env = env
        self.parameters = env.default_params if parameters is None else parameters
        names = ("max_steps_in_episode", "max_timesteps")
        self._limit_name = next((x for x in names if hasattr(self.parameters, x)), "")
        self._declared = int(getattr(self.parameters, self._limit_name, 0)) or None
        method = getattr(env, "is_truncated", None)
        self._ends_at_limit = method is None
        own = getattr(method, "__module__", None) != "gymnax.environments.environment"
        self._truncates = method is not None and own
        limit = None if self._truncates and not self._keeps_limit() else self._declared
        super().__init__([env.action_space(self.parameters)], limit, "shared")

    def in_format_2(self) -> "Gymnax":
        """Format 2 cut episodes at `max_steps_in_episode`, whatever `is_truncated` said."""
        other = copy.copy(self)
        other._truncates = False
        other._ends_at_limit = False
        other.limit = self._declared if self._limit_name == "max_steps_in_episode" else None
        return other

    def begin(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observation, state = self.env.reset_env(key, self.parameters)
        return state, Step([observation])  # type: ignore[arg-type]

    def advance(self, key: PRNGKeyArray, state: JaxAdapterState, actions: list) -> tuple[Any, Step]:
        seen, inner, reward, ended, info = self.env.step_env(
            key, state.inner, actions[0], self.parameters
        )
        terminated = jnp.reshape(ended, ()).astype(bool)
        truncated: Any = False
        if self._truncates:
            truncated = jnp.reshape(self.env.is_truncated(inner, self.parameters), ()).astype(bool)
        if self._ends_at_limit and self._declared is not None:
            truncated = (state.steps + 1 >= self._declared) & ~self._ends_anyway(inner)
            terminated &= ~truncated
        step = Step([seen], jnp.reshape(reward, ()), terminated, truncated, metrics=info)  # type: ignore[arg-type]
        return inner, step

    def _ends_anyway(self, state: Any) -> Any:
        """Say whether a state would end the episode if the time limit were further off."""
        if not hasattr(self.env, "is_terminal") or self._declared is None:
            return jnp.bool_(False)
        later = _with_field(self.parameters, self._limit_name, self._declared + 2)
        try:
            return jnp.reshape(self.env.is_terminal(state, later), ()).astype(bool)
        except NotImplementedError:
            return jnp.bool_(False)

    def _keeps_limit(self) -> bool:
        """Say whether an `is_truncated` of the environment's own cuts at the declared limit too."""

        def truncated_at_limit() -> Any:
            state = self.env.reset_env(jax.random.key(0), self.parameters)[1]
            if self._declared is None or not hasattr(state, "time"):
                return False
            late = _with_field(state, "time", jnp.int32(self._declared))
            return self.env.is_truncated(late, self.parameters)

        with jax.ensure_compile_time_eval():
            return bool(truncated_at_limit())


def _with_field(record: Any, name: str, value: Any) -> Any:
    """Return a copy of a dataclass, a named tuple or a plain object, with one field changed."""
    if dataclasses.is_dataclass(record):
        return dataclasses.replace(record, **{name: value})  # type: ignore[type-var]
    if isinstance(record, tuple):
        return record._replace(**{name: value})  # type: ignore[attr-defined]
    other = copy.copy(record)
    setattr(other, name, value)
    return other
