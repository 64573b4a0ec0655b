"""Probe environments: tiny tasks whose best policy is known, each of which tests one ability.

The rewards assume a discount of ½.
"""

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

GAMMA = 0.5
MAX_STAGES = 4
NO_MOVE = -1


class Stage(NamedTuple):
    """One step of a probe, at which each agent makes move 0 or move 1.

    Which action makes which move is drawn for each agent and episode, and the observation shows it.
    So a policy that ignores its observation cannot pass.

    Attributes:
        rewards: What each move pays the agent that makes it.
        gifts: What each move pays the other agent.
        terminates: Whether each move ends the episode. The next stage is observed in either case.
        best: The right move, or `NO_MOVE` if both are right.
        illegal: The move that the action mask forbids, or `NO_MOVE`.
        truncation_probability: The probability that a time limit ends the episode after this step.
        blind: Whether the observation hides which action makes which move.
    """

    rewards: Any = (0.0, 0.0)
    gifts: Any = (0.0, 0.0)
    terminates: Any = (True, True)
    best: Any = NO_MOVE
    illegal: Any = NO_MOVE
    truncation_probability: Any = 0.0
    blind: Any = False


class ProbeTask(NamedTuple):
    """A probe's stages, and the advice to print for an algorithm that fails it."""

    stages: list[Stage]
    advice: str
    agents: int = 1


_NEITHER = (False, False)
_ONLY_MOVE_1 = (False, True)

PROBES = {
    "value": ProbeTask(
        [Stage((0, 1.2), terminates=_ONLY_MOVE_1, best=0), Stage((4, 4))],
        "The agent should wait a step for 4, not end the episode for 1.2. Do values reach earlier "
        "steps, and stop at a termination?",
    ),
    "discount": ProbeTask(
        [Stage((0, 1), terminates=_ONLY_MOVE_1, best=1), Stage((1.3, 1.3))],
        "The agent should take 1 at once, not 1.3 a step later. Is algo.gamma applied?",
    ),
    "time_limit": ProbeTask(
        [
            Stage((0, 1), terminates=_ONLY_MOVE_1, best=0, truncation_probability=0.8),
            Stage((3.2, 3.2)),
        ],
        "The agent should wait a step for 3.2, not take 1, though a time limit usually comes "
        "first. Does a truncation bootstrap from outcome.successor?",
    ),
    "memory": ProbeTask(
        [
            Stage(terminates=_NEITHER),
            Stage(terminates=_NEITHER, blind=True),
            Stage((1, 0), best=0, blind=True),
        ],
        "The agent should act on a cue from two steps before. Does learning replay the memory "
        "from rollout.carry?",
    ),
    "masks": ProbeTask(
        [Stage((0, 5), terminates=_NEITHER, best=0, illegal=1), Stage((1, 0), best=0)],
        "The agent should never take an illegal action, even in training. Is timestep.legal "
        "obeyed?",
    ),
    "credit": ProbeTask(
        [Stage((1, 0), gifts=(1, 0), best=0)],
        "Each of two agents should find its own part in a reward that both get. Does each learn "
        "from its own observation and action?",
        agents=2,
    ),
    "team": ProbeTask(
        [Stage((0, 0.5), gifts=(2, 0), best=0)],
        "Each of two agents should give the other 2, not take ½. Is outcome.team_reward learned?",
        agents=2,
    ),
    "continuous": ProbeTask(
        [Stage((1, 0), best=0)],
        "The agent should choose the sign of its action by what it observes.",
    ),
}


def stack_stages(stages: list[Stage]) -> Stage:
    """Pad and stack the stages into arrays, so that one compiled program serves many probes."""
    padded = stages + [Stage()] * (MAX_STAGES - len(stages))
    columns = zip(*padded, strict=True)
    return Stage(*(np.array(column, np.float32) for column in columns))


class ProbeState(NamedTuple):
    """The index of the stage, and 1 for each agent whose action 0 makes move 1."""

    time: Int[Array, ""]
    swapped: Int[Array, " agent"]


class Probe:
    """The environment that plays stacked stages. Its metrics count wrong and illegal moves.

    A continuous action counts as action 1 if it is positive, and otherwise as action 0.
    """

    def __init__(self, stages: Stage, agents: int, continuous: bool) -> None:
        self.stages = as_arrays(stages)
        self.spec = EnvSpec(
            agents=agents,
            observation=Vector(2 * MAX_STAGES),
            actions=Continuous(1) if continuous else Discrete(2),
            horizon=MAX_STAGES,
            team_reward="sum",
        )

    def entity_view(self) -> View:
        """Show the observation as a single entity, for transformers."""

        def as_entity(step: Step, state: ProbeState) -> Step:
            return step._replace(observation=take(step.observation, np.s_[:, None]))

        return View(self, replace(self.spec, observation=Entities(1, 2 * MAX_STAGES)), as_entity)

    def reset(self, key: PRNGKeyArray) -> tuple[ProbeState, Step]:
        state = ProbeState(jnp.int32(0), jax.random.randint(key, (self.spec.agents,), 0, 2))
        return state, self._observe(state)

    def step(self, key: PRNGKeyArray, state: ProbeState, actions: Array) -> tuple[ProbeState, Step]:
        stage = take(self.stages, state.time)
        move = (actions.reshape(-1) > 0) ^ state.swapped
        other_agents_move = move[::-1]
        state = state._replace(time=state.time + 1)
        return state, self._observe(state)._replace(
            reward=stage.rewards[move] + stage.gifts[other_agents_move],
            terminated=stage.terminates[move[0]] > 0,
            truncated=jax.random.uniform(key) < stage.truncation_probability,
            metrics={
                "wrong": (move == 1 - stage.best).any(),
                "illegal": (move == stage.illegal).any(),
            },
        )

    def _observe(self, state: ProbeState) -> Step:
        stage = take(self.stages, state.time)
        cue = jnp.where(stage.blind > 0, 0, state.swapped)
        observation = jax.nn.one_hot(2 * state.time + cue, 2 * MAX_STAGES)
        if isinstance(self.spec.actions, Continuous):
            return Step(observation)
        move_of_action = jnp.arange(2) ^ state.swapped[:, None]
        return Step(observation, legal=move_of_action != stage.illegal)
