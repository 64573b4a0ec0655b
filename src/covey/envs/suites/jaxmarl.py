"""`jaxmarl:NAME`, and objects of JaxMARL's classes. An id and its object are read alike."""

import inspect
from collections.abc import Sequence
from typing import Any

from covey.core.errors import InputError
from covey.core.spec import TeamReward
from covey.envs.checks.conformance import check_shapes
from covey.envs.options import LONGEST, blamed_on, check_arguments, match
from covey.envs.protocol import Env
from covey.envs.suites import mpe, overcooked
from covey.envs.suites.hanabi import Hanabi, HanabiOptions
from covey.envs.suites.jaxmarl_any import MultiAgent, library_class
from covey.envs.suites.jaxmarl_base import jaxmarl

_TEAM_REWARDS: dict[str, TeamReward | None] = {
    "JaxNav": "sum",
    **dict.fromkeys(("InTheGrid", "InTheGrid_2p", "InTheMatrix", "SMAX"), None),
}
"""By class, as JaxMARL does not declare them. Its other tasks share one reward."""
_CLASSES = {
    "MPE_simple_facmac_v1": "SimpleFacmacMPE",
    "switch_riddle": "SwitchRiddle",
    "coin_game": "CoinGame",
    "jaxnav": "JaxNav",
    "storm": "InTheGrid",
    "storm_2p": "InTheGrid_2p",
    "storm_np": "InTheMatrix",
}
"""The classes whose arguments are the options of these ids."""


def names() -> list[str]:
    """The tasks whose options covey checks itself."""
    return [*mpe.TASKS, "overcooked", "overcooked_v2", "hanabi"]


def make(name: str, options: dict[str, Any]) -> Env:
    if "smax" in name.lower():
        raise InputError("env.id: SMAX has ids of its own. Write smax:MAP, as in smax:2s3z.")
    name = name if name in names() else match(name, jaxmarl.registered_envs, "env.id")
    if name not in names():
        return _other(name, options)
    with blamed_on(options):
        if name.startswith("overcooked"):
            return overcooked.make(name, options)
        if name == "hanabi":
            return Hanabi(jaxmarl.make("hanabi", **HanabiOptions.parse(options).model_dump()))
        return mpe.make(name, options)


def adapt(env: Any) -> Env:
    """Choose the adapter by the JaxMARL class that `env` is of, or derives from."""
    kind = library_class(env)
    unchanged = type(env).__module__.startswith("jaxmarl.")
    if kind == "HanabiEnv":
        return Hanabi(env)
    if kind.endswith("EnemySMAX") and env.action_type == "discrete":
        from covey.envs.suites.smax import Smax

        return Smax(env)
    if kind.startswith("Overcooked") and unchanged and overcooked.sees_a_grid(env):
        return overcooked.adapt(env)
    if kind == "SimpleFacmacMPE":
        return Facmac(env)
    if kind in mpe.TASK_OF_CLASS:
        if unchanged:
            return mpe.adapt(env)
        # A subclass of the base of all particle tasks is a new task.
        return MultiAgent(env) if kind == "SimpleMPE" else MultiAgent(env, mpe.team_reward(env))
    if kind == "CoinGame":
        return MultiAgent(env, "shared" if _shares_coins(env) else None)
    return MultiAgent(env, _TEAM_REWARDS.get(kind, "shared"))


class Facmac(MultiAgent):
    """The predators are a team. The environment moves the prey itself, and ignores its actions."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, "shared", env.adversaries)

    def in_format_2(self) -> MultiAgent:
        """Format 2 gave the prey a seat, on a side of its own."""
        return MultiAgent(self.env, None).in_format_2()

    def moves(self, actions: Sequence[Any]) -> dict[Any, Any]:
        return dict.fromkeys(self.env.good_agents, actions[0]) | super().moves(actions)


def _shares_coins(env: Any) -> bool:
    """The coin game keeps this argument only in the closure of its step."""
    step = env.step_env
    return inspect.isfunction(step) and inspect.getclosurevars(step).nonlocals.get(
        "shared_rewards", False
    )


def _other(name: str, options: dict[str, Any]) -> Env:
    maker = getattr(jaxmarl.environments, _CLASSES[name]) if name in _CLASSES else jaxmarl.make
    check_arguments(maker, options)
    with blamed_on(options, maker, faults=(Exception,)):
        try:
            env = adapt(jaxmarl.make(name, **options))
        except (ImportError, ValueError) as error:
            if "not installed" not in str(error):
                raise
            raise InputError(f"env.id: {error}") from error
        if options:
            if env.spec.horizon > LONGEST + 1:
                raise ValueError(f"An episode may have at most {LONGEST:,} steps.")
            check_shapes(env)  # Many arguments are first used in a step.
    return env
