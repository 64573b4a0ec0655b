"""What the JaxMARL adapters share: the package, and the conversion of its dicts to arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from covey.envs.suites.jaxmarl_import import import_jaxmarl
from covey.maths.choice import as_int32_if_discrete

jaxmarl = import_jaxmarl()


def step_without_reset(
    env: Any, key: PRNGKeyArray, state: Any, actions: Iterable[Array]
) -> tuple[dict[str, Array], Any, Float[Array, " agent"], Bool[Array, ""], dict[str, Any]]:
    """Take a step, and return the observations, the state, the rewards, `done` and `info`.

    This calls `step_env`, because JaxMARL's `step` auto-resets and so loses the final observation.
    """
    actions_by_agent = dict(zip(env.agents, map(as_int32_if_discrete, actions), strict=True))
    observations, state, rewards, done, info = env.step_env(key, state, actions_by_agent)
    return observations, state, stack_agents(rewards, env.agents), done["__all__"], info


def stack_agents(values: Mapping[str, Array], agents: Sequence[str]) -> Shaped[Array, "agent ..."]:
    """Stack the agents' arrays on a first axis, padding shorter vectors with zeros."""
    rows = [jnp.asarray(values[agent]) for agent in agents]
    if rows[0].ndim == 1:
        size = max(len(row) for row in rows)
        rows = [jnp.pad(row, (0, size - len(row))) for row in rows]
    return jnp.stack(rows)
