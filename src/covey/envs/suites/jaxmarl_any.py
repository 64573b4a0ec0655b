"""Any `MultiAgentEnv`: JaxMARL's tasks that have no adapter of their own, and users'."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from covey.core.groups import groups_by_name
from covey.core.spec import TeamReward
from covey.core.step import Step
from covey.envs.jax_adapter import JaxAdapter, JaxAdapterState
from covey.maths.batching import take

_BASE = "jaxmarl.environments.multi_agent_env"


def library_class(env: Any) -> str:
    """Return the name of the nearest of JaxMARL's own tasks that `env` derives from, if any."""
    for kind in type(env).__mro__:
        if kind.__module__.startswith(("jaxmarl.", "jaxrobotarium.")) and kind.__module__ != _BASE:
            return kind.__name__
    return ""


class MultiAgent(JaxAdapter):
    """JaxMARL has one signal for an end, and need not be installed.

    At the time limit an end is a truncation, unless it would also have come under a later limit.

    Args:
        names: The agents that take actions. By default all do.
    """

    def __init__(
        self,
        env: Any,
        rule: TeamReward | Literal["unknown"] | None = "unknown",
        names: Sequence[Any] | None = None,
    ) -> None:
        self.env = env
        self.names = list(names or env.agents)
        self.guesses_rule = rule == "unknown"
        # Some have only the step that resets, which hides an episode's last observation.
        self._resets = not hasattr(env, "step_env") or _is_unimplemented(env.step_env)
        self._step = env.step if self._resets else env.step_env
        self._masks = self._has_masks()
        self._due = getattr(env, "max_steps", None) or getattr(env, "episode_length", None)
        # Some compare their counter with the limit before they count the step.
        limit = int(self._due) + 1 if self._due else None
        if hasattr(env, "num_outer_steps"):  # These reset themselves, and so truly end.
            limit, self._resets = env.num_inner_steps * env.num_outer_steps, True
        spaces = list(map(env.action_space, self.names))
        super().__init__(spaces, limit, "sum" if rule == "unknown" else rule)
        self.spec = replace(self.spec, groups=groups_by_name(self.names))
        self._unhurried = None if self._resets else self._with_later_limit()

    def in_format_2(self) -> "MultiAgent":
        """Format 2 took every end at the time limit for a truncation."""
        other = copy.copy(self)
        other._unhurried = None
        return other

    def moves(self, actions: Sequence[Any]) -> dict[Any, Any]:
        return dict(zip(self.names, actions, strict=True))

    def begin(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def advance(self, key: PRNGKeyArray, state: JaxAdapterState, actions: list) -> tuple[Any, Step]:
        moves = self.moves(actions)
        observations, inner, rewards, done, info = self._step(key, state.inner, moves)
        over, due = jnp.reshape(done["__all__"], ()).astype(bool), self._due or self.limit
        late = False if due is None or self._resets else state.steps + 1 >= due
        if self._unhurried is not None:
            late &= ~_ends(self._unhurried, key, state.inner, moves)
        gone = jnp.stack(
            [jnp.reshape(done.get(name, over), ()).astype(bool) for name in self.names]
        )
        return inner, self._observe(observations, inner)._replace(
            reward=jnp.stack([jnp.reshape(x, ()) for x in self._by_seat(rewards)]),
            terminated=over & jnp.logical_not(late),
            truncated=over & late,
            alive=~gone | over,
            metrics=info,
        )

    def _observe(self, observations: Any, state: Any) -> Step:
        legal: Any = self._by_seat(self.env.get_avail_actions(state)) if self._masks else None
        world = observations.get("world_state") if isinstance(observations, dict) else None
        seen: Any = self._by_seat(observations)
        return Step(seen, state=None if world is None else jnp.ravel(world), legal=legal)

    def _by_seat(self, values: Any) -> list[Any]:
        """A dictionary by agent, a sequence, or a dictionary of arrays with a row for each."""
        if not isinstance(values, dict):
            return list(values)
        if self.names[0] in values:
            return [values[name] for name in self.names]
        return [take(values, seat) for seat in range(len(self.names))]

    def _with_later_limit(self) -> Any:
        """Return a copy of the environment with a later `max_steps`, if its ends depend on that."""
        if not getattr(self.env, "__dict__", {}).get("max_steps"):
            return None
        later = copy.copy(self.env)
        vars(later)["max_steps"] = self.env.max_steps + 2
        state = jax.eval_shape(lambda: self.env.reset(jax.random.key(0))[1])
        actions = jax.ShapeDtypeStruct(
            (self.spec.agents, *self.spec.actions.shape), self.spec.actions.dtype
        )

        def program(env: Any) -> str:
            def ends(state: Any, actions: Array) -> Array:
                return _ends(env, jax.random.key(0), state, self.moves(self._own(actions)))

            return jax.jit(ends).lower(state, actions).as_text()

        present = program(self.env)
        try:
            return None if program(later) == present else later
        except (TypeError, ValueError):  # The limit also gives the state its shape.
            return None

    def _has_masks(self) -> bool:
        if not hasattr(self.env, "get_avail_actions"):
            return False
        try:
            jax.eval_shape(lambda: self.env.get_avail_actions(self.env.reset(jax.random.key(0))[1]))
        except NotImplementedError:
            return False
        return True


def _is_unimplemented(method: Any) -> bool:
    return getattr(method, "__module__", None) == _BASE


def _ends(env: Any, key: PRNGKeyArray, state: Any, moves: dict[Any, Any]) -> Bool[Array, ""]:
    return jnp.reshape(env.step_env(key, state, moves)[3]["__all__"], ()).astype(bool)
