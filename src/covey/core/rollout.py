"""The experience that a collector hands to a learner.

One transition is a `TimeStep` (what the agents saw), their actions, and an `Outcome` (the rewards
and the next `TimeStep`). A `Rollout` stacks transitions. The batch axes are [time, env] in a
rollout, and [env] while acting. `item` stands for any axes of one agent's action: none for a
single choice, and one for a multi-discrete or continuous action.

When an episode ends, its environment is reset at once. `outcome.successor[t]` is then the last
observation of the old episode, and `timestep[t + 1]` is the first observation of the new episode.
At all other steps, the two hold the same observation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from covey.core.spec import Continuous, Discrete, EnvSpec
from covey.core.step import Observation, Step


class Inbox(NamedTuple):
    """The messages from agents that other policies play, and which agents each message reaches."""

    messages: Float[Array, "*batch sender item"]
    hears: Bool[Array, "*batch agent sender"]


class TimeStep(NamedTuple):
    """Everything that is known at the moment when the agents choose their actions.

    Attributes:
        observation: Each agent's observation.
        state: The global state, or None if the environment has none. Critics and mixers may read
            the state, but policies may not.
        legal: The action mask, which is true for the allowed actions. It is None if the actions
            are continuous.
        alive: Which agents are still in the episode.
        previous_action: Each agent's last action, or zero on an episode's first step.
        previous_reward: Each agent's last reward, or zero on an episode's first step.
        first: Whether this step begins an episode. Networks then reset their hidden state.
        seat: Each agent's index in the whole team. It is None unless the agent axis holds only
            some of the team.
        cut: Which agents have just been truncated while the others play on. Such an agent is not
            alive any more, but this is its last observation, from which its value is
            bootstrapped. It is None unless the spec has `cuts_agents`.
        waiting: Which living agents are not to move, whatever their action mask says. It is None
            if no agent ever waits.
        hears: Whether each agent can hear each of the agents. Nobody hears a dead agent. It is
            None if every living agent is heard, so read it with `hearing`.
        inbox: The messages of teammates that other policies play, or None if there are none.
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
    hears: Bool[Array, "*batch agent sender"] | None = None
    inbox: Inbox | None = None

    def global_state(self) -> Float[Array, "*batch state"]:
        """Return the global state as a vector. Without one, concatenate all the observations."""
        source = self.observation if self.state is None else self.state
        parts = [part.reshape(*self.first.shape, -1) for part in jax.tree.leaves(source)]
        return jnp.concatenate(parts, axis=-1, dtype=jnp.float32)

    def has_value(self) -> Bool[Array, "*batch agent"]:
        """Return which agents have a value at this step: the living, and those just truncated."""
        return self.alive if self.cut is None else self.alive | self.cut

    def for_acting(self) -> "TimeStep":
        """Return the time step without its global state, which a deployed policy will not have."""
        return self._replace(state=None)

    def moving(self) -> Bool[Array, "*batch agent"]:
        """Return which agents' actions take effect, even where only one action is legal."""
        return self.alive if self.waiting is None else self.alive & ~self.waiting

    def deciding(self) -> Bool[Array, "*batch agent"]:
        """Return which agents move and have more than one legal action to choose from."""
        moving = self.moving()
        if self.legal is None:
            return moving
        has_choice = self.legal.sum(-1) > 1
        # A multi-discrete action is a decision if any of its parts has a choice.
        return moving & has_choice.reshape(*self.alive.shape, -1).any(-1)

    def hearing(self) -> Bool[Array, "*batch agent sender"]:
        """Return whether each agent can hear each of the agents."""
        if self.hears is not None:
            return self.hears
        return jnp.repeat(self.alive[..., None, :], self.alive.shape[-1], axis=-2)

    def with_hearing(self) -> "TimeStep":
        """Fill in `hears`, so that the dead stay silent if learning later counts them as alive."""
        return self._replace(hears=self.hearing())

    def with_senders(self, senders: Bool[ArrayLike, "*#batch agent"]) -> "TimeStep":
        """Return the time step in which only these agents can be heard."""
        return self._replace(hears=self.hearing() & jnp.expand_dims(senders, -2))

    def of_seats(self, seats: tuple[int, ...]) -> "TimeStep":
        """Return the time step with only the agents in `seats`."""
        axis = self.first.ndim
        selected = self.map_agents(lambda array: of_seats(array, seats, axis))
        hears = of_seats(of_seats(self.hears, seats, axis), seats, axis + 1)
        inbox = self.inbox
        if inbox is not None:
            inbox = inbox._replace(hears=of_seats(inbox.hears, seats, axis))
        return selected._replace(hears=hears, inbox=inbox)

    def map_agents(self, change: Callable[[Array], Array]) -> "TimeStep":
        """Apply `change` to each array that has an agent axis. `hears` and `inbox` are dropped."""
        per_agent = self._replace(state=None, first=None, hears=None, inbox=None)  # type: ignore[arg-type]
        return jax.tree.map(change, per_agent)._replace(state=self.state, first=self.first)


