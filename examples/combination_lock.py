"""A sparse-reward task for own_loss.py. Random play opens the lock once in 200,000 episodes."""

import jax
import jax.numpy as jnp
import numpy as np

from covey import Discrete, EnvSpec, Step, Vector


class Lock:
    """The right key moves the agent one position on, and the wrong key back to the start.

    Reaching the last position pays 1. The state is the position.
    """

    def __init__(self, length=20):
        self.length = length
        self.code = jnp.array(np.random.RandomState(0).randint(2, size=length))
        self.spec = EnvSpec(
            agents=1,
            observation=Vector(length + 1),
            actions=Discrete(2),
            horizon=length + 8,
            team_reward="shared",
        )

    def reset(self, key):
        position = jnp.int32(0)
        return position, Step(self.observe(position))

    def step(self, key, position, actions):
        position = jnp.where(actions[0] == self.code[position], position + 1, 0)
        opened = position == self.length
        return position, Step(self.observe(position), reward=opened, terminated=opened)

    def observe(self, position):
        return jax.nn.one_hot(position, self.length + 1)[None]  # The first axis is the agent's.


make = Lock
