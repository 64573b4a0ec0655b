"""Groups: sets of seats that learn, or are played, apart from the others."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from covey.core.errors import InputError
from covey.core.policy_reference import (
    stored_policy,
)
from covey.core.settings import Folder, JsonDict, Listed, Settings, Word
from covey.core.spec import EnvSpec
from covey.core.unquoted import read_unquoted

Places = tuple[int, ...]


def _keyword(text: Any) -> Any:
    return text.lower() if str(text).lower() in ("learn", "random") else text


PlayerName = Annotated[str, BeforeValidator(_keyword), Folder]
"""random, py:MODULE:FUNCTION, or a run: see `PolicyReference`."""


class GroupConfig(Settings):
    seats: Annotated[tuple[int | str, ...], BeforeValidator(read_unquoted), Listed] = ()
    """Its agents, by number or name. By default, the side or the agent that has its name."""
    play: PlayerName = "learn"
    """learn, random, py:MODULE:FUNCTION, or a run whose policy it takes, frozen."""
    algo: JsonDict = Field(default_factory=dict)
    """Its changes to the run's `algo`. Another kind of algorithm starts from its own defaults."""
    team_reward: Annotated[Literal["declared", "shared", "sum", "opposed"], Word] = "declared"
    """How its seats' rewards make its own. With opposed, each plays for itself."""
    trained_seats: Places = ()
    """Filled in by covey: the seats that a frozen policy was made for, if not all."""

    def __hash__(self) -> int:
        return hash(self.seats)

    @property
    def learns(self) -> bool:
        return self.play == "learn"

    @property
    def places(self) -> Places:
        """Its seats, once a run has settled them."""
        return tuple(map(int, self.seats))

    @property
    def assignments(self) -> tuple[Places, ...]:
        """The seats that it takes against another policy, in one episode after another."""
        alone = self.team_reward == "opposed"
        return tuple((seat,) for seat in self.places) if alone else (self.places,)

    def reads(self, spec: EnvSpec) -> Places:
        """The seats that its policy is run for."""
        frozen = stored_policy(self.play) is not None
        return self.trained_seats or (tuple(range(spec.agents)) if frozen else self.places)

    def spec(self, whole: EnvSpec) -> EnvSpec:
        return whole.of_seats(self.reads(whole), whole.rule(self.team_reward))


def check_name(name: str) -> None:
    """It becomes part of the names of metrics and of weights."""
    if not re.fullmatch(r"[\w-]+", name) or name in ("train", "eval", "sign", "pool"):
        raise InputError(f"groups: '{name}' cannot name a group. Use another word, with no spaces.")


def _checked_names(given: Any) -> Any:
    if not isinstance(given := {} if given is None else given, dict):
        return given
    for name in given:
        check_name(str(name))
    return {str(name): {} if group is None else group for name, group in given.items()}


Groups = dict[str, GroupConfig]
GroupSettings = Annotated[Groups, BeforeValidator(_checked_names)]


def groups_by_name(agents: Sequence[Any], kinds: Sequence[Any] = ()) -> dict[str, Places] | None:
    """Agents whose names differ only in a closing number, unless their `kinds` differ; or None,
    if that is all of them."""
    names = [re.sub(r"[^\w-]+", "_", str(agent)) for agent in agents]
    stems = [re.sub(r"[_-]?\d+$", "", name) or "players" for name in names]
    mixed = {a for a, x in zip(stems, kinds, strict=False) if x != kinds[stems.index(a)]}
    groups: dict[str, Places] = {}
    for seat, (name, stem) in enumerate(zip(names, stems, strict=True)):
        key = name if stem in mixed else stem
        groups[key] = (*groups.get(key, ()), seat)
    return groups if len(groups) > 1 else None
