"""Making one Python environment, wrapping it, and giving it PettingZoo's parallel interface."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from jaxtyping import UInt8
from pettingzoo.env_registry.exceptions import FailedToImport

from covey.core.errors import InputError, suggest
from covey.core.plugins import load_factory
from covey.envs.options import blame_options
from covey.envs.python.gym import adapt_gym
from covey.envs.python.pickling import make_with_registrations
from covey.envs.python.protocol import DEFAULT_OPTIONS, AdapterOptions
from covey.envs.python.turns import TurnBasedAdapter
from covey.envs.python.wrappers import switch_off_normalisers

_PACKAGE_OF_NAMESPACE = {"mpe": "mpe2"}
"""The packages that register a PettingZoo namespace under a name other than their own."""

_PISTONBALL = "butterfly/pistonball-v6"
_GAMES_THAT_NEED_RENDER_MODE = ("butterfly/cooperative_pong-v6", _PISTONBALL)
"""Without a render mode, these games show a still picture with no ball in it (PettingZoo 1.28)."""


def build(
    factory: Callable[..., Any],
    arguments: Mapping[str, Any],
    options: AdapterOptions = DEFAULT_OPTIONS,
) -> Any:
    """Return `factory(**arguments)` inside its `env.wrappers`, with the parallel interface."""
    env = as_parallel(make_wrapped(factory, arguments, options), options)
    if isinstance(env, pettingzoo.utils.conversions.aec_to_parallel_wrapper):
        # This wrapper would compute each agent's observation twice a step, and throw one away.
        env.aec_env.last = partial(env.aec_env.last, observe=False)
    return env


def make_wrapped(
    factory: Callable[..., Any], arguments: Mapping[str, Any], options: AdapterOptions
) -> Any:
    """Return `factory(**arguments)` inside its `env.wrappers`, with its library's interface."""

    def make() -> Any:
        with blame_options(arguments, factory):
            env = factory(**arguments)
        if options.format_2_rules and hasattr(type(env), "use_format_2_rules"):
            env.use_format_2_rules()
        for name in options.wrappers:
            env = _wrap(env, name)
        return env

    return make_with_registrations(options.registrations, make)


def _wrap(env: Any, name: str) -> Any:
    try:
        wrapped = load_factory(name, "env.wrappers")(env)
    except (AssertionError, TypeError) as error:
        raise InputError(
            f"env.wrappers: {name} cannot wrap this environment ({error}). If it needs arguments, "
            "name a function of your own that takes the environment and passes them."
        ) from error
    if not hasattr(wrapped, "step"):
        raise InputError(f"env.wrappers: {name} should return an environment, not {wrapped!r:.60}.")
    return wrapped


def as_parallel(env: Any, options: AdapterOptions) -> Any:
    """Return `env` behind the parallel interface, with any running normaliser switched off."""
    if isinstance(env, gymnasium.Env):
        adapter = adapt_gym(env, options.agents)
        if not options.format_2_rules:
            switch_off_normalisers(adapter)
            adapter.truncate_at_known_time_limit()
        return adapter

    if isinstance(env, pettingzoo.AECEnv):
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            env = pettingzoo.utils.aec_to_parallel(env)
        else:
            env = TurnBasedAdapter(env, reconciles_rewards=not options.format_2_rules)
    if any(base.__module__.startswith("gym.") for base in type(env).__mro__):
        raise InputError(
            "env: this environment is written for the old Gym package. Install shimmy, and name a "
            "function that returns shimmy.GymV21CompatibilityV0(env=...), or GymV26CompatibilityV0 "
            "if its step() gives five values, as env.id=py:MODULE:FACTORY."
        )
    if not getattr(env, "possible_agents", None):
        raise InputError(
            "env: expected one gymnasium.Env, or a PettingZoo environment that lists its "
            f"possible_agents, not this {type(env).__name__}. If it creates agents during an "
            "episode, list as many as there can be."
        )
    return env


# The factories behind `gym:` and `pettingzoo:`.


