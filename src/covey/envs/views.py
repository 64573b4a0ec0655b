"""The same task, shown to the agents in another way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray, Shaped

from covey.core.errors import InputError
from covey.core.spec import Entities, EnvSpec
from covey.core.step import Step
from covey.envs.protocol import Env


@dataclass(frozen=True)
class View:
    """`env`, with each of its steps passed through `show(step, state)` to fit `spec`."""

    env: Env
    spec: EnvSpec
    show: Callable[[Step, Any], Step]

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, step = self.env.reset(key)
        return state, self.show(step, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        state, step = self.env.step(key, state, actions)
        return state, self.show(step, state)


def entity_view(env: Env, name: str) -> Env:
    """`env` with entities in its observation: as it is, or as its `entity_view()` gives it."""
    if hasattr(env, "entity_view"):
        return env.entity_view()
    if not any(isinstance(part, Entities) for part in jax.tree.leaves(env.spec.observation)):
        raise InputError(
            f"env.id: {name} has no entity view, which a transformer needs. Spread and SMAX have "
            "one, and your own environment can declare covey.Entities. Or choose another network."
        )
    return env
