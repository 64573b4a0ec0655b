"""`jaxmarl:NAME`. The particle tasks, Overcooked and Hanabi have adapters of their own."""

import re
from typing import Any

from covey.core.errors import InputError
from covey.core.spec import TeamReward
from covey.envs.options import blamed_on, match
from covey.envs.protocol import Env
from covey.envs.suites import mpe, overcooked
from covey.envs.suites.hanabi import Hanabi, HanabiOptions
from covey.envs.suites.jaxmarl_any import MultiAgent
from covey.envs.suites.jaxmarl_base import jaxmarl

adapt = MultiAgent

_TEAM_REWARDS: dict[str, TeamReward | None] = {
    "jaxnav": "sum",
    "coin_game|storm.*|MPE.*": None,
    ".*": "shared",
}
"""By patterns of their tasks' names, as JaxMARL does not declare them."""


def names() -> list[str]:
    """The tasks whose options covey checks itself."""
    return [*mpe.TASKS, "overcooked", "overcooked_v2", "hanabi"]


def make(name: str, options: dict[str, Any]) -> Env:
    if "smax" in name.lower():
        raise InputError("env.id: SMAX has ids of its own. Write smax:MAP, as in smax:2s3z.")
    name = name if name in names() else match(name, jaxmarl.registered_envs, "env.id")
    with blamed_on(options):
        if name.startswith("overcooked"):
            return overcooked.make(name, options)
        if name == "hanabi":
            return Hanabi(HanabiOptions.parse(options))
        return mpe.make(name, options) if name in mpe.TASKS else _other(name, options)


def _other(name: str, options: dict[str, Any]) -> Env:
    try:
        env = jaxmarl.make(name, **options)
    except (ImportError, ValueError) as error:
        if "not installed" not in str(error):
            raise
        raise InputError(f"env.id: {error}") from error
    return MultiAgent(env, next(x for key, x in _TEAM_REWARDS.items() if re.fullmatch(key, name)))