def make_gym(name: str, /, **arguments: Any) -> Any:
    """Make the Gymnasium environment `ID` or `MODULE:ID`, ignoring the case of the id."""
    module, _, env_id = name.rpartition(":")
    if not module and env_id.lower().startswith("ale/"):
        module = "ale_py"
    # Gymnasium's checker refuses environments with several agents, and covey has its own checks.
    arguments = {"disable_env_checker": True} | arguments
    try:
        if module:
            importlib.import_module(module)
        spellings = {registered.lower(): registered for registered in gymnasium.registry}
        return gymnasium.make(spellings.get(env_id.lower(), env_id), **arguments)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        message = f"env.id: Gymnasium cannot make '{name}'. {error}"
        if isinstance(error, gymnasium.error.UnregisteredEnv) and not module:
            message += f" If a package registers it, write gym:PACKAGE:{env_id}."
        raise InputError(message) from error


def make_pettingzoo(name: str, /, **arguments: Any) -> Any:
    """Make a PettingZoo environment from an id in PettingZoo's registry, or a module's name."""
    # PettingZoo's own modules are deprecated, so such a name is read as the id of the same game.
    builtin_module = re.fullmatch(r"pettingzoo\.(\w+)\.(\w+)_(v\d+)", name)
    if builtin_module:
        family, game, version = builtin_module.groups()
        name = f"{family}/{game}-{version}"
    if re.fullmatch(r"(\w+/)?\w+-v\d+|\w+/\w+", name, re.IGNORECASE):
        return make_registered(name, **arguments)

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
    return factory(**arguments)


def make_registered(name: str, /, **arguments: Any) -> Any:
    """Make an environment from PettingZoo's registry, ignoring the case of the id.

    A namespace that PettingZoo does not know is imported as a package, which may register it.
    """
    name = re.sub(r"_(v\d+)$", r"-\1", name)
    if "/" in name:
        namespace = name.partition("/")[0]
        if not any(env_id.startswith(f"{namespace.lower()}/") for env_id in _registered_games()):
            with suppress(ImportError):
                importlib.import_module(_PACKAGE_OF_NAMESPACE.get(namespace.lower(), namespace))

    games = _registered_games()
    if name.lower() not in games:
        raise InputError(f"env.id: PettingZoo has no '{name}'. {suggest(name, games)}")
    interface, env_id = games[name.lower()]
    try:
        env = pettingzoo.make(interface, env_id, **(_default_arguments(env_id) | arguments))
    except FailedToImport as error:
        raise InputError(f"env.id: {error} ({error.__cause__})") from error
    if env_id == _PISTONBALL and env.unwrapped.render_mode == "rgb_array":
        _speed_up_pistonball(env.unwrapped)
    return env


def _registered_games() -> dict[str, tuple[Any, str]]:
    """Return each game's interface and id, by its id in lower case. "parallel" is preferred."""
    turn_based = {env_id.lower(): ("aec", env_id) for env_id in pettingzoo.aec_registry}
    parallel = {env_id.lower(): ("parallel", env_id) for env_id in pettingzoo.parallel_registry}
    return turn_based | parallel


def _default_arguments(env_id: str) -> dict[str, Any]:
    if env_id.startswith("atari/"):
        ale_py = importlib.util.find_spec("ale_py")  # This package comes with the ROMs.
        if ale_py:
            return {"auto_rom_install_path": Path(ale_py.origin or "").parent}
    if env_id in _GAMES_THAT_NEED_RENDER_MODE:
        return {"render_mode": "rgb_array"}
    return {}


def _speed_up_pistonball(game: Any) -> None:
    """Make Pistonball draw straight into an array. Copying its screen takes half of each step."""
    import pygame

    pixels = np.zeros((game.screen_height, game.screen_width, 3), np.uint8)
    game.screen = pygame.image.frombuffer(pixels.data, game.screen.get_size(), "RGB")
    game.observe = partial(_piston_view, game, pixels)
    game.state = pixels.copy


def _piston_view(
    game: Any, pixels: UInt8[np.ndarray, "row column 3"], agent: str
) -> UInt8[np.ndarray, "height width 3"]:
    height, width, _ = game.observation_space(agent).shape
    top = game.wall_width
    # A view starts one piston to the left of the agent's, and the wall is as wide as a piston.
    left = game.piston_width * game.agent_name_mapping[agent]
    return pixels[top : top + height, left : left + width].copy()
