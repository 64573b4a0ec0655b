"""A sparse reward, for own_loss.py: random play opens the lock about once in 200,000 episodes."""

import jax
import jax.numpy as jnp
import numpy as np

from covey import Discrete, EnvSpec, Step, Vector


class Lock:
    """A right key leads one place on, and a wrong one back to the start. The last place pays 1."""

    def __init__(self, length=20):
        self.length, self.code = length, jnp.array(np.random.RandomState(0).randint(2, size=length))
        self.spec = EnvSpec(
            agents=1,
            observation=Vector(length + 1),
            actions=Discrete(2),
            horizon=length + 8,
            team_reward="shared",
        )

    def reset(self, key):
        return jnp.int32(0), self.show(0)

    def step(self, key, place, actions):
        place = jnp.where(actions[0] == self.code[place], place + 1, 0)
        opened = place == self.length
        return place, self.show(place)._replace(reward=opened, terminated=opened)

    def show(self, place):
        return Step(jax.nn.one_hot(place, self.length + 1)[None])


make = Lock
