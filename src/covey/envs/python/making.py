"""Making one copy of an environment, and giving it PettingZoo's parallel interface."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from covey.core.errors import InputError, suggest
from covey.core.plugins import load_factory
from covey.envs.options import blamed_on
from covey.envs.python.adapter_options import PLAINLY, AdapterOptions
from covey.envs.python.butterfly import DRAWN_ONLY_IF_RENDERED, quickened
from covey.envs.python.gym import solo_or_team
from covey.envs.python.normalisers import switch_off_normalisers
from covey.envs.python.registrations import make_with
from covey.envs.python.turns import Turns

_PACKAGES = {"mpe": "mpe2"}
"""Those that register a namespace of another name than their own."""
_OLD_PACKAGE = (
    "env: this environment is written for the old Gym package. Install shimmy, and name a function "
    "that returns shimmy.GymV21CompatibilityV0(env=...), or GymV26CompatibilityV0 if its step() "
    "gives five values, as env.id=py:MODULE:FACTORY."
)


def make_gym(name: str, /, **options: Any) -> Any:
    """Gymnasium's own checker is off: covey has its own, and that one refuses several agents."""
    module, _, task = name.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        known = {known.lower(): known for known in gymnasium.registry}
        return gymnasium.make(
            known.get(task.lower(), task), **{"disable_env_checker": True} | options
        )
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        unknown = isinstance(error, gymnasium.error.UnregisteredEnv) and not module
        hint = f" If a package registers it, write gym:PACKAGE:{task}." * unknown
        raise InputError(f"env.id: Gymnasium cannot make '{name}'. {error}{hint}") from error


def make_pettingzoo(name: str, /, **options: Any) -> Any:
    """`name` is an id of PettingZoo's registry, or a module."""
    if own := re.fullmatch(r"pettingzoo\.(\w+)\.(\w+)_(v\d+)", name):
        name = "{}/{}-{}".format(*own.groups())  # PettingZoo is giving up these modules.
    if re.fullmatch(r"(\w+/)?\w+-v\d+|\w+/\w+", name, re.I):
        return make_registered(name, **options)
    if not all(word.isidentifier() for word in name.split(".")):
        raise InputError(
            f"env.id: '{name}' is neither an id such as butterfly/pistonball-v6 nor a module's "
            "name. For tasks/maze.py, write pettingzoo:tasks.maze."
        )
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"env.id: cannot import '{name}' ({error}). Give its full name, as in "
            "pettingzoo:mpe2.simple_spread_v4, and install it or run from the folder that holds it."
        ) from error
    factory: Any = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(factory):
        raise InputError(
            f"env.id: '{name}' has no parallel_env(). Add one, or name the class or function "
            f"that makes the environment: py:{name}:FACTORY."
        )
    return factory(**options)


def make_registered(name: str, /, **options: Any) -> Any:
    """A namespace that PettingZoo does not know is taken for the package that registers it."""
    namespace, slash, _ = (name := re.sub(r"_(v\d+)$", r"-\1", name)).partition("/")
    registries = {"aec": pettingzoo.aec_registry, "parallel": pettingzoo.parallel_registry}

    def known() -> dict[str, tuple[Any, str]]:
        return {x.lower(): (kind, x) for kind, registry in registries.items() for x in registry}

    if slash and not any(x.startswith(f"{namespace.lower()}/") for x in known()):
        with suppress(ImportError):
            importlib.import_module(_PACKAGES.get(namespace.lower(), namespace))
    if (found := known().get(name.lower())) is None:
        raise InputError(f"env.id: PettingZoo has no '{name}'. {suggest(name, known())}")
    try:
        return quickened(found[1], pettingzoo.make(*found, **_defaults(found[1]) | options))
    except FailedToImport as error:
        raise InputError(f"env.id: {error} ({error.__cause__})") from error


def _defaults(name: str) -> dict[str, Any]:
    if name.startswith("atari/") and (roms := importlib.util.find_spec("ale_py")):
        return {"auto_rom_install_path": Path(roms.origin or "").parent}
    return {"render_mode": "rgb_array"} if name in DRAWN_ONLY_IF_RENDERED else {}


def build(
    factory: Callable[..., Any], options: Mapping[str, Any], reading: AdapterOptions = PLAINLY
) -> Any:
    """One copy, as a parallel environment."""
    env = as_parallel(wrapped(factory, options, reading), reading)
    if isinstance(env, pettingzoo.utils.conversions.aec_to_parallel_wrapper):
        # It would draw each agent's observation twice a step, and throw one away.
        env.aec_env.last = partial(env.aec_env.last, observe=False)
    return env


def wrapped(
    factory: Callable[..., Any], options: Mapping[str, Any], reading: AdapterOptions
) -> Any:
    """Return one copy in its `env.wrappers`, with the interface of its own library."""

    def make() -> Any:
        with blamed_on(options, factory):
            env = factory(**options)
        if reading.format < 3 and hasattr(type(env), "play_as_in_format_2"):
            env.play_as_in_format_2()
        return reduce(_wrap, reading.wrappers, env)

    return make_with(reading.registrations, make)


def as_parallel(env: Any, reading: AdapterOptions) -> Any:
    """Return `env` behind the parallel interface, with any running normaliser switched off."""
    if isinstance(env, gymnasium.Env):
        env = solo_or_team(env, reading.agents)
        if reading.format >= 3:
            switch_off_normalisers(env)
            env.read_own_time_limit()
        return env
    if isinstance(env, pettingzoo.AECEnv):
        together = getattr(env, "metadata", {}).get("is_parallelizable")
        env = pettingzoo.utils.aec_to_parallel(env) if together else Turns(env, reading.format >= 3)
    if any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
        raise InputError(_OLD_PACKAGE)
    if not getattr(env, "possible_agents", None):
        raise InputError(
            "env: expected one gymnasium.Env, or a PettingZoo environment that lists its "
            f"possible_agents, not this {type(env).__name__}. If it makes up agents as it goes, "
            "list as many as there can be."
        )
    return env


def _wrap(env: Any, name: str) -> Any:
    try:
        outer = load_factory(name, "env.wrappers")(env)
    except (AssertionError, TypeError) as error:
        raise InputError(
            f"env.wrappers: {name} cannot wrap this environment ({error}). If it needs arguments, "
            "name a function of your own that takes the environment and gives them."
        ) from error
    if not hasattr(outer, "step"):
        raise InputError(f"env.wrappers: {name} should return an environment, not {outer!r:.60}.")
    return outer
