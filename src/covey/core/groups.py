"""The settings of a group, which is a set of agents that has a separate policy.

A group either learns or plays a fixed policy. An agent's index in the game is called its seat.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from covey.core.errors import InputError
from covey.core.policy_reference import stored_policy
from covey.core.settings import Folder, JsonDict, Listed, Settings, Word
from covey.core.spec import EnvSpec
from covey.core.unquoted import read_unquoted

Seats = tuple[int, ...]


def _lowercase_keyword(text: Any) -> Any:
    return text.lower() if str(text).lower() in ("learn", "random") else text


PlayerName = Annotated[str, BeforeValidator(_lowercase_keyword), Folder]
"""The name of a policy: random, py:MODULE:FUNCTION, or a stored run (see `PolicyReference`)."""


class GroupConfig(Settings):
    """The settings of one group, which lie under `groups.NAME.`."""

    seats: Annotated[tuple[int | str, ...], BeforeValidator(read_unquoted), Listed] = ()
    """The group's agents, by index or name. By default, the side or agent with the group's name."""
    play: PlayerName = "learn"
    """How the group acts: learn, random, py:MODULE:FUNCTION, or a run whose policy stays frozen."""
    algo: JsonDict = Field(default_factory=dict)
    """The group's changes to the run's `algo`.

    An algorithm of another kind than the run's starts from that algorithm's defaults.
    """
    team_reward: Annotated[Literal["declared", "shared", "sum", "opposed"], Word] = "declared"
    """How the agents' rewards form the group's reward. With opposed, each plays for itself."""
    trained_seats: Seats = ()
    """The seats that a frozen policy was trained in, if not all seats. covey fills this in."""

    def __hash__(self) -> int:
        return hash(self.seats)

    @property
    def learns(self) -> bool:
        return self.play == "learn"

    @property
    def seat_indices(self) -> Seats:
        """The group's seats as indices. The plan must have resolved any names first."""
        return tuple(map(int, self.seats))

    @property
    def assignments(self) -> tuple[Seats, ...]:
        """The seat assignments that the group cycles through when it plays an opponent.

        A team takes all its seats at once. A group in self-play takes one seat in each episode.
        """
        if self.team_reward == "opposed":
            return tuple((seat,) for seat in self.seat_indices)
        return (self.seat_indices,)

    def policy_seats(self, spec: EnvSpec) -> Seats:
        """Return the seats that the group's policy is run for.

        A frozen policy is run for all the seats that it was trained in, even if it plays in fewer.
        """
        if self.trained_seats:
            return self.trained_seats
        if stored_policy(self.play) is not None:
            return tuple(range(spec.agents))
        return self.seat_indices

    def spec(self, game: EnvSpec) -> EnvSpec:
        """Return the spec of the game as the group's policy sees it."""
        return game.of_seats(self.policy_seats(game), game.resolve_team_reward(self.team_reward))


def check_name(name: str) -> None:
    """Raise an error unless a group's name can be part of the names of metrics and weights."""
    if not re.fullmatch(r"[\w-]+", name) or name in ("train", "eval", "pool"):
        raise InputError(f"groups: '{name}' cannot name a group. Use another word, with no spaces.")


def _read_groups(groups: Any) -> Any:
    """Check the groups' names, and read a YAML heading with nothing under it as empty."""
    if groups is None:
        return {}
    if not isinstance(groups, dict):
        return groups
    for name in groups:
        check_name(str(name))
    return {str(name): {} if group is None else group for name, group in groups.items()}


Groups = dict[str, GroupConfig]
GroupSettings = Annotated[Groups, BeforeValidator(_read_groups)]


def groups_by_name(agents: Sequence[Any], kinds: Sequence[Any] = ()) -> dict[str, Seats] | None:
    """Group the agents whose names differ only in a final number, such as red_0 and red_1.

    If the `kinds` of such agents differ, each agent forms a separate group. Return None if all
    agents fall into one group.
    """
    names = [re.sub(r"[^\w-]+", "_", str(agent)) for agent in agents]
    stems = [re.sub(r"[_-]?\d+$", "", name) or "players" for name in names]
    mixed_stems = {
        stem for stem, kind in zip(stems, kinds, strict=False) if kind != kinds[stems.index(stem)]
    }
    groups: dict[str, Seats] = {}
    for seat, (name, stem) in enumerate(zip(names, stems, strict=True)):
        group = name if stem in mixed_stems else stem
        groups[group] = (*groups.get(group, ()), seat)
    return groups if len(groups) > 1 else None
