"""Giving Gymnasium environments, of one agent or of several, PettingZoo's parallel interface."""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from covey.core.errors import InputError
from covey.envs.parts import part_name
from covey.envs.python.actions import ActionCodec
from covey.envs.python.known_games import LBF, RWARE, is_from, ran_out_of_time, step_limit
from covey.envs.python.spaces import InterfaceError, leaf_spaces
from covey.envs.python.wrappers import active_layers, find_attribute

_OLD_GYM_MESSAGE = (
    "env: this environment has the old Gym interface, where reset() takes no seed or gives no "
    "info, or step() gives four values. Gymnasium's wrappers cannot pass that on. Name its class, "
    "as in env.id=py:MODULE:CLASS, and give its time limit as env.max_steps."
)
_OLD_GYM_ERRORS = ("unexpected keyword argument 'seed'", "(expected 5, got 4)")

_MINIGRID_KIND = "symbols:11,6,4"
"""A MiniGrid tile holds an object, a colour, and a door's state or the agent's heading."""

_TUPLE_SPACES = spaces.Tuple | list | tuple
"""Some environments give a plain list or tuple of spaces where a `Tuple` space belongs."""


class SingleAgentAdapter:
    """A Gymnasium environment with one agent. It may have the old Gym interface.

    Attributes:
        declared: The fields of the spec that are known without looking at the spaces.
        known_parts: The kinds of those parts of the observation whose spaces are misleading.
        pays_one_reward: Whether the latest step gave a single reward, and not one for each agent.
    """

    possible_agents: Sequence[Any] = ("the agent",)
    pays_one_reward = True

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.render = env.render
        self.close = env.close
        self.agents = self.possible_agents
        self.declared: dict[str, Any] = {}
        if env.spec and env.spec.max_episode_steps:
            self.declared["horizon"] = env.spec.max_episode_steps
        if is_from(env.unwrapped, "covey.envs.python.ale"):
            self.declared |= env.unwrapped.declared  # type: ignore[attr-defined]
        self.known_parts = _minigrid_boards(env)
        self._terminates_at_time_limit = False
        self._reset_takes_seed = any(
            parameter.name == "seed" or parameter.kind == parameter.VAR_KEYWORD
            for parameter in inspect.signature(env.reset).parameters.values()
        )

    def truncate_at_known_time_limit(self) -> None:
        """Report the time limits of LBF and RWARE as truncations, though they say "terminated"."""
        unwrapped = self.env.unwrapped
        self._terminates_at_time_limit = is_from(unwrapped, LBF) or is_from(unwrapped, RWARE)
        limit = step_limit(unwrapped)
        if limit and not active_layers(self.env):  # A wrapper might join episodes together.
            self.declared["horizon"] = min(limit, self.declared.get("horizon", limit))

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self.env.action_space

    def by_agent(self, value: Any) -> dict[Any, Any]:
        """Return the environment's observation, reward or flag as a dictionary by agent."""
        return {self.possible_agents[0]: value}

    def infos_by_agent(self, info: Any) -> dict[Any, Any]:
        return self.by_agent(info)

    def joint_action(self, actions: Mapping[Any, Any]) -> Any:
        """Return the one action that the environment takes, given the actions by agent."""
        return actions[self.possible_agents[0]]

    def reset(self, seed: int) -> tuple[dict, dict]:
        if self._reset_takes_seed:
            result = _call_explaining_old_gym(self.env.reset, seed=seed)
        else:
            self.env.np_random = np.random.default_rng(seed)
            set_seed = find_attribute(self.env, "seed")
            if callable(set_seed):
                set_seed(seed)
            result = _call_explaining_old_gym(self.env.reset)
        observation, info = result if self._includes_info(result) else (result, {})
        return self.by_agent(observation), self.infos_by_agent(info)

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict, ...]:
        result = _call_explaining_old_gym(self.env.step, self.joint_action(actions))
        if len(result) == 4:  # This is the old Gym interface.
            observation, reward, done, info = result
            truncated = isinstance(info, dict) and info.get("TimeLimit.truncated", False)
            terminated = False if truncated else done
        else:
            observation, reward, terminated, truncated, info = result
        may_be_time_limit = self._terminates_at_time_limit and np.all(terminated)
        if may_be_time_limit and ran_out_of_time(self.env.unwrapped):
            terminated = False
            truncated = True
        self.pays_one_reward = len(self.possible_agents) == 1 or not _is_collection(reward)
        return (
            self.by_agent(observation),
            self.by_agent(reward),
            self.by_agent(terminated),
            self.by_agent(truncated),
            self.infos_by_agent(info),
        )

    def _includes_info(self, result: Any) -> bool:
        """Return whether the result of a reset is the pair (observation, info).

        Under the old Gym interface it is only an observation, which may itself be a pair.
        """
        if type(result) is not tuple or len(result) != 2:
            return False
        first, second = result
        observes_tuples = isinstance(self.env.observation_space, _TUPLE_SPACES)
        if observes_tuples and not isinstance(first, list | tuple | np.ndarray):
            return False
        return isinstance(second, dict) or _is_list_of_infos(second)


