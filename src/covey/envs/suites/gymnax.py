"""`gymnax:NAME`, and users' own gymnax environments."""

import dataclasses
import inspect
from typing import Any

import gymnax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError, suggest
from covey.core.step import Step
from covey.envs.options import blamed_on, match
from covey.envs.suites.foreign import Foreign, ForeignState


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str, options: dict[str, Any]) -> "Gymnax":
    """An option is a field of the task's parameters, or else an argument of its class."""
    name = match(name, names(), "env.id")
    try:
        env, parameters = gymnax.make(name)
    except OSError as error:
        raise InputError(f"env.id: {name} could not download its data ({error}).") from error
    fields = [field.name for field in dataclasses.fields(parameters)]
    known = [*fields, *inspect.signature(type(env)).parameters]
    if option := next((name for name in options if name not in known), None):
        raise InputError(f"env.options.{option}: unknown option. {suggest(option, known)}")
    with blamed_on(options):
        if arguments := {key: x for key, x in options.items() if key not in fields}:
            env, parameters = gymnax.make(name, **arguments)
        return Gymnax(env, parameters.replace(**{k: options[k] for k in options.keys() & fields}))


def adapt(env: Any, parameters: Any = None) -> "Gymnax":
    if not isinstance(env, gymnax.environments.environment.Environment):
        raise InputError(
            "env: gymnax's wrappers change a step that also resets, which covey does not call. "
            "Pass the bare environment, and wrap it with a covey.Wrapper in env.wrappers."
        )
    return Gymnax(env, env.default_params if parameters is None else parameters)


class Gymnax(Foreign):
    def __init__(self, env: Any, parameters: Any) -> None:
        self.env, self.parameters = env, parameters
        limit = int(getattr(parameters, "max_steps_in_episode", 0)) or None
        super().__init__([env.action_space(parameters)], limit, "shared")

    def begin(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observation, state = self.env.reset_env(key, self.parameters)
        return state, Step([observation])  # type: ignore[arg-type]

    def advance(self, key: PRNGKeyArray, state: ForeignState, actions: list) -> tuple[Any, Step]:
        seen, inner, reward, ended, info = self.env.step_env(
            key, state.inner, actions[0], self.parameters
        )
        return inner, Step([seen], jnp.reshape(reward, ()), jnp.reshape(ended, ()), metrics=info)  # type: ignore[arg-type]
