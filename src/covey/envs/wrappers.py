"""Wrappers, which change an environment from outside and keep its optional methods working.

There is no wrapper for time limits or for auto-reset. `task.py` explains where those happen.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from covey.core.spec import EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env

SeatSettings = dict[str, Float[Array, "*env agent"]]
"""Settings that have a value for each seat (each agent's index), such as a level of noise."""


class Wrapper:
    """An environment that forwards to `env`, with a default for each optional member it lacks.

    Override `spec`, `reset` or `step`. If your wrapper adds to the state, also override `unwrap`.
    You need not override the rest: every way of starting an episode goes through your `reset`, and
    every variant of `env`, such as the one for evaluation, is wrapped by your wrapper too.
    """

    def __init__(self, env: Env) -> None:
        self.env = env

    @property
    def spec(self) -> EnvSpec:
        """The spec that was assigned to this wrapper, or else the spec of `env`."""
        return vars(self).get("spec") or self.env.spec

    @spec.setter
    def spec(self, spec: EnvSpec) -> None:
        vars(self)["spec"] = spec

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        return self.env.reset(key)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        return self.env.step(key, state, actions)

    def unwrap(self, state: Any) -> Any:
        """Return the part of this wrapper's state that belongs to `env`."""
        return state

    def rewrap(self, env: Any) -> Self:
        """Return a copy of this wrapper around another environment."""
        wrapper = copy.copy(self)
        object.__setattr__(wrapper, "env", env)  # A subclass may be a frozen dataclass.
        return wrapper

    def restart(self, key: PRNGKeyArray, state: Any) -> tuple[Any, Step]:
        """Start the next episode of a meta-RL trial, on the same problem. The default resets."""
        restart = self._optional_method("restart", lambda key, _: self.env.reset(key))
        return self._reset_using(lambda key: restart(key, self.unwrap(state)), key)

    def reset_seats(self, key: PRNGKeyArray, seats: SeatSettings) -> tuple[Any, Step]:
        """Start an episode with these per-seat settings. The default passes them to `reset`."""
        reset = self._optional_method("reset_seats", self.env.reset)
        return self._reset_using(lambda key: reset(key, seats), key)

    def for_evaluation(self) -> Self:
        """Return the variant that evaluation plays. The default is the same environment."""
        return self.rewrap(self._optional_method("for_evaluation", lambda: self.env)())

    def entity_view(self) -> Self:
        """Return the variant that observes one row per entity. The default is no change."""
        return self.rewrap(self._optional_method("entity_view", lambda: self.env)())

    def render(self, state: Any) -> Any:
        """Return an RGB picture of a state. This has no default."""
        return self.env.render(self.unwrap(state))  # type: ignore[attr-defined]

    @property
    def seats(self) -> dict[str, tuple[float, ...]]:
        """The value of each per-seat setting in each seat, with NaN where it is drawn at random."""
        return dict(getattr(self.env, "seats", {}))

    @property
    def crossplay_options(self) -> dict[str, Any]:
        """The changes to `env.options` that apply when separately trained policies meet."""
        return getattr(self.env, "crossplay_options", {})

    def _optional_method(self, name: str, default: Callable[..., Any]) -> Any:
        """Return the method of `env` with this name, or `default` if it has none.

        A user's `env` may forward unknown attributes to a `View` inside it, with `__getattr__`.
        Calling a method found in that way would bypass `env`, so it counts as missing.
        """
        method = getattr(self.env, name, default)
        owner = getattr(method, "__self__", self.env)
        if isinstance(owner, View) and owner is not self.env:
            return default
        return method

    def _reset_using(self, reset: Callable[..., Any], key: PRNGKeyArray) -> tuple[Any, Step]:
        """Run this wrapper's `reset` method, with the argument standing in for `env.reset`."""
        return self.rewrap(_WithOtherReset(self.env, reset)).reset(key)


@dataclass(frozen=True)
class _WithOtherReset:
    """An environment whose `reset` is replaced. Every other attribute comes from `_env`."""

    _env: Env
    reset: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class View(Wrapper):
    """A wrapper that changes what the agents observe, and leaves the state and dynamics alone.

    Args:
        spec: The spec that describes the changed observations.
        show: A function that takes a step of `env` and its state, and returns the changed step.
    """

    def __init__(self, env: Env, spec: EnvSpec, show: Callable[[Step, Any], Step]) -> None:
        self.env = env
        self.spec = spec
        self.show = show

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, step = self.env.reset(key)
        return state, self.show(step, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        state, step = self.env.step(key, state, actions)
        return state, self.show(step, state)

    def entity_view(self) -> Self:
        """Return this view unchanged, since `show` fits only the observations it was made for."""
        return self
