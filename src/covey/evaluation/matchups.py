"""Match-ups: the kinds of game in which a run's policy is scored. This module needs no JAX."""

from typing import NamedTuple

from covey.core.groups import Seats


class Matchup(NamedTuple):
    """One kind of game. By default, the scored policy plays every seat.

    Attributes:
        group: The group whose seats the scored policy plays against an opponent.
        opponent: The label of that opponent, which is one of `eval.against`.
        assignments: The seats that the group takes, in one episode after another.
        with_pool: The other seats are played by the pool of partners that the run trained with.
        by_seat: If the agents are opposed, the return is that of the scored policy's seats, and
            wins, draws and losses are counted.
    """

    group: str | None = None
    opponent: str | None = None
    assignments: tuple[Seats, ...] = ()
    with_pool: bool = False
    by_seat: bool = False

    @property
    def prefix(self) -> str:
        """The start of the names of this match-up's scores."""
        if self.with_pool:
            return "pool/"
        if self.opponent is not None:
            return f"{self.group}/{self.opponent}/"
        return ""


ALL_SEATS = Matchup()
"""The match-up that every run has."""