class MultiAgentAdapter(SingleAgentAdapter):
    """A Gymnasium environment with several agents, such as LBF and RWARE.

    Its observations and actions, and usually its rewards, have an item for each agent.
    """

    pays_one_reward = False

    def __init__(self, env: Any) -> None:
        self._observation_spaces = _item_spaces(env.observation_space)
        self._action_spaces = _item_spaces(env.action_space)
        if not self._action_spaces or self._observation_spaces.keys() != self._action_spaces.keys():
            raise InputError(
                "env.host.agents: the observation and action spaces must each have an item for "
                "each agent, as a Tuple, a Dict, or along an array's first axis."
            )
        self.possible_agents = list(self._action_spaces)
        super().__init__(env)
        get_state = find_attribute(env, "get_state")
        if callable(get_state):
            self.state = get_state

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self._observation_spaces[agent]

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self._action_spaces[agent]

    def by_agent(self, value: Any) -> dict[Any, Any]:
        if isinstance(value, Mapping):
            if value.get("__all__"):  # This is how RLlib says that every agent is done.
                return dict.fromkeys(self.possible_agents, True)
            return dict(value)
        if not _is_collection(value):
            return dict.fromkeys(self.possible_agents, value)
        if len(value) != len(self.possible_agents):
            raise InterfaceError(f"{value!r:.100} does not have one item for each agent.")
        return dict(zip(self.possible_agents, value, strict=True))

    def infos_by_agent(self, info: Any) -> dict[Any, Any]:
        if _is_list_of_infos(info) or (info and self.possible_agents[0] in info):
            return self.by_agent(info)
        return dict.fromkeys(self.possible_agents, info)

    def joint_action(self, actions: Mapping[Any, Any]) -> Any:
        """Return the action that the environment takes, which includes agents that are done."""
        complete = {
            agent: actions[agent] if agent in actions else _default_action(space)
            for agent, space in self._action_spaces.items()
        }
        joint_space = self.env.action_space
        if isinstance(joint_space, spaces.Dict):
            return complete
        if isinstance(joint_space, _TUPLE_SPACES):
            return tuple(complete.values())
        return np.array(list(complete.values()))


def adapt_gym(env: Any, agents: int | None) -> SingleAgentAdapter:
    """Return the adapter for one agent or the adapter for several, whichever fits `env`.

    A `Tuple` of actions may belong to several agents, or to one agent with several controls. If the
    number of `agents` is not given, this function may step the environment to find out.
    """
    action_spaces = _item_spaces(env.action_space)
    count = len(action_spaces)
    states_count = count in (find_attribute(env, "n_agents"), find_attribute(env, "num_agents"))
    is_composite = isinstance(env.action_space, _TUPLE_SPACES | spaces.Dict)
    is_plain_list = isinstance(env.action_space, list | tuple)
    declares_agents = is_composite and (states_count or is_plain_list)

    if agents is not None:
        if agents > 1 or (declares_agents and count == 1):
            return MultiAgentAdapter(env)
        return SingleAgentAdapter(env)

    if not action_spaces or not (is_composite or states_count):
        return SingleAgentAdapter(env)
    if action_spaces.keys() != _item_spaces(env.observation_space).keys():
        return SingleAgentAdapter(env)

    multi_agent = MultiAgentAdapter(env)
    single_agent = SingleAgentAdapter(env)
    reward = _first_reward(single_agent, multi_agent)
    pays_each_agent = _is_collection(reward) and len(reward) == count
    if pays_each_agent and (count > 1 or declares_agents):
        return multi_agent
    if not declares_agents:
        return single_agent
    if reward is not None:
        multi_agent.declared["team_reward"] = "shared"
    return multi_agent


def _first_reward(single_agent: SingleAgentAdapter, multi_agent: MultiAgentAdapter) -> Any:
    """Return the reward for one default action, as the environment gives it, or None on failure."""
    with suppress(Exception):  # The action may be illegal. Training will meet any real error again.
        single_agent.reset(0)
        action = multi_agent.joint_action({})
        _, rewards, *_ = single_agent.step(single_agent.by_agent(action))
        (reward,) = rewards.values()
        return reward
    return None


def _item_spaces(space: Any) -> dict[Any, Any]:
    """Return the spaces of the items or rows of `space`, each of which may belong to an agent."""
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, _TUPLE_SPACES):
        return dict(enumerate(space))
    if isinstance(space, spaces.Box) and len(space.shape) > 1:
        dtype: Any = space.dtype
        return {
            row: spaces.Box(space.low[row], space.high[row], dtype=dtype)
            for row in range(space.shape[0])
        }
    if isinstance(space, spaces.MultiDiscrete):
        return {row: space[row] for row in range(space.shape[0])}
    return {}


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping) or np.ndim(value) > 0


def _is_list_of_infos(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], dict)


def _default_action(space: gymnasium.Space) -> Any:
    """Return the first choice of each action head, or the continuous action nearest to zero."""
    codec = ActionCodec(space)
    if codec.layout.sizes:
        return codec.decode(np.zeros(len(codec.layout.sizes), int))
    return codec.decode(np.zeros(len(codec.layout.low)))


def _call_explaining_old_gym(method: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call `method`, and explain the error if a Gymnasium wrapper meets the old Gym interface."""
    try:
        return method(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        raised_in_gymnasium = frames[-1].f_globals["__name__"].startswith("gymnasium.")
        if raised_in_gymnasium and any(text in str(error) for text in _OLD_GYM_ERRORS):
            raise InputError(_OLD_GYM_MESSAGE) from error
        raise


def _minigrid_boards(env: Any) -> dict[str, str]:
    """Return the kind of each MiniGrid board in the observation, by its name in `env.parts`.

    MiniGrid gives the codes of its tiles the same space as pixels. Only the size tells them apart.
    """
    if not any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__):
        return {}

    def is_board(space: Any) -> bool:
        if not (isinstance(space, spaces.Box) and space.shape[2:] == (3,)):
            return False
        width, height, _ = space.shape
        is_whole_grid = (width, height) == (env.unwrapped.width, env.unwrapped.height)
        is_agent_view = width == height and width < 32 and width % 2 == 1
        return space.high.item(0) == 255 and (is_whole_grid or is_agent_view)

    return {
        part_name(path): _MINIGRID_KIND
        for path, space in leaf_spaces(env.observation_space)
        if is_board(space)
    }
