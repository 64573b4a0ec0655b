"""`jaxmarl:NAME`: the particle tasks, Overcooked and Hanabi."""

from typing import Any

from covey.core.errors import InputError
from covey.envs.options import blamed_on, match_task
from covey.envs.protocol import Env
from covey.envs.suites import mpe
from covey.envs.suites.hanabi import Hanabi, HanabiOptions
from covey.envs.suites.jaxmarl_base import jaxmarl
from covey.envs.suites.overcooked import Overcooked, OvercookedOptions


def names() -> list[str]:
    return [*mpe.TASKS, "overcooked", "hanabi"]


def make(name: str, options: dict[str, Any]) -> Env:
    if "smax" in name.lower():
        raise InputError("env.id: SMAX has ids of its own. Write smax:MAP, as in smax:2s3z.")
    name = name if name in names() else match_task(name, names(), jaxmarl.registered_envs)
    with blamed_on(options):
        if name == "overcooked":
            return Overcooked(OvercookedOptions.parse(options))
        if name == "hanabi":
            return Hanabi(HanabiOptions.parse(options))
        return mpe.make(name, options)
