"""Games in which it matters who hears whom."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import toys
from relay import Relay

from covey import Step


class Deaf(Relay):
    """A relay in which agent 0 hears agent 1, and agent 1 hears nobody. The best score is 5/8."""

    def __init__(self):
        super().__init__()
        self.spec = replace(self.spec, limits_hearing=True)
        self.hears = jnp.array([[False, True], [False, False]])

    def reset(self, key):
        shown, step = super().reset(key)
        return shown, step._replace(hears=self.hears)

    def step(self, key, shown, actions):
        shown, step = super().step(key, shown, actions)
        return shown, step._replace(hears=self.hears)


class Pension:
    """Three agents see noise for five steps. The last dies after two, and is still paid."""

    spec = toys.spec(agents=3, observation=2, horizon=5, team_reward="sum")

    def show(self, key, time):
        return Step(jax.random.normal(key, (3, 2)), alive=jnp.array([True, True, time < 2]))

    def reset(self, key):
        return 0, self.show(key, 0)

    def step(self, key, time, actions):
        return time + 1, self.show(key, time + 1)._replace(reward=jnp.arange(3.0) + actions)
