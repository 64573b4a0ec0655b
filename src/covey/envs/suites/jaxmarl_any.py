"""Any `MultiAgentEnv`: JaxMARL's tasks that have no adapter of their own, and users'."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError
from covey.core.groups import groups_by_name
from covey.core.spec import TeamReward
from covey.core.step import Step
from covey.envs.suites.foreign import Foreign, ForeignState
from covey.envs.suites.jaxmarl_base import jaxmarl
from covey.maths.batching import take


class MultiAgent(Foreign):
    """JaxMARL has one signal for an end. At the time limit it is taken for a truncation."""

    def __init__(self, env: Any, rule: TeamReward | None = "sum") -> None:
        base = jaxmarl.environments.multi_agent_env.MultiAgentEnv
        if not isinstance(env, base):
            raise InputError(
                "env: JaxMARL's wrappers change a step that also resets, which covey does not "
                "call. Pass the bare environment, and wrap it with a covey.Wrapper in env.wrappers."
            )
        self.env, self.names = env, list(env.agents)
        # Some have only the step that resets, which hides an episode's last observation.
        self._resets = getattr(env.step_env, "__func__", None) is base.step_env
        self._step = env.step if self._resets else env.step_env
        self._masks = self._has_masks()
        self._due = getattr(env, "max_steps", None) or getattr(env, "episode_length", None)
        # Some compare their counter with the limit before they count the step.
        limit = int(self._due) + 1 if self._due else None
        if hasattr(env, "num_outer_steps"):  # These reset themselves, and so truly end.
            limit, self._resets = env.num_inner_steps * env.num_outer_steps, True
        super().__init__(list(map(env.action_space, self.names)), limit, rule)
        self.spec = replace(self.spec, groups=groups_by_name(self.names))

    def begin(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def advance(self, key: PRNGKeyArray, state: ForeignState, actions: list) -> tuple[Any, Step]:
        moves = dict(zip(self.names, actions, strict=True))
        observations, inner, rewards, done, info = self._step(key, state.inner, moves)
        over, due = jnp.reshape(done["__all__"], ()).astype(bool), self._due or self.limit
        late = False if due is None or self._resets else state.steps + 1 >= due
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

    def _has_masks(self) -> bool:
        try:
            jax.eval_shape(lambda: self.env.get_avail_actions(self.env.reset(jax.random.key(0))[1]))
        except NotImplementedError:
            return False
        return True
