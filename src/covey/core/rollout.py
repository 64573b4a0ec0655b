"""What a collector hands to a learner. Batch axes are [time, env], or [env] for one step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from covey.core.spec import Continuous, Discrete, EnvSpec
from covey.core.step import Observation, Step


class TimeStep(NamedTuple):
    """All that is known when actions are chosen.

    Attributes:
        state: The global state, or None if the environment has none. Not for acting.
        legal: None if actions are continuous.
        previous_action: Zero on an episode's first step, as is `previous_reward`.
        first: This step begins an episode, so memory starts afresh.
        seat: Each agent's index in its team, if the agent axis holds only some of the team.
        cut: Who has just been truncated, while others play on. They are no longer alive, but this
            is their last observation, to bootstrap from. None unless the spec `cuts_agents`.
        waiting: Who counts as alive but takes no decision, whatever is legal, if anyone does.
    """

    observation: Observation
    state: Float[Array, "*batch state"] | None
    legal: Bool[Array, "*batch agent item choice"] | None
    alive: Bool[Array, "*batch agent"]
    previous_action: Shaped[Array, "*batch agent item"]
    previous_reward: Float[Array, "*batch agent"]
    first: Bool[Array, "*batch"]
    seat: Int[Array, "*batch agent"] | None = None
    cut: Bool[Array, "*batch agent"] | None = None
    waiting: Bool[Array, "*batch agent"] | None = None

    def global_state(self) -> Float[Array, "*batch state"]:
        """The environment's state or, if it has none, all agents' observations, as one vector."""
        source = self.observation if self.state is None else self.state
        parts = [part.reshape(*self.first.shape, -1) for part in jax.tree.leaves(source)]
        return jnp.concatenate(parts, axis=-1, dtype=jnp.float32)

    def valued(self) -> Bool[Array, "*batch agent"]:
        """Whose own value of this step means something: the living, and those just cut short."""
        return self.alive if self.cut is None else self.alive | self.cut

    def for_acting(self) -> "TimeStep":
        """What a policy is shown. Once deployed, it will have no global state."""
        return self._replace(state=None)

    def moving(self) -> Bool[Array, "*batch agent"]:
        """Whose action takes effect, even if it is the only legal one."""
        return self.alive if self.waiting is None else self.alive & ~self.waiting

    def deciding(self) -> Bool[Array, "*batch agent"]:
        """Who has a decision to make: not the dead, nor those waiting with one legal action."""
        if self.legal is None:
            return self.moving()
        return self.moving() & (self.legal.sum(-1) > 1).reshape(*self.alive.shape, -1).any(-1)

    def of_seats(self, seats: tuple[int, ...]) -> "TimeStep":
        return self.map_agents(lambda x: of_seats(x, seats, self.first.ndim))

    def map_agents(self, change: Callable[[Array], Array]) -> "TimeStep":
        """With `change` made to each array that has an agent axis."""
        own = self._replace(state=None, first=None)  # type: ignore[arg-type]
        return jax.tree.map(change, own)._replace(state=self.state, first=self.first)


def of_seats(tree: Any, seats: tuple[int, ...], axis: int) -> Any:
    """Some seats' part of arrays that have their agents on `axis`."""
    in_a_row = seats == tuple(range(seats[0], seats[-1] + 1))
    index = slice(seats[0], seats[-1] + 1) if in_a_row else jnp.array(seats)
    return jax.tree.map(lambda x: x[(slice(None),) * axis + (index,)], tree)


def blank_timestep(spec: EnvSpec) -> TimeStep:
    """A first step in one copy: zero observations, everyone alive and every action legal."""

    def zeros(space: Any) -> Array:
        return jnp.zeros((spec.agents, *space.shape), space.dtype)

    legal = None
    if not isinstance(actions := spec.actions, Continuous):
        sizes = jnp.array(actions.choices if isinstance(actions, Discrete) else actions.sizes)
        exists = jnp.arange(actions.choices) < sizes[..., None]
        legal = jnp.broadcast_to(exists, (spec.agents, *exists.shape))
    return TimeStep(
        observation=jax.tree.map(zeros, spec.observation),
        state=None if spec.state is None else jnp.zeros(spec.state.shape),
        legal=legal,
        alive=jnp.ones(spec.agents, bool),
        previous_action=zeros(actions),
        previous_reward=jnp.zeros(spec.agents),
        first=jnp.array(True),
        cut=jnp.zeros(spec.agents, bool) if spec.cuts_agents else None,
        waiting=jnp.zeros(spec.agents, bool) if spec.turns else None,
    )


def first_timestep(spec: EnvSpec, step: Step) -> TimeStep:
    """What `step` shows, as the first time step of an episode, in the dtypes of the spec."""
    blank = blank_timestep(spec)
    legal = blank.legal
    if legal is not None and step.legal is not None:
        legal &= jnp.asarray(step.legal, bool)
    seen = blank._replace(
        observation=jax.tree.map(
            lambda like, part: jnp.asarray(part, like.dtype), blank.observation, step.observation
        ),
        state=None if spec.state is None or step.state is None else jnp.float32(step.state),
        legal=legal,
        alive=blank.alive if step.alive is None else jnp.asarray(step.alive, bool),
    )
    if not spec.turns:
        return seen
    waiting = ~seen.deciding() if step.waiting is None else jnp.asarray(step.waiting, bool)
    if legal is not None:  # Q-learning then has one value to learn for a wait.
        only = jnp.arange(legal.shape[-1]) == legal.argmax(-1, keepdims=True)
        legal = jnp.where(waiting.reshape(-1, *[1] * (legal.ndim - 1)), only, legal)
    return seen._replace(legal=legal, waiting=waiting)


class Outcome(NamedTuple):
    """What followed from the actions.

    Attributes:
        successor: The true next time step, also when the episode ended. It is never `first`.
        terminated: The episode ended, and nothing is to be bootstrapped.
        truncated: The episode was cut short. Never set together with `terminated`.
        scores: The team's reward and then each agent's, in the environment's own units, if a
            wrapper may have changed those that are learned from.
    """

    successor: TimeStep
    reward: Float[Array, "*batch agent"]
    team_reward: Float[Array, "*batch"]
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    metrics: dict[str, Float[Array, "*batch"]]
    scores: Float[Array, "*batch score"] | None = None

    @property
    def ended(self) -> Bool[Array, "*batch"]:
        return self.terminated | self.truncated


class Rollout(NamedTuple):
    """Consecutive steps from many copies of an environment, running on across episode ends.

    Attributes:
        carry: What `act` was handed at each step: the agents' memory, as a rule. Networks clear it
            where `first` is set.
        last_carry: The same after the last step, with no time axis.
        extras: Whatever else the learner's `act` returned.
    """

    timestep: TimeStep
    carry: Any
    action: Shaped[Array, "time env agent ..."]
    extras: Any
    outcome: Outcome
    last_carry: Any

    def own_rewards(self, spec: EnvSpec) -> Float[Array, "time env agent"]:
        """What each agent earns. A shared reward reaches the dead too."""
        reward, team = self.outcome.reward, self.outcome.team_reward[..., None]
        return (
            jnp.where(self.timestep.alive, reward, team) if spec.team_reward == "shared" else reward
        )
