"""Making one copy of an environment, and giving it PettingZoo's parallel interface."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import pettingzoo

from covey.core.errors import InputError
from covey.envs.options import blamed_on

_TURN_BASED = (
    "is turn-based only (PettingZoo's AEC interface). covey trains on environments in which "
    "agents move together: a ParallelEnv, or an AECEnv whose metadata has is_parallelizable."
)

# Unless it is rendered, this environment's observations are all black (PettingZoo 1.28).
_DEFAULTS = {"pettingzoo.butterfly.cooperative_pong_v6": {"render_mode": "rgb_array"}}


class Solo:
    """A Gymnasium environment, as a parallel environment with one agent."""

    possible_agents = agents = ("the agent",)

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.render, self.close = env, env.render, env.close
        limit = env.spec and env.spec.max_episode_steps
        self.declared = {"horizon": limit} if limit else {}

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.env.action_space

    def reset(self, seed: int) -> list[dict[str, Any]]:
        return [{self.agents[0]: part} for part in self.env.reset(seed=seed)]

    def step(self, actions: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{self.agents[0]: part} for part in self.env.step(actions[self.agents[0]])]


def make_gym(name: str, /, **options: Any) -> Any:
    known = {known.lower(): known for known in gymnasium.registry}
    try:
        return gymnasium.make(known.get(name.lower(), name), **options)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"env.id: Gymnasium cannot make '{name}'. {error}") from error


def make_pettingzoo(name: str, /, **options: Any) -> Any:
    if not all(word.isidentifier() for word in name.split(".")):
        raise InputError(
            f"env.id: '{name}' is not a module's name. For tasks/maze.py, write "
            "pettingzoo:tasks.maze."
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
    return factory(**_DEFAULTS.get(name, {}) | options)


def build(factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """`factory(**options)`, as a parallel environment."""
    with blamed_on(options):
        env = factory(**options)
    if isinstance(env, gymnasium.Env):
        return Solo(env)
    if isinstance(env, pettingzoo.AECEnv):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise InputError(f"env: {type(env.unwrapped).__module__} {_TURN_BASED}")
        env = pettingzoo.utils.aec_to_parallel(env)
    if not getattr(env, "possible_agents", None):
        raise InputError(
            "env: expected one gymnasium.Env, or a PettingZoo environment that lists its "
            f"possible_agents, not this {type(env).__name__}."
        )
    return env
