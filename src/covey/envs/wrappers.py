"""Changing an environment from outside, without losing what else it offers."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from covey.core.spec import EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env

Seats = dict[str, Float[Array, "*env agent"]]


class Wrapper:
    """Passes everything on to `env`, with a default for each optional member that `env` lacks.

    Override `spec`, `reset` or `step`; and `unwrap`, if you add to the state. Every way of
    beginning an episode goes through your `reset`, and every variant of `env` is wrapped again.
    """

    def __init__(self, env: Env) -> None:
        self.env = env

    @property
    def spec(self) -> EnvSpec:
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
        """The part of this wrapper's state that is `env`'s."""
        return state

    def rewrap(self, env: Any) -> Self:
        """A copy of this wrapper, around another environment."""
        object.__setattr__(other := copy.copy(self), "env", env)
        return other

    def restart(self, key: PRNGKeyArray, state: Any) -> tuple[Any, Step]:
        restart = self._member("restart", lambda key, _: self.env.reset(key))
        return self._reset_by(lambda key: restart(key, self.unwrap(state)), key)

    def reset_seats(self, key: PRNGKeyArray, seats: Seats) -> tuple[Any, Step]:
        """Begin an episode with these per-seat settings."""
        reset = self._member("reset_seats", self.env.reset)
        return self._reset_by(lambda key: reset(key, seats), key)

    def for_evaluation(self) -> Self:
        return self.rewrap(self._member("for_evaluation", lambda: self.env)())

    def entity_view(self) -> Self:
        return self.rewrap(self._member("entity_view", lambda: self.env)())

    def render(self, state: Any) -> Any:
        return self.env.render(self.unwrap(state))  # type: ignore[attr-defined]

    @property
    def seats(self) -> dict[str, tuple[float, ...]]:
        """The settings that can differ from seat to seat, with NaN for those drawn at random."""
        return dict(getattr(self.env, "seats", {}))

    @property
    def crossplay_options(self) -> dict[str, Any]:
        return getattr(self.env, "crossplay_options", {})

    def _member(self, name: str, default: Callable[..., Any]) -> Any:
        """`env`'s method; but not one that its `__getattr__` took from a `View`, which skips it."""
        owner = getattr(method := getattr(self.env, name, default), "__self__", self.env)
        return default if isinstance(owner, View) and owner is not self.env else method

    def _reset_by(self, reset: Callable[..., Any], key: PRNGKeyArray) -> tuple[Any, Step]:
        """This wrapper's own `reset`, with `reset` in place of `env`'s."""
        return self.rewrap(_Resetting(self.env, reset)).reset(key)


@dataclass(frozen=True)
class _Resetting:
    _env: Env
    reset: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class View(Wrapper):
    """`env`, with each of its steps passed through `show(step, state)` to fit `spec`."""

    def __init__(self, env: Env, spec: EnvSpec, show: Callable[[Step, Any], Step]) -> None:
        self.env, self.spec, self.show = env, spec, show

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, step = self.env.reset(key)
        return state, self.show(step, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        state, step = self.env.step(key, state, actions)
        return state, self.show(step, state)

    def entity_view(self) -> Self:
        return self
