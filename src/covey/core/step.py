"""What an environment returns from a reset or a step.

In shapes, `item` stands for the axes of one agent's observation or action, however many there are.
"""

from collections.abc import Mapping
from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

Observation = Shaped[Array, "*batch agent item"] | dict[str, Shaped[Array, "*batch agent item"]]


class Step(NamedTuple):
    """The result of a reset or a step in a single environment.

    A reset needs only `observation`, with `state`, `legal`, `alive`, `waiting` and `hears` if the
    environment has them. The step that ends an episode returns the episode's true last
    observation. The environment does not reset itself, because covey does that.

    Attributes:
        observation: The agents' observations. Each array has the agent axis first, and then the
            shape that the spec declares.
        reward: Each agent's reward. A scalar is given to every agent.
        terminated: Whether the task itself has ended, so that no more reward can be earned.
        truncated: Whether the episode was cut short, for example by a time limit. Learners then
            bootstrap from the last observation.
        state: The global state, if the spec declares one.
        legal: The action mask, which is true for the actions that are allowed next. Its shape is
            [agent, choice], or [agent, k, choice] if an action is k choices made at once. Every
            agent needs at least one legal action, even a dead or waiting agent. By default, all
            actions are legal.
        alive: Which agents are still in the episode. By default, all agents are.
        metrics: Named scalars to log. Every step must have the same names.
        waiting: In a turn-based game, which agents are not to move. The environment must ignore
            their actions, but may still reward them. By default, an agent waits if it has only
            one legal action.
        hears: Who can hear whom, if the spec has `limits_hearing`. `hears[i, j]` is true if a
            message from agent j reaches agent i. By default, every message reaches every teammate.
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
    hears: Bool[Array, "agent sender"] | None = None
