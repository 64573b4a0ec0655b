"""What covey asks of an environment."""

from typing import Any, Protocol

from jaxtyping import Array, PRNGKeyArray, Shaped

from covey.core.spec import EnvSpec
from covey.core.step import Step


class Env(Protocol):
    """One copy of a task, as pure JAX functions. It never resets itself.

    The state is any pytree of arrays, with the same shapes and dtypes after `reset` and `step`.
    """

    @property
    def spec(self) -> EnvSpec: ...

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]: ...

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]: ...
