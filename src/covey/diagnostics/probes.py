"""Tiny tasks whose best play is known, for a discount of ½. Each isolates one ability."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.spec import Continuous, Discrete, Entities, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.wrappers import View
from covey.maths.batching import as_arrays, take

GAMMA, STAGES = 0.5, 4


class Stage(NamedTuple):
    """One step of a probe, with two moves. Which action is which move is drawn for each episode.

    Attributes:
        rewards: What each move pays its mover; and `gifts`, what it pays the other agent.
        ends: Whether each move terminates the episode. Either way the next stage is seen.
        best: The right move; and `barred`, an illegal one. −1 if there is none.
        cut: The chance that the episode is truncated after this step.
        blind: The observation does not show which action is which move.
    """

    rewards: Any = (0.0, 0.0)
    gifts: Any = (0.0, 0.0)
    ends: Any = (True, True)
    best: Any = -1
    barred: Any = -1
    cut: Any = 0.0
    blind: Any = False


_GOES_ON, _FIRST_GOES_ON = (False, False), (False, True)
PROBES = {
    "value": (
        "It should wait a step for 4, not end the episode for 1.2. Do values reach earlier steps, "
        "and stop at a termination?",
        [Stage((0, 1.2), ends=_FIRST_GOES_ON, best=0), Stage((4, 4))],
    ),
    "discount": (
        "It should take 1 now, not 1.3 a step later. Is algo.gamma applied?",
        [Stage((0, 1), ends=_FIRST_GOES_ON, best=1), Stage((1.3, 1.3))],
    ),
    "time_limit": (
        "It should wait a step for 3.2, not take 1, though a time limit mostly comes first. Does a "
        "truncation bootstrap from outcome.successor?",
        [Stage((0, 1), ends=_FIRST_GOES_ON, best=0, cut=0.8), Stage((3.2, 3.2))],
    ),
    "memory": (
        "It should act on a cue from two steps before. Does learning replay from rollout.carry?",
        [Stage(ends=_GOES_ON), Stage(ends=_GOES_ON, blind=True), Stage((1, 0), best=0, blind=True)],
    ),
    "masks": (
        "It should never take an illegal action, in training either. Is timestep.legal obeyed?",
        [Stage((0, 5), ends=_GOES_ON, best=0, barred=1), Stage((1, 0), best=0)],
    ),
    "credit": (
        "Each of two agents should find its own part in a reward that both get. Does each learn "
        "from its own observation and action?",
        [Stage((1, 0), gifts=(1, 0), best=0)],
    ),
    "team": (
        "Each of two agents should give the other 2, not take ½. Is outcome.team_reward learned?",
        [Stage((0, 0.5), gifts=(2, 0), best=0)],
    ),
    "continuous": (
        "It should choose the sign of its action by what it sees.",
        [Stage((1, 0), best=0)],
    ),
}


def table(stages: list[Stage]) -> Stage:
    """The stages as arrays of one shape, so that one compiled program serves many probes."""
    padded = [*stages, *[Stage()] * (STAGES - len(stages))]
    return Stage(*(np.array(field, np.float32) for field in zip(*padded, strict=True)))


class Probe:
    """The environment of a `table`. Its metrics count wrong moves and illegal ones."""

    def __init__(self, stages: Stage, agents: int, continuous: bool) -> None:
        self.stages, actions = as_arrays(stages), Continuous(1) if continuous else Discrete(2)
        sizes: Any = {"observation": Vector(2 * STAGES), "horizon": STAGES}
        self.spec = EnvSpec(agents=agents, actions=actions, team_reward="sum", **sizes)

    def entity_view(self) -> View:
        spec = replace(self.spec, observation=Entities(1, 2 * STAGES))
        return View(
            self,
            spec,
            lambda step, _: step._replace(observation=take(step.observation, np.s_[:, None])),
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        return self._show(jnp.int32(0), jax.random.randint(key, (self.spec.agents,), 0, 2))

    def step(self, key: PRNGKeyArray, state: Any, actions: Array) -> tuple[Any, Step]:
        (time, swapped), stage = state, take(self.stages, state[0])
        move = (actions.reshape(-1) > 0) ^ swapped
        state, step = self._show(time + 1, swapped)
        return state, step._replace(
            reward=stage.rewards[move] + stage.gifts[move[::-1]],
            terminated=stage.ends[move[0]] > 0,
            truncated=jax.random.uniform(key) < stage.cut,
            metrics={
                "wrong": (move == 1 - stage.best).any(),
                "illegal": (move == stage.barred).any(),
            },
        )

    def _show(self, time: Array, swapped: Int[Array, " agent"]) -> tuple[Any, Step]:
        stage = take(self.stages, time)
        seen = jax.nn.one_hot(2 * time + swapped * (stage.blind == 0), 2 * STAGES)
        legal = jnp.arange(2) ^ swapped[:, None] != stage.barred
        discrete = isinstance(self.spec.actions, Discrete)
        return (time, swapped), Step(seen, legal=legal if discrete else None)
