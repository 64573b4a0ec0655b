"""A trained policy, acting on a PettingZoo or Gymnasium environment's own observations."""

from os import PathLike
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from covey.envs.host.vector_env import timestep_of
from covey.networks.network import check_plays
from covey.runs.run import Run


class Player:
    """It reads the environment's spaces and its list of agents, and never resets or steps it."""

    def __init__(
        self,
        run: str | PathLike,
        env: Any,
        *,
        seed: int = 0,
        best: bool = False,
        trust: bool = False,
    ) -> None:
        from covey.envs.host import adapter, sources  # These need the extra.

        run = Run(run, trust=trust)
        self.policy, image_size = run.policy(seed, best=best), run.experiment.env.host.image_size
        self._env = sources.build(lambda: env, {})
        self._solo = isinstance(self._env, sources.Solo)
        spec = adapter.describe_spaces(self._env, image_size)
        check_plays(run.spec, spec, run.experiment.algo.network)
        self._adapter = adapter.Adapter(self._env, spec, image_size)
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
        """The actions of the agents now playing. `rewards` and `key` are as for `Policy.act`."""
        adapter, agents = self._adapter, list(self._env.agents)
        if self._solo:
            observations, infos = {agents[0]: observations}, {agents[0]: infos}
        elif rewards is not None:
            rewards = [rewards.get(agent, 0) for agent in adapter.seats]
        reward = 0.0 if rewards is None and self._memory.first else rewards
        seen = timestep_of(adapter.spec, adapter.show(observations, infos or {}, agents))
        actions, self._memory = self.policy.act(
            seen.observation, self._memory, legal=seen.legal, key=key, reward=reward
        )
        moves = adapter.moves(np.asarray(actions), agents)
        return moves[agents[0]] if self._solo else moves
