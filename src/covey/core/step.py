"""What an environment returns. In shapes, `item` stands for any axes of one agent's own."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

Observation = Shaped[Array, "*batch agent item"] | dict[str, Shaped[Array, "*batch agent item"]]


class Step(NamedTuple):
    """The outcome of a reset or a step in one copy of an environment.

    A reset gives only what the agents see: `observation`, and `state`, `legal`, `alive` and
    `waiting` if the environment has them. The step that ends an episode gives its true last
    observation.

    Attributes:
        observation: Laid out as the spec says, behind the agent axis.
        reward: Each agent's reward. A scalar is given to every agent.
        terminated: The task itself has ended: nothing more can be earned.
        truncated: The episode was cut short, as by a time limit.
        state: The global state, if the spec declares one.
        legal: The actions allowed next; [agent, k, choice] if k choices are made at once. Every
            agent, dead or waiting too, needs at least one. By default all are allowed.
        alive: Which agents are still in the episode. By default all are.
        metrics: Named scalars to log, with the same names on every step.
        waiting: In a game of `turns`, whose move it is not. By default, whoever has only one legal
            action. Their actions are to be ignored, and they can still be paid.
    """

    observation: Observation
    reward: Float[ArrayLike, "#agent"] = 0.0
    terminated: Bool[ArrayLike, ""] = False
    truncated: Bool[ArrayLike, ""] = False
    state: Float[Array, "*state"] | None = None
    legal: Bool[Array, "agent *k choice"] | None = None
    alive: Bool[Array, " agent"] | None = None
    metrics: Mapping[str, Shaped[ArrayLike, ""]] | None = None
    waiting: Bool[Array, " agent"] | None = None
