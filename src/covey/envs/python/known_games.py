"""The teams and time limits of well-known environments, which their interfaces do not reveal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from covey.core.groups import Seats
from covey.envs.python.wrappers import innermost


class KnownGame(NamedTuple):
    """Who plays with whom in a game.

    Attributes:
        opposed: Whether the agents compete.
        team_patterns: A regular expression for the names of each team's agents, by team. It is
            only given where grouping the agents by their names would go wrong.
    """

    opposed: bool
    team_patterns: Mapping[str, str] = {}

    def groups(self, agents: Sequence[Any]) -> dict[str, Seats] | None:
        """Return each team's seats, or None if the patterns do not cover these agents."""
        groups = {
            team: tuple(seat for seat, agent in enumerate(agents) if re.match(pattern, str(agent)))
            for team, pattern in self.team_patterns.items()
        }
        if groups and all(groups.values()) and sum(map(len, groups.values())) == len(agents):
            return groups
        return None


COOPERATIVE = KnownGame(opposed=False)
COMPETITIVE = KnownGame(opposed=True)
TWO_AGAINST_TWO = KnownGame(
    opposed=True, team_patterns={"first_third": "first|third", "second_fourth": "second|fourth"}
)

LBF = "lbforaging.foraging.environment"
RWARE = "rware.warehouse"
_ATARI = "pettingzoo.atari.base_atari_env"
_GAMES = {
    LBF: COOPERATIVE,
    RWARE: COOPERATIVE,
    "magent2.environments.adversarial_pursuit": COMPETITIVE,
    "magent2.environments.battle": COMPETITIVE,
    "magent2.environments.battlefield": COMPETITIVE,
    "magent2.environments.combined_arms": KnownGame(
        opposed=True, team_patterns={"red": "red", "blue": "blue"}
    ),
    "magent2.environments.gather": COMPETITIVE,
    "magent2.environments.tiger_deer": COMPETITIVE,
    "mpe2.collect_treasure": COOPERATIVE,
    "mpe2.simple_adversary": COMPETITIVE,
    "mpe2.simple_crypto": KnownGame(
        opposed=True, team_patterns={"eve": "eve", "alice_bob": "alice|bob"}
    ),
    "mpe2.simple_formation": COOPERATIVE,
    "mpe2.simple_line": COOPERATIVE,
    "mpe2.simple_push": COMPETITIVE,
    "mpe2.simple_reference": COOPERATIVE,
    "mpe2.simple_speaker_listener": COOPERATIVE,
    "mpe2.simple_spread": COOPERATIVE,
    "mpe2.simple_tag": COMPETITIVE,
    "mpe2.simple_world_comm": KnownGame(
        opposed=True, team_patterns={"adversary": "(lead)?adversary", "agent": "agent"}
    ),
    "pettingzoo.butterfly.cooperative_pong": COOPERATIVE,
    "pettingzoo.butterfly.knights_archers_zombies": COOPERATIVE,
    "pettingzoo.butterfly.pistonball": COOPERATIVE,
    "pettingzoo.classic.chess": COMPETITIVE,
    "pettingzoo.classic.connect_four": COMPETITIVE,
    "pettingzoo.classic.go": COMPETITIVE,
    "pettingzoo.classic.hanabi": COOPERATIVE,
    "pettingzoo.classic.rlcard_envs": COMPETITIVE,
    "pettingzoo.classic.rps": COMPETITIVE,
    "pettingzoo.classic.tictactoe": COMPETITIVE,
    "pettingzoo.sisl.multiwalker": COOPERATIVE,
    "pettingzoo.sisl.pursuit": COOPERATIVE,
}
"""The games, by the package that defines their class. Unlike an id, that has one spelling."""


def known_game(env: Any) -> KnownGame | None:
    """Return the entry for the environment inside any wrappers, or None if it has none."""
    base_env = innermost(env)
    seats = getattr(base_env, "possible_agents", None)
    if seats is not None and len(seats) != len(env.possible_agents):
        return None  # A wrapper plays some seats itself, so the rest may be one team.
    if is_from(base_env, "covey.envs.python.atari"):
        return atari_game(base_env.game)
    if is_from(base_env, _ATARI):
        return atari_game(base_env)
    for package, game in _GAMES.items():
        if is_from(base_env, package):
            return game
    return None


def atari_game(base_env: Any) -> KnownGame:
    """Return the entry for one of PettingZoo's Atari games, which all have one class."""
    name = base_env.metadata["name"]
    if name.startswith("entombed_cooperative"):
        return COOPERATIVE
    # Foozpong, Quadrapong, Volleyball and Basketball are modes of the Pong cartridge.
    if "pong" in name and base_env.num_players == 4:
        return TWO_AGAINST_TWO
    return COMPETITIVE


def step_limit(base_env: Any) -> int | None:
    """Return the time limit of LBF or RWARE, which keep it themselves."""
    if is_from(base_env, LBF):
        return base_env._max_episode_steps
    if is_from(base_env, RWARE):
        return base_env.max_steps
    return None


def ran_out_of_time(base_env: Any) -> bool:
    """Return whether LBF or RWARE has reached a time limit. Both report that as a termination."""
    if is_from(base_env, LBF):
        return base_env.current_step >= base_env._max_episode_steps and bool(base_env.field.any())
    if is_from(base_env, RWARE):
        limits = (
            (base_env._cur_steps, base_env.max_steps),
            (base_env._cur_inactive_steps, base_env.max_inactivity_steps),
        )
        return any(limit and steps >= limit for steps, limit in limits)
    return False


def is_from(base_env: Any, package: str) -> bool:
    """Return whether the class of `base_env`, or one that it extends, is defined in `package`."""
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in type(base_env).__mro__)
