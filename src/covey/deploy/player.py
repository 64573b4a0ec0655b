"""A trained policy, acting on a PettingZoo or Gymnasium environment's own observations."""

import pickle
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError, blamed_on_setting
from covey.envs.python.env import PythonEnv, reading_of
from covey.envs.python.vector_env import timestep_of
from covey.networks.network import check_plays
from covey.planning.task import make_task
from covey.runs.folder import RunFolder
from covey.runs.run import Run


class Player:
    """It reads the environment's spaces and its list of agents, and never resets or steps it.

    It acts as the policy was scored, so a PPO policy samples unless the run has `eval.greedy`.

    Args:
        greedy: Take the likeliest action, or sample, however the policy was scored.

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
        greedy: bool | None = None,
        trust: bool = False,
    ) -> None:
        from covey.envs.python import adapter, gym, making, normalisers  # These need the extra.

        run = Run(run, trust=trust)
        self.policy, config = run.policy(seed, best=best), run.experiment.env
        self._greedy = run.experiment.eval.greedy if greedy is None else greedy
        self._generator = np.random.default_rng()
        trained = RunFolder(run.path).read_record().get("reading", {})
        self._mask_source: str = trained.get("masks") or ""
        reading = reading_of(config, run.spec.agents)._replace(
            metrics=(), ignored_masks=tuple(trained.get("ignored_masks", ()))
        )
        if env is None:
            config = run.runnable().env
            if not isinstance(opened := make_task(config).env, PythonEnv):
                raise InputError("A Player is for PettingZoo and Gymnasium. Use run.policy().act.")
            factory, options = pickle.loads(opened.recipe)
            env = making.wrapped(factory, options, reading)
        with blamed_on_setting(f"env: the policy was trained with agents {run.spec.agents}"):
            self.env, self._env = env, making.as_parallel(env, reading)
        if trained.get("running_normaliser"):  # It is usual to freeze one for an evaluation.
            normalisers.switch_off_normalisers(env, frozen_too=True)
        self._gym = isinstance(self._env, gym.SingleAgentAdapter)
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
        self._check_has_masks(infos or {}, agents)
        reward = 0.0 if rewards is None and self._memory.first else rewards
        seen = timestep_of(adapter.spec, adapter.show(observations, infos or {}, agents))
        noise = None
        if key is None and not self._greedy:
            shape = (adapter.spec.agents, *adapter.spec.actions.shape)
            noise = self._generator.random(shape, np.float32)
        actions, self._memory = self.policy.act(
            seen.observation,
            self._memory,
            legal=seen.legal,
            key=key,
            reward=reward,
            waiting=seen.waiting,
            noise=noise,
            alive=None if adapter.spec.turns else seen.alive,
        )
        moves = adapter.moves(np.asarray(actions), agents)
        return self._env.joined(moves) if self._gym else moves

    def _check_has_masks(self, infos: Mapping[Any, Any], agents: list) -> None:
        """Refuse to act without the infos in which the policy found its masks in training."""
        if not self._mask_source.endswith(" in info") or not agents:
            return
        given = [infos.get(agent) for agent in agents]
        # An environment may leave a mask out of some infos, but it gave one at its resets.
        if all(info is None for info in given) or (self._memory.first and not any(given)):
            raise InputError(
                f"infos: this policy was trained with the mask {self._mask_source}. Pass what "
                "reset() or step() gave, as in player.act(observations, infos). In a turn-based "
                "game that is {agent: info}."
            )
