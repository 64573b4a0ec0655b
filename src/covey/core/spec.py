"""What an environment declares about itself: its observation and action spaces, and its rules.

A space describes a single agent, so its shape has no agent axis.
"""

from __future__ import annotations

from dataclasses import dataclass, is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

import numpy as np

if TYPE_CHECKING:  # Worker processes import this file, and must not import JAX.
    from jaxtyping import Array, Bool, Float

UNBOUNDED = 1e18
"""A bound beyond this counts as infinite, as environments often use the largest float for that."""

DEFAULT_HORIZON = 10_000
"""The time limit of an environment that declares none. It ensures that an evaluation ends."""


@dataclass(frozen=True)
class Vector:
    """An observation that is a vector of `size` numbers."""

    size: int
    dtype: str = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)


@dataclass(frozen=True)
class Bytes(Vector):
    """A vector of bytes, such as an Atari's RAM. It is scaled to [0, 1] and never standardised."""

    dtype: str = "uint8"


@dataclass(frozen=True)
class _Picture:
    height: int
    width: int
    channels: int
    dtype: str = "uint8"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, self.channels)


@dataclass(frozen=True)
class Grid(_Picture):
    """An observation that is a small board, with `channels` numbers in each cell.

    Attributes:
        symbols: If the cells hold categories and not quantities, the number of categories in each
            channel. Channel c then holds the integers from 0 to `symbols[c] - 1`.
    """

    symbols: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Image(_Picture):
    """An observation that is a picture, with pixel values from 0 to 255."""


@dataclass(frozen=True)
class Screen(Image):
    """A stack of the latest `channels` grey frames of a screen that all agents see, oldest first.

    Frames from before the episode began are zero. A replay buffer can therefore store only the
    newest frame of each step, and rebuild the stack.
    """


@dataclass(frozen=True)
class Entities:
    """An observation that has one row of features for each entity, such as an ally or a landmark.

    A transformer ignores the order of the rows.

    Attributes:
        presence: The column that is 0 for an absent entity, or None if no entity can be absent.
        targets: If the last choices of a `Discrete` action each aim at an entity, as attacks do,
            the rows of those entities.
    """

    rows: int
    features: int
    presence: int | None = None
    targets: tuple[int, ...] = ()
    dtype: ClassVar[str] = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, self.features)

    def present(self, rows: Float[Array, "*batch row feature"]) -> Bool[Array, "*batch row"]:
        """Return which rows describe an entity that is present."""
        if self.presence is None:
            return rows.__array_namespace__().ones(rows.shape[:-1], bool)
        return rows[..., self.presence] != 0


@dataclass(frozen=True)
class Discrete:
    """An action that is an integer from 0 to `choices - 1`.

    If some agents have fewer choices, the environment masks their other choices as illegal.
    """

    choices: int
    dtype: ClassVar[str] = "int32"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True)
class MultiDiscrete:
    """An action that is several choices made at once. Choice k is from 0 to `sizes[k] - 1`."""

    sizes: tuple[int, ...]
    dtype: ClassVar[str] = "int32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    @property
    def choices(self) -> int:
        """The size of the largest choice, to which the action masks are padded."""
        return max(self.sizes)


@dataclass(frozen=True)
class Continuous:
    """An action that is `size` real numbers, which covey clips to [low, high].

    A bound is one number, a tuple with a number for each dimension, or a tuple with such a tuple
    for each agent.
    """

    size: int
    low: Any = -1.0
    high: Any = 1.0
    dtype: ClassVar[str] = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def __post_init__(self) -> None:
        for name in ("low", "high"):  # Tuples keep the spec hashable, which arrays would not.
            bound = np.asarray(getattr(self, name)).tolist()
            object.__setattr__(self, name, _as_tuples(bound))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bounds, as float32 arrays."""
        with np.errstate(over="ignore"):
            return np.float32(self.low), np.float32(self.high)  # type: ignore[return-value]

    @property
    def widest(self) -> Continuous:
        """The space with one pair of bounds that contains the range of every dimension."""
        return Continuous(self.size, np.min(self.low), np.max(self.high))

    @property
    def bounded(self) -> bool:
        """Whether every dimension has both bounds."""
        return bool(np.min(self.low) > -UNBOUNDED and np.max(self.high) < UNBOUNDED)

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each range and half its width. They are 0 and 1 if a bound is missing."""
        low, high = np.broadcast_arrays(np.float64(self.low), np.float64(self.high))
        has_range = (low > -UNBOUNDED) & (high < UNBOUNDED) & (low < high)
        low = np.where(has_range, low, -1)
        high = np.where(has_range, high, 1)
        return ((low + high) / 2).astype("float32"), ((high - low) / 2).astype("float32")

    def stretch(self, units: Any) -> Any:
        """Rescale actions from [−1, 1] to [low, high]."""
        middle, half_width = self.scale
        return middle + half_width * units


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


