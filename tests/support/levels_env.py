"""An environment with a per-seat setting, for the tests of pools."""

import jax
import jax.numpy as jnp
import toys

from covey import Step


class Levels:
    """Each agent sees its own `level` and a random number. Episodes last 3 to 7 steps.

    Each step pays the sum of the levels: so the return tells who the partner was.
    """

    spec = toys.spec(agents=2, observation=2, actions=4, horizon=7)
    seats = {"level": (0.0, 0.0)}  # noqa: RUF012

    def reset(self, key, seats=None):
        level = jnp.asarray((seats or self.seats)["level"])
        length = jax.random.randint(key, (), 3, 8)
        return (level, length, length), self.show(key, level)

    def show(self, key, level):
        return Step(jnp.stack([level, jax.random.normal(key, (2,))], axis=1))

    def step(self, key, state, actions):
        level, length, left = state
        step = self.show(key, level)._replace(reward=level.sum() / length, terminated=left == 1)
        return (level, length, left - 1), step
