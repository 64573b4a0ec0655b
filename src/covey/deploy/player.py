"""Running a trained policy in the user's own loop over a PettingZoo or Gymnasium environment."""

import pickle
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError, blamed_on_setting
from covey.envs.python.env import PythonEnv, adapter_options_of
from covey.envs.python.vector_env import timestep_of
from covey.networks.network import check_env_compatible
from covey.planning.task import make_task
from covey.runs.folder import RunFolder
from covey.runs.run import Run


class Player:
    """A trained policy that takes an environment's own observations and returns its own actions.

    The player reads the environment's spaces and its list of agents, but never resets or steps it.
    It acts as the policy did in evaluation, so a PPO policy samples unless the run has
    `eval.greedy`.

    Args:
        run: The run's folder.
        env: The environment to play in. By default the player makes one as the run did.
        seed: Which of the run's seeds to take the policy from.
        best: Whether to take the best policy, instead of the final one.
        greedy: True takes the likeliest action and False samples, whatever evaluation did.
        trust: Whether to allow the run to import the code that its settings name.

    Attributes:
        env: The environment that was given, or else the new one, inside the run's wrappers.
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
        # These modules import Gymnasium and PettingZoo, which are optional.
        from covey.envs.python import adapter, gym, making, wrappers

        run = Run(run, trust=trust)
        self.policy = run.policy(seed, best=best)
        self._greedy = run.experiment.eval.greedy if greedy is None else greedy
        self._generator = np.random.default_rng()

        # The environment is adapted by what the inspection found before training.
        inspection = RunFolder(run.path).read_record().get("reading", {})
        self._mask_source: str = inspection.get("masks") or ""
        options = adapter_options_of(run.experiment.env, run.spec.agents)._replace(
            metrics=(), ignored_masks=tuple(inspection.get("ignored_masks", ()))
        )
        if env is None:
            opened = make_task(run.runnable().env).env
            if not isinstance(opened, PythonEnv):
                raise InputError(
                    "A Player is for PettingZoo and Gymnasium environments. For an environment "
                    "written in JAX, use run.policy().act."
                )
            factory, arguments = pickle.loads(opened.recipe)
            env = making.make_wrapped(factory, arguments, options)
        self.env = env
        with blamed_on_setting(f"env: the policy was trained with agents {run.spec.agents}"):
            self._parallel_env = making.as_parallel(env, options)
        if inspection.get("running_normaliser"):
            # Users often freeze a normaliser for evaluation, but the policy expects raw values.
            wrappers.switch_off_normalisers(env, frozen_too=True)
        self._is_gym = isinstance(self._parallel_env, gym.SingleAgentAdapter)

        spec = adapter.describe_spaces(self._parallel_env, options)
        check_env_compatible(run.spec, spec, run.experiment.algo.network)
        self._adapter = adapter.Adapter(self._parallel_env, spec, options)
        self.reset()

    def reset(self) -> None:
        """Clear the policy's memory. Call this at the start of each episode."""
        self._memory = self.policy.initial_memory()

    def act(
        self,
        observations: Any,
        infos: Any = None,
        *,
        rewards: Any = None,
        key: PRNGKeyArray | None = None,
    ) -> Any:
        """Return the actions of the agents that are playing, in the form that `step` takes.

        In a turn-based game, pass `{agent: observation}` for the agent to move. The player does not
        need to see the other agents' turns. `rewards` and `key` are as for `Policy.act`.
        """
        env = self._parallel_env
        adapter = self._adapter
        spec = adapter.spec
        if spec.turns:
            agents = list(observations)
            if len(agents) != 1 or agents[0] not in adapter.seats:
                raise InputError("observations: give {agent: observation} for the agent to move.")
            env.mover = agents[0]
        else:
            agents = list(env.agents)

        if self._is_gym:
            observations = env.by_agent(observations)
            infos = env.infos_by_agent(infos)
        elif rewards is not None:
            rewards = [rewards.get(agent, 0) for agent in adapter.seats]
        if rewards is None and self._memory.first:
            rewards = 0.0
        infos = infos or {}
        self._check_has_masks(infos, agents)
        timestep = timestep_of(spec, adapter.write_timestep(observations, infos, agents))

        noise = None
        if key is None and not self._greedy:
            noise = self._generator.random((spec.agents, *spec.actions.shape), np.float32)
        actions, self._memory = self.policy.act(
            timestep.observation,
            self._memory,
            legal=timestep.legal,
            key=key,
            reward=rewards,
            waiting=timestep.waiting,
            noise=noise,
            alive=None if spec.turns else timestep.alive,
        )
        env_actions = adapter.decode_actions(np.asarray(actions), agents)
        return env.joint_action(env_actions) if self._is_gym else env_actions

    def _check_has_masks(self, infos: Mapping[Any, Any], agents: list) -> None:
        """Raise an error if the policy was trained with masks from the infos, and gets no infos."""
        if not self._mask_source.endswith(" in info") or not agents:
            return
        agent_infos = [infos.get(agent) for agent in agents]
        all_missing = all(info is None for info in agent_infos)
        # An environment may leave the mask out of some infos, but it gave one at its resets.
        empty_at_start = self._memory.first and not any(agent_infos)
        if all_missing or empty_at_start:
            raise InputError(
                f"infos: this policy was trained with the mask {self._mask_source}. Pass what "
                "reset() or step() gave, as in player.act(observations, infos). In a turn-based "
                "game that is {agent: info}."
            )
