"""The interface that an environment written in JAX must provide."""

from typing import Any, Protocol

from jaxtyping import Array, PRNGKeyArray, Shaped

from covey.core.spec import EnvSpec
from covey.core.step import Step


class Env(Protocol):
    """A single environment, as pure JAX functions. covey batches it with `jax.vmap`.

    The state is any pytree of arrays, with the same shapes and dtypes after `reset` and `step`.

    An environment never resets itself, so the step that ends an episode returns the true final
    observation. Nor does it need to count steps: `task.py` truncates an episode at `spec.horizon`.
    `Wrapper`, in `wrappers.py`, lists the optional methods and gives their defaults.
    """

    @property
    def spec(self) -> EnvSpec:
        """The number of agents, their observations and actions, and the time limit."""

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        """Return the state and the observations at the start of an episode."""

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Shaped[Array, "agent ..."]
    ) -> tuple[Any, Step]:
        """Return the next state, and the observations, rewards and end flags that go with it."""