ObservationSpec = Vector | Grid | Image | Entities
Actions = Discrete | MultiDiscrete | Continuous
TeamReward = Literal["shared", "sum"]


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """Everything that covey needs to know about an environment.

    Attributes:
        agents: The number of agents, which is the size of the agent axis.
        observation: One agent's observation space, or a dictionary of named spaces.
        actions: One agent's action space.
        horizon: The time limit, in steps. covey truncates an episode that reaches it.
        team_reward: How the team's reward is formed. It is "shared" if every agent receives the
            team's reward, "sum" if the team's reward is the sum of the agents' rewards, and None
            if the agents are opponents.
        state: The space of the global state, if there is one. Otherwise critics and mixers use
            the concatenated observations of all agents.
        cuts_agents: Whether one agent can be truncated while the others play on, as in PettingZoo.
        groups: The seats of each side in a competitive game, by the side's name. A seat is an
            agent's index. Opponents without groups play a symmetric game, each for itself.
        turns: Whether the game is turn-based. `Step.waiting` then says which agents are not to
            move. An agent's return is discounted once for each of its moves, and its memory takes
            in only the observations at its moves.
        watches_turns: Whether, in a turn-based game, an agent's memory also takes in what the
            agent observes while it waits.
        limits_hearing: Whether the environment says who can hear whom, in `Step.hears`.
    """

    agents: int
    observation: ObservationSpec | dict[str, ObservationSpec]
    actions: Actions
    horizon: int
    team_reward: TeamReward | None
    state: Vector | Entities | None = None
    cuts_agents: bool = False
    groups: dict[str, tuple[int, ...]] | None = None
    turns: bool = False
    watches_turns: bool = False
    limits_hearing: bool = False

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def opposed(self) -> bool:
        """Whether the agents play against each other."""
        return self.agents > 1 and self.team_reward is None

    @property
    def teammates(self) -> Bool[np.ndarray, "agent agent"]:
        """Whether each two agents are on the same side. Every agent is its own teammate."""
        if not self.opposed:
            return np.ones((self.agents, self.agents), bool)
        same_side = np.eye(self.agents, dtype=bool)
        for seats in (self.groups or {}).values():
            same_side[np.ix_(seats, seats)] = True
        return same_side

    @property
    def freezes_memory(self) -> bool:
        """Whether an agent's hidden state stays unchanged while the agent waits for its turn."""
        return self.turns and not self.watches_turns

    def resolve_team_reward(self, setting: str) -> TeamReward | None:
        """Return the `team_reward` that a value of the setting `env.team_reward` asks for."""
        if setting == "declared":
            return self.team_reward
        if setting == "opposed":
            return None
        return cast(TeamReward, setting)

    def of_seats(self, seats: tuple[int, ...], team_reward: TeamReward | None) -> EnvSpec:
        """Return the spec for the agents in `seats`, who see the others as part of the world."""
        actions = self.actions
        if isinstance(actions, Continuous):
            low = _bound_of_seats(actions.low, seats)
            high = _bound_of_seats(actions.high, seats)
            actions = Continuous(actions.size, low, high)
        return replace(
            self, agents=len(seats), actions=actions, groups=None, team_reward=team_reward
        )


def _bound_of_seats(bound: Any, seats: tuple[int, ...]) -> np.ndarray:
    values = np.array(bound)
    has_agent_axis = values.ndim == 2
    return values[list(seats)] if has_agent_axis else values


RECORDS: dict[str, Any] = {name: value for name, value in globals().items() if is_dataclass(value)}
"""The classes above, by the names under which run.json stores them."""
