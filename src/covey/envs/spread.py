"""Spread: a team must cover as many landmarks as it has members, without colliding.

The cooperative navigation task of Lowe et al. (2017), with the physics, observations and rewards
of JaxMARL's `MPE_simple_spread_v3`, so that a policy trained in one plays in the other.
"""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped
from pydantic import validate_call

from covey.core.settings import Listed, Positive
from covey.core.spec import Continuous, Discrete, Entities, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.options import Size, Steps
from covey.envs.wrappers import View

TIME_STEP = 0.1
DAMPING = 0.25
THRUST = 5.0
TOUCHING = 0.3  # Two agents touch when their centres are closer than this.
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
OCCUPIED = 0.15  # A landmark is occupied when an agent's body covers its centre.

Radii = Annotated[tuple[Positive, ...], Listed]


class SpreadState(NamedTuple):
    position: Float[Array, "agent 2"]
    velocity: Float[Array, "agent 2"]
    landmarks: Float[Array, "agent 2"]


@dataclass(frozen=True)
class Spread:
    """The Spread task. The actions are stay, left, right, down and up.

    An agent sees its velocity and position, then the landmarks and the other agents relative to
    itself, then two zeros for each other agent (the original's unused messages). Its reward is
    −½ for each agent it touches, and −½ the sum of each landmark's distance to the nearest agent.
    """

    scene_name: ClassVar[str] = "spread"

    agents: int = 3
    horizon: int = 25
    radii: tuple[float, ...] = ()
    """For each radius, log the share of landmarks with an agent that near, as in `occupied_0.3`."""
    continuous: bool = False
    """If true, an action is five numbers from 0 to 1: the strength of each discrete action."""

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            agents=self.agents,
            observation=Vector(6 * self.agents),
            actions=Continuous(5, 0.0, 1.0) if self.continuous else Discrete(5),
            horizon=self.horizon,
            team_reward="sum",
        )

    def entity_view(self) -> View:
        return View(self, entity_spec(self.spec, landmarks=self.agents), with_entities)

    def reset(self, key: PRNGKeyArray) -> tuple[SpreadState, Step]:
        position, landmarks = jax.random.uniform(key, (2, self.agents, 2), minval=-1, maxval=1)
        state = SpreadState(position, jnp.zeros_like(position), landmarks)
        return state, self._observe(state)

    def step(
        self, key: PRNGKeyArray, state: SpreadState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[SpreadState, Step]:
        # A discrete action becomes a one-hot vector of strengths.
        strength = actions if self.continuous else 1.0 * (actions[:, None] == np.arange(5))
        right_and_up = strength[:, 2::2]
        left_and_down = strength[:, 1::2]
        thrust = THRUST * (right_and_up - left_and_down)
        force = thrust + self._contact_force(state.position)
        state = state._replace(
            position=state.position + TIME_STEP * state.velocity,
            velocity=(1 - DAMPING) * state.velocity + TIME_STEP * force,
        )
        return state, self._observe(state)

    def _to_others(self, position: Float[Array, "agent 2"]) -> Float[Array, "agent other 2"]:
        """Return the offset from each agent to each other agent, in the order of their seats."""
        is_earlier = np.tri(self.agents, self.agents - 1, k=-1, dtype=bool)
        return jnp.where(is_earlier[..., None], position[:-1], position[1:]) - position[:, None]

    def _contact_force(self, position: Float[Array, "agent 2"]) -> Float[Array, "agent 2"]:
        """Return the force that pushes each agent away from the agents that it overlaps."""
        offset = self._to_others(position)
        distance = _length(offset)[..., None]
        overlap = CONTACT_MARGIN * jax.nn.softplus((TOUCHING - distance) / CONTACT_MARGIN)
        return -(CONTACT_FORCE * offset / jnp.maximum(distance, 1e-12) * overlap).sum(1)

    def _observe(self, state: SpreadState) -> Step:
        to_landmarks = state.landmarks - state.position[:, None]
        to_others = self._to_others(state.position)
        parts = (state.velocity, state.position, to_landmarks, to_others, jnp.zeros_like(to_others))
        nearest = _length(to_landmarks).min(0)
        collisions = (_length(to_others) < TOUCHING).sum(1)
        radii = {"occupied": OCCUPIED} | {f"occupied_{radius:g}": radius for radius in self.radii}
        return Step(
            observation=jnp.concatenate([part.reshape(self.agents, -1) for part in parts], axis=1),
            reward=-0.5 * (collisions + nearest.sum()),
            metrics={name: (nearest < radius).mean() for name, radius in radii.items()},
        )


def entity_spec(spec: EnvSpec, landmarks: int) -> EnvSpec:
    """Return `spec` with the observation and the global state that `with_entities` gives."""
    rows = spec.agents + landmarks
    return replace(spec, observation=Entities(rows, 4), state=Entities(rows, 5))


def with_entities(step: Step, state: SpreadState) -> Step:
    """Return the step with a row for each agent and then each landmark (Gallici et al. 2023).

    A row of an observation holds the offset from the observer, is-self and is-agent. A row of the
    global state holds the position, the velocity and is-agent.
    """
    position = jnp.concatenate([state.position, state.landmarks])
    velocity = jnp.concatenate([state.velocity, jnp.zeros_like(state.landmarks)])
    is_self = np.eye(len(state.position), len(position), dtype=np.float32)[..., None]
    is_agent = is_self.sum(0)
    flags = np.concatenate([is_self, np.broadcast_to(is_agent, is_self.shape)], axis=-1)
    return step._replace(
        observation=jnp.concatenate([position - state.position[:, None], flags], axis=-1),
        state=jnp.concatenate([position, velocity, is_agent], axis=-1),
    )


def _length(offset: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    return jnp.sqrt(offset[..., 0] ** 2 + offset[..., 1] ** 2)


@validate_call
def make(agents: Size = 3, horizon: Steps = 25, radii: Radii = ()) -> Spread:
    return Spread(agents, horizon, radii)


@validate_call
def make_continuous(agents: Size = 3, horizon: Steps = 25, radii: Radii = ()) -> Spread:
    return Spread(agents, horizon, radii, continuous=True)
