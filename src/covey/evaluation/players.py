"""Filling the seats of each match-up with policies."""

from collections.abc import Iterable, Mapping

import jax

from covey.core.errors import blamed_on_setting
from covey.evaluation.matchups import ALL_SEATS, Matchup
from covey.policies.joint import join_pair
from covey.policies.policy import AbstractPolicy

Players = Mapping[Matchup, AbstractPolicy]
"""The policy that plays all the seats of each match-up. Its arrays begin with [seed, shard]."""


def seat_players(
    matchups: Iterable[Matchup],
    policy: AbstractPolicy,
    opponents: Mapping[str, AbstractPolicy],
    with_pool: AbstractPolicy | None = None,
) -> Players:
    """Return the players of each match-up in which `policy` is scored.

    Args:
        opponents: Each opponent's policy, by its label.
        with_pool: `policy` together with its partners. Without it, that match-up is left out.
    """
    players = {}
    for matchup in matchups:
        if matchup == ALL_SEATS:
            players[matchup] = policy
        elif matchup.opponent is not None:
            players[matchup] = join_pair(policy, opponents[matchup.opponent], matchup.assignments)
        elif with_pool is not None:
            players[matchup] = with_pool
    return players


def check_players(players: Players) -> None:
    """Raise an error if a match-up would separate agents that pass messages to each other."""
    for matchup, policy in players.items():
        if matchup.opponent is None:
            continue
        one_seed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), policy)
        problem = f"{matchup.group} cannot be scored against {matchup.opponent}"
        with blamed_on_setting(f"eval.against: {problem}"):
            one_seed.check_parts()
