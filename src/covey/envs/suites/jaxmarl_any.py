"""The general adapter for a JaxMARL `MultiAgentEnv`. JaxMARL need not be installed.

It serves users' environments, and those of JaxMARL's tasks that have no dedicated adapter.
"""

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

_BASE_MODULE = "jaxmarl.environments.multi_agent_env"


def library_class(env: Any) -> str:
    """Return the name of the nearest JaxMARL task class that `env` derives from, if any."""
    for cls in type(env).__mro__:
        module = cls.__module__
        if module.startswith(("jaxmarl.", "jaxrobotarium.")) and module != _BASE_MODULE:
            return cls.__name__
    return ""


class JaxMarlAdapter(JaxAdapter):
    """A JaxMARL environment, with termination told apart from truncation.

    JaxMARL has a single `done` signal. An end before the time limit is a termination. An end at the
    limit is a truncation, unless the same step would also be done under a later limit.

    Args:
        team_reward: How the agents' rewards make the team's. With "unknown", their sum is assumed.
        names: The agents that take actions. By default, all of them do.
    """

    def __init__(
        self,
        env: Any,
        team_reward: TeamReward | Literal["unknown"] | None = "unknown",
        names: Sequence[Any] | None = None,
    ) -> None:
        self.env = env
        self.names = list(names or env.agents)
        self.team_reward_is_guess = team_reward == "unknown"
        # Some environments have only the auto-resetting `step`. It hides the final observation,
        # so there is nothing to bootstrap from, and every end is treated as a termination.
        self._auto_resets = not hasattr(env, "step_env") or _is_unimplemented(env.step_env)
        self._step = env.step if self._auto_resets else env.step_env
        self._has_masks = self._provides_masks()
        max_steps = getattr(env, "max_steps", None)
        self._declared_limit = max_steps or getattr(env, "episode_length", None)
        # Some environments check the limit before they count the step, so they run one step more.
        limit = int(self._declared_limit) + 1 if self._declared_limit else None
        if hasattr(env, "num_outer_steps"):  # These games reset themselves even in `step_env`.
            limit = env.num_inner_steps * env.num_outer_steps
            self._auto_resets = True
        spaces = [env.action_space(name) for name in self.names]
        super().__init__(spaces, limit, "sum" if team_reward == "unknown" else team_reward)
        self.spec = replace(self.spec, groups=groups_by_name(self.names))
        self._env_with_later_limit = None if self._auto_resets else self._copy_with_later_limit()

    def in_format_2(self) -> "JaxMarlAdapter":
        """Return the adapter of format 2, which took every end at the limit for a truncation."""
        adapter = copy.copy(self)
        adapter._env_with_later_limit = None
        return adapter

    def actions_by_agent(self, actions: Sequence[Any]) -> dict[Any, Any]:
        return dict(zip(self.names, actions, strict=True))

    def library_reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def library_step(
        self, key: PRNGKeyArray, state: JaxAdapterState, actions: list
    ) -> tuple[Any, Step]:
        actions_by_agent = self.actions_by_agent(actions)
        observations, inner, rewards, done, info = self._step(key, state.inner, actions_by_agent)
        all_done = _as_flag(done["__all__"])

        limit = self._declared_limit or self.limit
        out_of_time: Any = False
        if limit is not None and not self._auto_resets:
            out_of_time = state.steps + 1 >= limit
        if self._env_with_later_limit is not None:
            out_of_time &= ~_is_done(self._env_with_later_limit, key, state.inner, actions_by_agent)

        agent_done = jnp.stack([_as_flag(done.get(name, all_done)) for name in self.names])
        return inner, self._observe(observations, inner)._replace(
            reward=jnp.stack([jnp.reshape(reward, ()) for reward in self._by_seat(rewards)]),
            terminated=all_done & jnp.logical_not(out_of_time),
            truncated=all_done & out_of_time,
            # On the last step, an agent's `done` marks the end of the episode and not its death.
            alive=~agent_done | all_done,
            metrics=info,
        )

    def _observe(self, observations: Any, state: Any) -> Step:
        masks: Any = self._by_seat(self.env.get_avail_actions(state)) if self._has_masks else None
        global_state = observations.get("world_state") if isinstance(observations, dict) else None
        if global_state is not None:
            global_state = jnp.ravel(global_state)
        views: Any = self._by_seat(observations)
        return Step(views, state=global_state, legal=masks)

    def _by_seat(self, values: Any) -> list[Any]:
        """List a value per seat, from a sequence, a dict by agent, or a dict of stacked arrays."""
        if not isinstance(values, dict):
            return list(values)
        if self.names[0] in values:
            return [values[name] for name in self.names]
        return [take(values, seat) for seat in range(len(self.names))]

    def _copy_with_later_limit(self) -> Any:
        """Return a copy of the environment with a later `max_steps`.

        Return None if that would make no difference to `done`. This is found by comparing the two
        programs that compute `done`, without running them.
        """
        if not getattr(self.env, "__dict__", {}).get("max_steps"):
            return None
        later_env = copy.copy(self.env)
        vars(later_env)["max_steps"] = self.env.max_steps + 2
        state_shapes = jax.eval_shape(lambda: self.env.reset(jax.random.key(0))[1])
        action_shapes = jax.ShapeDtypeStruct(
            (self.spec.agents, *self.spec.actions.shape), self.spec.actions.dtype
        )

        def program_text(env: Any) -> str:
            def done(state: Any, actions: Array) -> Array:
                actions_by_agent = self.actions_by_agent(self._to_library_actions(actions))
                return _is_done(env, jax.random.key(0), state, actions_by_agent)

            return jax.jit(done).lower(state_shapes, action_shapes).as_text()

        original_program = program_text(self.env)
        try:
            return None if program_text(later_env) == original_program else later_env
        except (TypeError, ValueError):  # The limit also sets the shape of the state.
            return None

    def _provides_masks(self) -> bool:
        if not hasattr(self.env, "get_avail_actions"):
            return False
        try:
            jax.eval_shape(lambda: self.env.get_avail_actions(self.env.reset(jax.random.key(0))[1]))
        except NotImplementedError:
            return False
        return True


def _is_unimplemented(method: Any) -> bool:
    """Return whether a method is the placeholder that JaxMARL's base class defines."""
    return getattr(method, "__module__", None) == _BASE_MODULE


def _is_done(env: Any, key: PRNGKeyArray, state: Any, actions: dict[Any, Any]) -> Bool[Array, ""]:
    _, _, _, done, _ = env.step_env(key, state, actions)
    return _as_flag(done["__all__"])


def _as_flag(value: Any) -> Bool[Array, ""]:
    return jnp.reshape(value, ()).astype(bool)
