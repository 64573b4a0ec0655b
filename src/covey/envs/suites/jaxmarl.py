"""`jaxmarl:NAME`, and objects of JaxMARL's classes. Both ways give the same adapter."""

import inspect
from collections.abc import Sequence
from typing import Any

from covey.core.errors import InputError
from covey.core.spec import TeamReward
from covey.envs.checks.conformance import check_shapes
from covey.envs.options import MAX_EPISODE_STEPS, blame_options, check_arguments, match
from covey.envs.protocol import Env
from covey.envs.suites import mpe, overcooked
from covey.envs.suites.hanabi import Hanabi, HanabiOptions
from covey.envs.suites.jaxmarl_any import JaxMarlAdapter, library_class
from covey.envs.suites.jaxmarl_base import jaxmarl

_TEAM_REWARDS: dict[str, TeamReward | None] = {
    "JaxNav": "sum",
    "InTheGrid": None,
    "InTheGrid_2p": None,
    "InTheMatrix": None,
    "SMAX": None,
}
"""The team reward of each class, which JaxMARL does not declare. None means opposed agents.

In the classes that are not listed, the agents share one reward.
"""
_CLASSES = {
    "MPE_simple_facmac_v1": "SimpleFacmacMPE",
    "switch_riddle": "SwitchRiddle",
    "coin_game": "CoinGame",
    "jaxnav": "JaxNav",
    "storm": "InTheGrid",
    "storm_2p": "InTheGrid_2p",
    "storm_np": "InTheMatrix",
}
"""The class behind each of these ids. The options are checked against its arguments."""


def names() -> list[str]:
    """List the tasks that have a dedicated adapter, whose options covey declares."""
    return [*mpe.TASKS, "overcooked", "overcooked_v2", "hanabi"]


def make(name: str, options: dict[str, Any]) -> Env:
    if "smax" in name.lower():
        raise InputError("env.id: SMAX has ids of its own. Write smax:MAP, as in smax:2s3z.")
    if name not in names():  # An exact name needs no look-up in JaxMARL's registry.
        name = match(name, jaxmarl.registered_envs, "env.id")
    if name not in names():
        return _make_other(name, options)
    with blame_options(options):
        if name.startswith("overcooked"):
            return overcooked.make(name, options)
        if name == "hanabi":
            return Hanabi(jaxmarl.make("hanabi", **HanabiOptions.parse(options).model_dump()))
        return mpe.make(name, options)


def adapt(env: Any) -> Env:
    """Choose the adapter by the JaxMARL class that `env` is an instance of."""
    class_name = library_class(env)
    is_library_class = type(env).__module__.startswith("jaxmarl.")
    if class_name == "HanabiEnv":
        return Hanabi(env)
    if class_name.endswith("EnemySMAX") and env.action_type == "discrete":
        from covey.envs.suites.smax import Smax

        return Smax(env)
    if class_name.startswith("Overcooked") and is_library_class and overcooked.sees_a_grid(env):
        return overcooked.adapt(env)
    if class_name == "SimpleFacmacMPE":
        return Facmac(env)
    if class_name in mpe.TASK_OF_CLASS:
        if is_library_class:
            return mpe.adapt(env)
        if class_name == "SimpleMPE":  # All particle tasks derive from it, so the task is new.
            return JaxMarlAdapter(env)
        return JaxMarlAdapter(env, mpe.team_reward(env))
    if class_name == "CoinGame":
        return JaxMarlAdapter(env, "shared" if _coin_game_shares_rewards(env) else None)
    return JaxMarlAdapter(env, _TEAM_REWARDS.get(class_name, "shared"))


class Facmac(JaxMarlAdapter):
    """FACMAC's predator-prey task. The predators are a team, and the environment moves the prey."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, "shared", env.adversaries)

    def in_format_2(self) -> JaxMarlAdapter:
        """Return the adapter of format 2, in which the prey had a seat and was an opponent."""
        return JaxMarlAdapter(self.env, None).in_format_2()

    def actions_by_agent(self, actions: Sequence[Any]) -> dict[Any, Any]:
        """Add a placeholder action for the prey, which JaxMARL ignores."""
        return dict.fromkeys(self.env.good_agents, actions[0]) | super().actions_by_agent(actions)


def _coin_game_shares_rewards(env: Any) -> bool:
    """Read the argument `shared_rewards`, which the game keeps only in the closure of its step."""
    if not inspect.isfunction(env.step_env):
        return False
    return inspect.getclosurevars(env.step_env).nonlocals.get("shared_rewards", False)


def _make_other(name: str, options: dict[str, Any]) -> Env:
    """Make a task that has no dedicated adapter, and pass the options on to JaxMARL."""
    factory = getattr(jaxmarl.environments, _CLASSES[name]) if name in _CLASSES else jaxmarl.make
    check_arguments(factory, options)
    with blame_options(options, factory, error_types=(Exception,)):
        try:
            env = adapt(jaxmarl.make(name, **options))
        except (ImportError, ValueError) as error:
            if "not installed" not in str(error):
                raise
            raise InputError(f"env.id: {error}") from error
        if options:
            if env.spec.horizon > MAX_EPISODE_STEPS + 1:
                raise ValueError(f"An episode may have at most {MAX_EPISODE_STEPS:,} steps.")
            check_shapes(env)  # Many arguments are first used in a step.
    return env
