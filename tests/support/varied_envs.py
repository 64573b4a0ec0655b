"""Tiny environments whose rewards and observations show their options."""

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import validate_call
from toys import spec

from covey import Step

TINY = ["algo.num_envs=4", "algo.rollout_steps=4", "algo.network.layers=[8]"]
TINY += ["algo.network.memory_width=4", "eval.points=1", "eval.episodes=4", "shards=1"]
TINY_PPO = [*TINY, "algo.minibatches=1", "algo.epochs=1"]


class Wage:
    """Every step pays `wage`. The agent sees the wage, the time and a ticket drawn at the reset."""

    def __init__(self, wage: float = 1, length: int = 3, agents=1, unused=0, doubled=False):
        self.wage = 2 * wage if doubled else wage
        self.unused = unused
        self.spec = spec(agents, observation=3, horizon=length)

    def show(self, state):
        row = jnp.array([self.wage, state["time"], state["ticket"]], float)
        return jnp.tile(row, (self.spec.agents, 1))

    def reset(self, key):
        state = {"time": 0, "ticket": jax.random.uniform(key)}
        return state, Step(self.show(state))

    def step(self, key, state, actions):
        state = state | {"time": state["time"] + 1}
        return state, Step(self.show(state), self.wage)


@validate_call
def validated(wage: float = 1.0):
    return Wage(wage)


def unseeded(wage=1.0):
    return Wage(wage + np.random.default_rng().random())
