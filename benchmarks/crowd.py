"""A team of any size, in which each agent should name the largest of the five numbers it sees."""

import jax
from jax import Array

import covey


class Crowd:
    def __init__(self, agents: int = 10) -> None:
        self.spec = covey.EnvSpec(
            agents=agents,
            observation=covey.Vector(5),
            actions=covey.Discrete(5),
            horizon=25,
            team_reward="sum",
        )

    def reset(self, key: Array) -> tuple[Array, covey.Step]:
        seen = jax.random.uniform(key, (self.spec.agents, 5))
        return seen, covey.Step(seen)

    def step(self, key: Array, seen: Array, actions: Array) -> tuple[Array, covey.Step]:
        next_seen, step = self.reset(key)
        return next_seen, step._replace(reward=actions == seen.argmax(-1))


make = Crowd
