"""Gymnasium's environments, of one agent or of several, as parallel environments."""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from covey.core.errors import InputError
from covey.envs.parts import name_of
from covey.envs.python.actions import ActionCodec
from covey.envs.python.known import LBF, RWARE, is_from, ran_out_of_time, step_limit
from covey.envs.python.layers import active_layers
from covey.envs.python.masks import member
from covey.envs.python.spaces import BreachError, leaves

OLD_GYM = (
    "env: this environment has the old Gym interface, where reset() takes no seed or gives no "
    "info, or step() gives four values. Gymnasium's wrappers cannot pass that on. Name its class, "
    "as in env.id=py:MODULE:CLASS, and give its time limit as env.max_steps."
)
_OLD_FAULTS = ("unexpected keyword argument 'seed'", "(expected 5, got 4)")
_MINIGRID_CODES = "symbols:11,6,4"  # Objects, colours, and a door's state or the agent's heading.


class SingleAgentAdapter:
    """One agent. It takes the old Gym interface too."""

    possible_agents: Sequence[Any] = ("the agent",)
    pays_one_reward = True

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.render, self.close = env, env.render, env.close
        self.agents, limit = self.possible_agents, env.spec and env.spec.max_episode_steps
        self.declared: dict[str, Any] = {"horizon": limit} if limit else {}
        self.known_parts = _minigrid_boards(env)
        self._keeps_own_time = False
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(x.name == "seed" or x.kind == x.VAR_KEYWORD for x in parameters)

    def read_own_time_limit(self) -> None:
        """Take it for a truncation when LBF or RWARE reaches a time limit."""
        core = self.env.unwrapped
        self._keeps_own_time = is_from(core, LBF) or is_from(core, RWARE)
        limit = step_limit(core)
        if limit and not active_layers(self.env):  # A wrapper might join episodes together.
            self.declared["horizon"] = min(limit, self.declared.get("horizon", limit))

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self.env.action_space

    def by_agent(self, value: Any) -> dict[Any, Any]:
        """An observation, a reward or a flag of the environment's."""
        return {self.possible_agents[0]: value}

    def infos(self, info: Any) -> dict[Any, Any]:
        return self.by_agent(info)

    def joined(self, actions: Mapping[Any, Any]) -> Any:
        return actions[self.possible_agents[0]]

    def reset(self, seed: int) -> tuple[dict, dict]:
        if not self._takes_seed:
            self.env.np_random = np.random.default_rng(seed)
            if callable(set_seed := member(self.env, "seed")):
                set_seed(seed)
        result = _called(self.env.reset, **{"seed": seed} if self._takes_seed else {})
        observation, info = result if self._has_info(result) else (result, {})
        return self.by_agent(observation), self.infos(info)

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict, ...]:
        result = _called(self.env.step, self.joined(actions))
        if len(result) == 4:
            observation, reward, done, info = result
            truncated = isinstance(info, dict) and info.get("TimeLimit.truncated", False)
            result = observation, reward, False if truncated else done, truncated, info
        observation, reward, terminated, truncated, info = result
        if self._keeps_own_time and np.all(terminated) and ran_out_of_time(self.env.unwrapped):
            terminated, truncated = False, True
        self.pays_one_reward = len(self.possible_agents) == 1 or not _is_several(reward)
        return *map(self.by_agent, (observation, reward, terminated, truncated)), self.infos(info)

    def _has_info(self, result: Any) -> bool:
        """A reset of the old kind gives only an observation, which may itself be a pair."""
        if not (type(result) is tuple and len(result) == 2):
            return False
        first, second = result
        if isinstance(self.env.observation_space, _ROWS) and not isinstance(first, _ITEMS):
            return False
        return isinstance(second, dict) or _is_list_of_infos(second)


_ROWS = spaces.Tuple | list | tuple
_ITEMS = list | tuple | np.ndarray


