"""An environment of your own: two agents must each remember a hint.

cd examples && covey train vdn env.id=py:own_environment:make env.options.delay=3
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from covey import Discrete, EnvSpec, Step, Vector, check_env


class State(NamedTuple):
    hints: jax.Array  # The door that each agent must open.
    time: jax.Array


class Doors:
    """Each agent is shown a door once. After `delay` steps, each must open that door.

    The team earns 1 if both are right. With two doors and no memory, the best score is 0.25.
    """

    def __init__(self, doors, delay):
        self.doors = doors
        self.delay = delay
        self.spec = EnvSpec(
            agents=2,
            observation=Vector(doors + 1),  # The hint, then a signal that it is time to choose.
            actions=Discrete(doors),
            horizon=delay + 1,
            team_reward="shared",
        )

    def reset(self, key):
        state = State(jax.random.randint(key, (2,), 0, self.doors), jnp.int32(0))
        return state, Step(self.observe(state))

    def step(self, key, state, actions):
        choosing = state.time == self.delay
        won = choosing & jnp.all(actions == state.hints)
        state = state._replace(time=state.time + 1)
        reward = won.astype(float)
        return state, Step(self.observe(state), reward, terminated=choosing, metrics={"won": won})

    def observe(self, state):
        hints = jax.nn.one_hot(state.hints, self.doors) * (state.time == 0)
        signal = jnp.full((2, 1), state.time == self.delay)
        return jnp.concatenate([hints, signal], axis=1)


def make(doors=2, delay=3):  # The arguments are the names allowed under env.options.
    return Doors(doors, delay)


if __name__ == "__main__":
    check_env(make())
    print("The environment follows covey's protocol.")
