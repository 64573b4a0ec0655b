"""What the sources of well-known environments say, and their interfaces do not."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from covey.core.groups import Places
from covey.envs.python.layers import layers


class KnownGame(NamedTuple):
    """Who plays with whom.

    Attributes:
        sides: A pattern for the names of each side's agents, where the names alone would mislead.
    """

    opposed: bool
    sides: tuple[tuple[str, str], ...] = ()

    def groups(self, agents: Sequence[Any]) -> dict[str, Places] | None:
        """Return each side's seats, or None if the patterns do not cover these agents."""
        groups = {
            side: tuple(seat for seat, agent in enumerate(agents) if re.match(pattern, str(agent)))
            for side, pattern in self.sides
        }
        if groups and all(groups.values()) and sum(map(len, groups.values())) == len(agents):
            return groups
        return None


TEAM = KnownGame(opposed=False)
CONTEST = KnownGame(opposed=True)
PAIRS = KnownGame(True, (("first_third", "first|third"), ("second_fourth", "second|fourth")))

LBF = "lbforaging.foraging.environment"
RWARE = "rware.warehouse"
_ATARI = "pettingzoo.atari.base_atari_env"
_GAMES = {
    LBF: TEAM,
    RWARE: TEAM,
    "magent2.environments.adversarial_pursuit": CONTEST,
    "magent2.environments.battle": CONTEST,
    "magent2.environments.battlefield": CONTEST,
    "magent2.environments.combined_arms": KnownGame(True, (("red", "red"), ("blue", "blue"))),
    "magent2.environments.gather": CONTEST,
    "magent2.environments.tiger_deer": CONTEST,
    "mpe2.collect_treasure": TEAM,
    "mpe2.simple_adversary": CONTEST,
    "mpe2.simple_crypto": KnownGame(True, (("eve", "eve"), ("alice_bob", "alice|bob"))),
    "mpe2.simple_formation": TEAM,
    "mpe2.simple_line": TEAM,
    "mpe2.simple_push": CONTEST,
    "mpe2.simple_reference": TEAM,
    "mpe2.simple_speaker_listener": TEAM,
    "mpe2.simple_spread": TEAM,
    "mpe2.simple_tag": CONTEST,
    "mpe2.simple_world_comm": KnownGame(
        True, (("adversary", "(lead)?adversary"), ("agent", "agent"))
    ),
    "pettingzoo.butterfly.cooperative_pong": TEAM,
    "pettingzoo.butterfly.knights_archers_zombies": TEAM,
    "pettingzoo.butterfly.pistonball": TEAM,
    "pettingzoo.classic.chess": CONTEST,
    "pettingzoo.classic.connect_four": CONTEST,
    "pettingzoo.classic.go": CONTEST,
    "pettingzoo.classic.hanabi": TEAM,
    "pettingzoo.classic.rlcard_envs": CONTEST,
    "pettingzoo.classic.rps": CONTEST,
    "pettingzoo.classic.tictactoe": CONTEST,
    "pettingzoo.sisl.multiwalker": TEAM,
    "pettingzoo.sisl.pursuit": TEAM,
}
"""Each game, by the package that defines its class, which no spelling of its id changes."""


def known_game(env: Any) -> KnownGame | None:
    """Return the entry for the environment inside any wrappers, or None if it has none."""
    *_, core = layers(env)
    seats = getattr(core, "possible_agents", None)
    if seats is not None and len(seats) != len(env.possible_agents):
        return None  # A wrapper plays some seats itself, so those that are left may be one side.
    if is_from(core, "covey.envs.python.atari"):
        return atari_game(core.game)
    if is_from(core, _ATARI):
        return atari_game(core)
    return next((game for module, game in _GAMES.items() if is_from(core, module)), None)


def atari_game(core: Any) -> KnownGame:
    """Return the entry for one of PettingZoo's Atari games, which all have one class."""
    name = core.metadata["name"]
    if name.startswith("entombed_cooperative"):
        return TEAM
    # Foozpong, Quadrapong, Volleyball and Basketball are modes of the Pong cartridge.
    if "pong" in name and core.num_players == 4:
        return PAIRS
    return CONTEST


def step_limit(core: Any) -> int | None:
    """Return the time limit of LBF or RWARE, which keep it themselves."""
    if is_from(core, LBF):
        return core._max_episode_steps
    if is_from(core, RWARE):
        return core.max_steps
    return None


def ran_out_of_time(core: Any) -> bool:
    """Return whether LBF or RWARE has reached a time limit. Both report that as a termination."""
    if is_from(core, LBF):
        return core.current_step >= core._max_episode_steps and bool(core.field.any())
    if is_from(core, RWARE):
        limits = (
            (core._cur_steps, core.max_steps),
            (core._cur_inactive_steps, core.max_inactivity_steps),
        )
        return any(limit and steps >= limit for steps, limit in limits)
    return False


def is_from(core: Any, package: str) -> bool:
    """Return whether the class of `core`, or one that it extends, is defined in `package`."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(core).__mro__)