class MultiAgentAdapter(SingleAgentAdapter):
    """Several agents, as in LBF and RWARE: observations, actions and rewards have an item each."""

    pays_one_reward = False

    def __init__(self, env: Any) -> None:
        self._seeing, self._doing = _rows(env.observation_space), _rows(env.action_space)
        if not self._doing or self._seeing.keys() != self._doing.keys():
            raise InputError(
                "env.host.agents: the observation and action spaces must each have an item for "
                "each agent, as a Tuple, a Dict, or along an array's first axis."
            )
        self.possible_agents = list(self._doing)
        super().__init__(env)
        if callable(state := member(env, "get_state")):
            self.state = state

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self._seeing[agent]

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self._doing[agent]

    def by_agent(self, value: Any) -> dict[Any, Any]:
        if isinstance(value, Mapping):
            return self.by_agent(True) if value.get("__all__") else dict(value)
        if not _is_several(value):
            return dict.fromkeys(self.possible_agents, value)
        if len(value) != len(self.possible_agents):
            raise BreachError(f"{value!r:.100} does not have one item for each agent.")
        return dict(zip(self.possible_agents, value, strict=True))

    def infos(self, info: Any) -> dict[Any, Any]:
        if _is_list_of_infos(info) or (info and self.possible_agents[0] in info):
            return self.by_agent(info)
        return dict.fromkeys(self.possible_agents, info)

    def joined(self, actions: Mapping[Any, Any]) -> Any:
        """It expects an action even of an agent that is done."""
        moves = {k: actions[k] if k in actions else _idle(x) for k, x in self._doing.items()}
        if isinstance(space := self.env.action_space, spaces.Dict):
            return moves
        return tuple(moves.values()) if isinstance(space, _ROWS) else np.array([*moves.values()])


def solo_or_team(env: Any, agents: int | None) -> SingleAgentAdapter:
    """`agents` is their number, if it is known. If not, finding out may take a step."""
    doing = _rows(env.action_space)
    declared = len(doing) in (member(env, "n_agents"), member(env, "num_agents"))
    apart = isinstance(env.action_space, _ROWS | spaces.Dict)
    declared_apart = apart and (declared or isinstance(env.action_space, list | tuple))
    if agents is not None:
        return (
            MultiAgentAdapter(env)
            if agents > 1 or (declared_apart and len(doing) == 1)
            else SingleAgentAdapter(env)
        )
    if not (doing and (apart or declared) and doing.keys() == _rows(env.observation_space).keys()):
        return SingleAgentAdapter(env)
    team, solo, reward = MultiAgentAdapter(env), SingleAgentAdapter(env), cast(Any, None)
    with suppress(Exception):  # The action may be forbidden. Any real fault will come again.
        solo.reset(0)
        (reward,) = solo.step(solo.by_agent(team.joined({})))[1].values()
    if _is_several(reward) and len(reward) == len(doing) and (len(doing) > 1 or declared_apart):
        return team
    team.declared |= {} if reward is None else {"team_reward": "shared"}
    return team if declared_apart else solo


def _rows(space: Any) -> dict[Any, Any]:
    """The spaces of its items, which may be agents'."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, spaces.Box) and len(space.shape) > 1:
        bounds = zip(space.low, space.high, strict=True)
        space = [spaces.Box(low, high, dtype=space.dtype) for low, high in bounds]  # type: ignore[arg-type]
    elif isinstance(space, spaces.MultiDiscrete):
        space = [space[row] for row in range(space.shape[0])]
    return dict(enumerate(space)) if isinstance(space, _ROWS) else {}


def _is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or np.ndim(value) > 0


def _is_list_of_infos(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], dict)


def _idle(space: gymnasium.Space) -> Any:
    sizes, low, _, _ = (mover := ActionCodec(space)).moves
    return mover.action(np.zeros(len(sizes), int) if sizes else np.zeros(len(low)))


def _called(method: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except (TypeError, ValueError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        in_a_wrapper = frame.f_globals["__name__"].startswith("gymnasium.")
        if in_a_wrapper and any(fault in str(error) for fault in _OLD_FAULTS):
            raise InputError(OLD_GYM) from error
        raise


def _minigrid_boards(env: Any) -> dict[str, str]:
    """MiniGrid declares its tiles' codes as it would pixels. A board has a few cells each way."""
    if not any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__):
        return {}

    def is_board(space: Any) -> bool:
        if not (isinstance(space, spaces.Box) and space.shape[2:] == (3,)):
            return False
        side, other, _ = space.shape
        whole = (side, other) == (env.unwrapped.width, env.unwrapped.height)
        return space.high.item(0) == 255 and (whole or (side == other < 32 and side % 2 == 1))

    found = leaves(env.observation_space)
    return {name_of(path): _MINIGRID_CODES for path, space in found if is_board(space)}
