"""Gymnasium's environments, of one agent or of several, as parallel environments."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from covey.core.errors import InputError
from covey.envs.host.actions import Mover
from covey.envs.host.masks import member
from covey.envs.host.spaces import BreachError, leaves
from covey.envs.parts import name_of

OLD_GYM = (
    "env: this environment has the old Gym interface, where reset() takes no seed or gives no "
    "info, or step() gives four values. Gymnasium's wrappers cannot pass that on. Name its class, "
    "as in env.id=py:MODULE:CLASS, and give its time limit as env.max_steps."
)
_OLD_FAULTS = ("unexpected keyword argument 'seed'", "(expected 5, got 4)")
_MINIGRID_CODES = "symbols:11,6,4"  # Objects, colours, and a door's state or the agent's heading.


class Solo:
    """One agent. It takes the old Gym interface too."""

    possible_agents: Sequence[Any] = ("the agent",)

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.render, self.close = env, env.render, env.close
        self.agents, limit = self.possible_agents, env.spec and env.spec.max_episode_steps
        self.declared: dict[str, Any] = {"horizon": limit} if limit else {}
        self.known_parts = _minigrid_boards(env)
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(x.name == "seed" or x.kind == x.VAR_KEYWORD for x in parameters)

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self.env.action_space

    def by_agent(self, value: Any) -> dict[Any, Any]:
        """An observation or a reward of the environment's."""
        return {self.possible_agents[0]: value}

    def joined(self, actions: Mapping[Any, Any]) -> Any:
        return actions[self.possible_agents[0]]

    def reset(self, seed: int) -> tuple[dict, dict]:
        self.agents = self.possible_agents
        if not self._takes_seed:
            self.env.np_random = np.random.default_rng(seed)
            if callable(set_seed := member(self.env, "seed")):
                set_seed(seed)
        result = _called(self.env.reset, **{"seed": seed} if self._takes_seed else {})
        bare = not (type(result) is tuple and len(result) == 2 and isinstance(result[1], dict))
        observation, info = (result, {}) if bare else result
        return self.by_agent(observation), dict.fromkeys(self.agents, info)

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict, ...]:
        result = _called(self.env.step, self.joined(actions))
        if len(result) == 4:
            observation, reward, done, info = result
            truncated = isinstance(info, dict) and info.get("TimeLimit.truncated", False)
            result = observation, reward, False if truncated else done, truncated, info
        return *map(self.by_agent, result[:4]), dict.fromkeys(self.agents, result[4])


class Team(Solo):
    """Several agents, as in LBF and RWARE: observations, actions and rewards have an item for each.

    Agents are named by their places.
    """

    def __init__(self, env: Any) -> None:
        self.possible_agents = range(len(env.action_space))
        super().__init__(env)
        if callable(state := member(env, "get_state")):
            self.state = state

    def observation_space(self, agent: int) -> gymnasium.Space:
        return self.env.observation_space[agent]  # type: ignore[index]

    def action_space(self, agent: int) -> gymnasium.Space:
        return self.env.action_space[agent]  # type: ignore[index]

    def by_agent(self, value: Any) -> dict[int, Any]:
        if _is_scalar(value):
            return dict.fromkeys(self.possible_agents, value)
        if len(value) != len(self.possible_agents):
            raise BreachError(f"{value!r:.100} does not have one item for each agent.")
        return dict(enumerate(value))

    def joined(self, actions: Mapping[int, Any]) -> tuple:
        """It expects an action even of an agent that is done."""
        return tuple(
            actions[agent] if agent in actions else _idle(self.action_space(agent))
            for agent in self.possible_agents
        )


def solo_or_team(env: Any, agents: int | None) -> Solo:
    """`agents` is their number, if it is known. If not, finding out may take a step."""
    seeing, doing = env.observation_space, env.action_space
    in_rows = all(isinstance(space, spaces.Tuple | list | tuple) for space in (seeing, doing))
    if not (in_rows and len(seeing) == len(doing)):
        return Solo(env)
    declared = len(doing) in (member(env, "n_agents"), member(env, "num_agents"))
    if agents is not None:
        return Team(env) if agents > 1 or (declared and len(doing) == 1) else Solo(env)
    (solo := Solo(env)).reset(0)
    (reward,) = solo.step(solo.by_agent(tuple(map(_idle, doing))))[1].values()
    if _is_scalar(reward) and not declared:
        return solo  # One agent, with several things to do at once.
    team = Team(env)
    team.declared |= {"team_reward": "shared"} if _is_scalar(reward) else {}
    return team


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | tuple) and not np.ndim(value)


def _idle(space: gymnasium.Space) -> Any:
    moves = (mover := Mover(space)).moves
    return mover.action(
        np.zeros(len(moves.sizes), int) if moves.sizes else np.zeros(len(moves.low))
    )


def _called(method: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except (TypeError, ValueError) as error:
        if any(fault in str(error) for fault in _OLD_FAULTS):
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
