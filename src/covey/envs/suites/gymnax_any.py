"""The adapter for anything with gymnax's methods, such as Craftax. gymnax need not be installed."""

import copy
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError
from covey.core.step import Step
from covey.envs.jax_adapter import JaxAdapter, JaxAdapterState

_BASE_MODULE = "gymnax.environments.environment"
_LIMIT_NAMES = ("max_steps_in_episode", "max_timesteps")  # These are gymnax's and Craftax's names.


class GymnaxAdapter(JaxAdapter):
    """A gymnax environment, with termination told apart from truncation.

    Since gymnax 1.0, `step_env` reports a termination and `is_truncated` reports a truncation.
    Earlier versions, and Craftax, have no `is_truncated`, and their `step_env` is also done at the
    time limit. For them, an end at the limit is a termination only if it would also have happened
    without the limit.
    """

    def __init__(self, env: Any, parameters: Any = None) -> None:
        if parameters is None and not hasattr(env, "default_params"):
            raise InputError("env: the object has no default_params. Give a pair: (env, params).")
        self.env = env
        self.parameters = env.default_params if parameters is None else parameters
        self._limit_name = next(
            (name for name in _LIMIT_NAMES if hasattr(self.parameters, name)), ""
        )
        self._declared_limit = int(getattr(self.parameters, self._limit_name, 0)) or None

        is_truncated = getattr(env, "is_truncated", None)
        self._reports_limit_as_done = is_truncated is None
        # The `is_truncated` of gymnax's base class only applies the limit, which `Task` does too.
        is_inherited = getattr(is_truncated, "__module__", None) == _BASE_MODULE
        self._has_custom_truncation = is_truncated is not None and not is_inherited
        limit = self._declared_limit
        if self._has_custom_truncation and not self._truncates_at_declared_limit():
            limit = None
        super().__init__([env.action_space(self.parameters)], limit, "shared")

    def in_format_2(self) -> "GymnaxAdapter":
        """Return the adapter of format 2, which truncated only at `max_steps_in_episode`."""
        changed = copy.copy(self)
        changed._has_custom_truncation = False
        changed._reports_limit_as_done = False
        changed.limit = self._declared_limit if self._limit_name == "max_steps_in_episode" else None
        return changed

    def library_reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observation, state = self.env.reset_env(key, self.parameters)
        return state, Step([observation])  # type: ignore[arg-type]

    def library_step(
        self, key: PRNGKeyArray, state: JaxAdapterState, actions: list
    ) -> tuple[Any, Step]:
        observation, inner, reward, done, info = self.env.step_env(
            key, state.inner, actions[0], self.parameters
        )
        terminated = jnp.reshape(done, ()).astype(bool)
        truncated: Any = False
        if self._has_custom_truncation:
            truncated = jnp.reshape(self.env.is_truncated(inner, self.parameters), ()).astype(bool)
        if self._reports_limit_as_done and self._declared_limit is not None:
            at_limit = state.steps + 1 >= self._declared_limit
            truncated = at_limit & ~self._is_terminal_without_limit(inner)
            terminated &= ~truncated
        by_seat: Any = [observation]
        return inner, Step(by_seat, jnp.reshape(reward, ()), terminated, truncated, metrics=info)

    def _is_terminal_without_limit(self, state: Any) -> Any:
        """Return whether a state would end the episode if the time limit were later."""
        if not hasattr(self.env, "is_terminal") or self._declared_limit is None:
            return jnp.bool_(False)
        with_later_limit = _with_field(self.parameters, self._limit_name, self._declared_limit + 2)
        try:
            return jnp.reshape(self.env.is_terminal(state, with_later_limit), ()).astype(bool)
        except NotImplementedError:
            return jnp.bool_(False)

    def _truncates_at_declared_limit(self) -> bool:
        """Return whether a custom `is_truncated` also cuts an episode at the declared limit."""

        def truncated_at_limit() -> Any:
            _, state = self.env.reset_env(jax.random.key(0), self.parameters)
            if self._declared_limit is None or not hasattr(state, "time"):
                return False
            state_at_limit = _with_field(state, "time", jnp.int32(self._declared_limit))
            return self.env.is_truncated(state_at_limit, self.parameters)

        with jax.ensure_compile_time_eval():
            return bool(truncated_at_limit())


def _with_field(record: Any, name: str, value: Any) -> Any:
    """Return a copy of a dataclass, a named tuple or a plain object, with one field changed."""
    if dataclasses.is_dataclass(record):
        return dataclasses.replace(record, **{name: value})  # type: ignore[type-var]
    if isinstance(record, tuple):
        return record._replace(**{name: value})  # type: ignore[attr-defined]
    changed = copy.copy(record)
    setattr(changed, name, value)
    return changed