class Outcome(NamedTuple):
    """What followed from the agents' actions at one step.

    Attributes:
        successor: The true next time step, from before any reset. Its `first` is never set.
        reward: Each agent's reward.
        team_reward: The team's reward, which is the shared reward or the sum of the agents'.
        terminated: Whether the task itself ended. The successor's value is then zero.
        truncated: Whether the episode was cut short, for example by a time limit. Learners then
            bootstrap from the successor's value. It is never set together with `terminated`.
        metrics: The environment's named scalars, for the log.
        scores: The team's reward followed by each agent's, in the environment's original units.
            It is None unless a wrapper may have changed the rewards that are learned from.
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
        """Whether the episode ended for either reason. CleanRL calls this `done`."""
        return self.terminated | self.truncated


class Rollout(NamedTuple):
    """Consecutive steps from the parallel environments. A rollout can span several episodes.

    Attributes:
        timestep: What the agents saw at each step.
        carry: What the learner's `act` received at each step, which is usually the agents' hidden
            state. Networks reset the hidden state where `timestep.first` is set.
        action: The actions that the agents took.
        extras: Anything else that the learner's `act` returned, such as log-probabilities.
        outcome: The rewards and the next time step that followed from each action.
        last_carry: The carry after the last step. It has no time axis.
    """

    timestep: TimeStep
    carry: Any
    action: Shaped[Array, "time env agent ..."]
    extras: Any
    outcome: Outcome
    last_carry: Any

    def own_rewards(self, spec: EnvSpec) -> Float[Array, "time env agent"]:
        """Return each agent's reward. If the team shares its reward, dead agents receive it too."""
        if spec.team_reward != "shared":
            return self.outcome.reward
        team_reward = self.outcome.team_reward[..., None]
        return jnp.where(self.timestep.alive, self.outcome.reward, team_reward)

    def with_hearing(self) -> "Rollout":
        """Apply `TimeStep.with_hearing` to the time steps and to their successors."""
        outcome = self.outcome._replace(successor=self.outcome.successor.with_hearing())
        return self._replace(timestep=self.timestep.with_hearing(), outcome=outcome)


def of_seats(tree: Any, seats: tuple[int, ...], axis: int) -> Any:
    """Select the agents in `seats` from every array of `tree`, whose agent axis is `axis`."""
    consecutive = seats == tuple(range(seats[0], seats[-1] + 1))
    agents = slice(seats[0], seats[-1] + 1) if consecutive else jnp.array(seats)
    leading_axes = (slice(None),) * axis
    return jax.tree.map(lambda array: array[(*leading_axes, agents)], tree)


def blank_timestep(spec: EnvSpec) -> TimeStep:
    """Return a template of a first time step, with no batch axes.

    Its observations are zero, every agent is alive, and every action is legal.
    """

    def zeros(space: Any) -> Array:
        return jnp.zeros((spec.agents, *space.shape), space.dtype)

    actions = spec.actions
    legal = None
    if not isinstance(actions, Continuous):
        # The parts of a multi-discrete action are padded to the size of the largest part.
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
        hears=jnp.ones((spec.agents, spec.agents), bool) if spec.limits_hearing else None,
    )


def first_timestep(spec: EnvSpec, step: Step) -> TimeStep:
    """Turn an environment's `Step` into an episode's first time step, in the spec's dtypes."""
    template = blank_timestep(spec)
    legal = template.legal
    if legal is not None and step.legal is not None:
        legal &= jnp.asarray(step.legal, bool)
    observation = jax.tree.map(
        lambda zeros, part: jnp.asarray(part, zeros.dtype), template.observation, step.observation
    )
    timestep = template._replace(
        observation=observation,
        state=None if spec.state is None or step.state is None else jnp.float32(step.state),
        legal=legal,
        alive=template.alive if step.alive is None else jnp.asarray(step.alive, bool),
    )
    if spec.limits_hearing:
        if step.hears is not None:
            hears_itself = jnp.eye(spec.agents, dtype=bool)
            timestep = timestep._replace(hears=jnp.asarray(step.hears, bool) | hears_itself)
        timestep = timestep.with_senders(timestep.alive)
    if not spec.turns:
        return timestep

    waiting = ~timestep.deciding() if step.waiting is None else jnp.asarray(step.waiting, bool)
    if legal is not None:
        # A waiting agent keeps only its first legal action, so Q-learning learns one value for it.
        first_legal = jnp.arange(legal.shape[-1]) == legal.argmax(-1, keepdims=True)
        agent_axis_only = (-1,) + (1,) * (legal.ndim - 1)
        legal = jnp.where(waiting.reshape(agent_axis_only), first_legal, legal)
    return timestep._replace(legal=legal, waiting=waiting)
