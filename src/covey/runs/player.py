"""A trained policy, acting on a PettingZoo or Gymnasium environment's own observations."""

import pickle
from os import PathLike
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from covey.config.tasks import make_task
from covey.core.errors import InputError, blamed_on_setting
from covey.envs.host.env import HostEnv, reading_of
from covey.envs.host.vector_env import timestep_of
from covey.networks.network import check_plays
from covey.runs.run import Run


class Player:
    """It reads the environment's spaces and its list of agents, and never resets or steps it.

    Attributes:
        env: The environment that was given; or else a new one of the run's, in its wrappers.
    """

    def __init__(
        self,
        run: str | PathLike,
        env: Any = None,
        *,
        seed: int = 0,
        best: bool = False,
        trust: bool = False,
    ) -> None:
        from covey.envs.host import adapter, gym, sources  # These need the extra.

        run = Run(run, trust=trust)
        self.policy, config = run.policy(seed, best=best), run.experiment.env
        reading = reading_of(config, run.spec.agents)._replace(metrics=())
        if env is None:
            config = run.runnable().env
            if not isinstance(opened := make_task(config).env, HostEnv):
                raise InputError("A Player is for PettingZoo and Gymnasium. Use run.policy().act.")
            factory, options = pickle.loads(opened.recipe)
            env = sources.wrapped(factory, options, config.wrappers)
        with blamed_on_setting(f"env: the policy was trained with agents {run.spec.agents}"):
            self.env, self._env = env, sources.as_parallel(env, run.spec.agents)
        self._gym = isinstance(self._env, gym.Solo)
        spec = adapter.describe_spaces(self._env, reading)
        check_plays(run.spec, spec, run.experiment.algo.network)
        self._adapter = adapter.Adapter(self._env, spec, reading)
        self.reset()

    def reset(self) -> None:
        """Forget the last episode."""
        self._memory = self.policy.initial_memory()

    def act(
        self,
        observations: Any,
        infos: Any = None,
        *,
        rewards: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> Any:
        """The actions of the agents now playing. `rewards` and `key` are as for `Policy.act`.

        In a turn-based game it takes the mover's observation alone, and need see no other's turn.
        """
        adapter = self._adapter
        agents = list(self._env.agents)
        if adapter.spec.turns:
            if len(agents := list(observations)) != 1 or agents[0] not in adapter.seats:
                raise InputError("observations: give {agent: observation} for the one to move.")
            self._env.mover = agents[0]
        if self._gym:
            observations, infos = self._env.by_agent(observations), self._env.infos(infos)
        elif rewards is not None:
            rewards = [rewards.get(agent, 0) for agent in adapter.seats]
        reward = 0.0 if rewards is None and self._memory.first else rewards
        seen = timestep_of(adapter.spec, adapter.show(observations, infos or {}, agents))
        actions, self._memory = self.policy.act(
            seen.observation,
            self._memory,
            legal=seen.legal,
            key=key,
            reward=reward,
            waiting=seen.waiting,
        )
        moves = adapter.moves(np.asarray(actions), agents)
        return self._env.joined(moves) if self._gym else moves
