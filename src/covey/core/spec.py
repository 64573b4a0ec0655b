"""What an environment declares about itself. Shapes here are those of one agent."""

from __future__ import annotations

from dataclasses import dataclass, is_dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

if TYPE_CHECKING:  # Environments' worker processes import this file, and have no use for JAX.
    from jaxtyping import Array, Bool, Float

UNBOUNDED = 1e18
"""A bound beyond this stands for none, as the largest float often does."""

DEFAULT_HORIZON = 10_000
"""Where episodes are cut if nobody says how long they last, so that an evaluation always ends."""


@dataclass(frozen=True)
class Vector:
    """A flat list of numbers."""

    size: int
    dtype: str = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)


@dataclass(frozen=True)
class Bytes(Vector):
    """A machine's memory. Like pixels it is scaled to [0, 1], and never standardised."""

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
    """A small board of numbers or, given `symbols`, of ids: channel c holds 0..symbols[c]-1."""

    symbols: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Image(_Picture):
    """Pixels from 0 to 255."""


@dataclass(frozen=True)
class Screen(Image):
    """The latest `channels` grey frames of a screen that all agents see, oldest first.

    Frames from before the episode began are zero. So replay need keep only the newest.
    """


@dataclass(frozen=True)
class Entities:
    """A matrix with a row for each thing in the world. A transformer ignores the rows' order.

    Attributes:
        presence: The column that is 0 for an absent entity, if any can be absent.
        targets: If the last choices of a `Discrete` action are aimed at entities, their rows.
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
        if self.presence is None:
            return rows.__array_namespace__().ones(rows.shape[:-1], bool)
        return rows[..., self.presence] != 0


@dataclass(frozen=True)
class Discrete:
    """One choice among `choices`. Agents with fewer choices mask the rest as illegal."""

    choices: int
    dtype: ClassVar[str] = "int32"

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True)
class MultiDiscrete:
    """Several choices made at once, the k-th among `sizes[k]`."""

    sizes: tuple[int, ...]
    dtype: ClassVar[str] = "int32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    @property
    def choices(self) -> int:
        return max(self.sizes)


@dataclass(frozen=True)
class Continuous:
    """`size` real numbers. They are clipped to [low, high] before the environment gets them.

    A bound is one number, a tuple with one for each action, or a tuple of those for each agent.
    """

    size: int
    low: Any = -1.0
    high: Any = 1.0
    dtype: ClassVar[str] = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, _nested(np.asarray(getattr(self, name)).tolist()))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            return np.float32(self.low), np.float32(self.high)  # type: ignore[return-value]

    @property
    def widest(self) -> Continuous:
        """With one pair of bounds that holds all of these."""
        return Continuous(self.size, np.min(self.low), np.max(self.high))

    @property
    def bounded(self) -> bool:
        return bool(np.min(self.low) > -UNBOUNDED and np.max(self.high) < UNBOUNDED)

    @property
    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each range and half its width; or 0 and 1, where it has no two ends."""
        low, high = np.broadcast_arrays(np.float64(self.low), np.float64(self.high))
        ranged = (low > -UNBOUNDED) & (high < UNBOUNDED) & (low < high)
        low, high = np.where(ranged, low, -1), np.where(ranged, high, 1)
        return ((low + high) / 2).astype("float32"), ((high - low) / 2).astype("float32")

    def stretch(self, units: Any) -> Any:
        """Actions on a range of ±1, as actions on their own range."""
        middle, half = self.scale
        return middle + half * units


def _nested(value: Any) -> Any:
    return tuple(map(_nested, value)) if isinstance(value, list) else value


ObservationSpec = Vector | Grid | Image | Entities
Actions = Discrete | MultiDiscrete | Continuous
TeamReward = Literal["shared", "sum"]


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """Everything that covey needs to know about an environment.

    Attributes:
        agents: The size of the agent axis.
        observation: One agent's observation: a layout, or a dictionary of named layouts.
        actions: One agent's actions.
        horizon: The most steps in an episode. covey truncates an episode that reaches it.
        team_reward: "shared" if every agent receives the team's reward, "sum" if the team's is
            the sum of the agents', None if the agents are opposed.
        state: The global state, if there is one. Otherwise the joined observations serve.
        cuts_agents: One agent can be truncated while others play on, as in PettingZoo.
        groups: The seats of each side, by its name. Opposed agents with none play one symmetric
            game, each for itself.
        turns: Agents move in turn, and `Step.waiting` says who does not. Each is discounted once
            for each move of its own, and remembers only what it saw at those.
        watches_turns: With `turns`, an agent remembers what it sees while it waits, too.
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

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def opposed(self) -> bool:
        return self.agents > 1 and self.team_reward is None

    @property
    def freezes_memory(self) -> bool:
        """A waiting agent's memory stands still."""
        return self.turns and not self.watches_turns

    def rule(self, setting: str) -> TeamReward | None:
        """The team reward that a setting asks for."""
        rules: dict[str, Any] = {"declared": self.team_reward, "opposed": None}
        return rules.get(setting, setting)

    def of_seats(self, seats: tuple[int, ...], team_reward: TeamReward | None) -> EnvSpec:
        """The game as some of its seats see it, to whom the others are part of the world."""
        actions = self.actions
        if isinstance(actions, Continuous):
            ends = (np.array(x) for x in (actions.low, actions.high))
            actions = Continuous(actions.size, *(x[[*seats]] if x.ndim == 2 else x for x in ends))
        own: dict[str, Any] = {"agents": len(seats), "actions": actions, "groups": None}
        return replace(self, **own, team_reward=team_reward)


RECORDS: dict[str, Any] = {name: x for name, x in globals().items() if is_dataclass(x)}
"""The classes above, by the names under which run.json stores them."""
