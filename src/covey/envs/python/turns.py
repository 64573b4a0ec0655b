"""Giving PettingZoo's turn-based (AEC) environments the parallel interface. A step is one move."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


class TurnBasedAdapter:
    """An AEC environment in which each step takes the action of one agent, the `mover`.

    Any agent can be rewarded, terminated or truncated at any agent's move.

    Args:
        reconciles_rewards: Whether agents are paid as `last()` says where `rewards` disagrees.

    Attributes:
        declared: The fields of the spec that are known without looking at the spaces.
    """

    def __init__(self, env: Any, reconciles_rewards: bool = True) -> None:
        self.env = env
        self.declared = {"turns": True}
        self.agents: list = []
        self.mover: Any = None
        self._reconciles_rewards = reconciles_rewards

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        self.agents = list(self.env.agents)
        self.mover = self.env.agent_selection
        self._reconciler = RewardReconciler(self.env)
        return self._observe(), dict(self.env.infos)

    def step(self, actions: Mapping) -> tuple[dict, ...]:
        env = self.env
        env.step(actions[self.mover])
        rewards = dict(env.rewards)
        terminations = dict(env.terminations)
        truncations = dict(env.truncations)
        infos = dict(env.infos)
        observations = self._observe()
        listed = list(env.agents)
        self.agents = self._playing()
        if self._reconciles_rewards:
            self._reconciler.add(rewards)
            done = [agent for agent in listed if agent not in self.agents]
            self._reconciler.correct(done, rewards)

        # An agent that is done leaves the game by a step with no action. It may come back at once.
        while self.agents and env.agent_selection not in self.agents:
            env.step(None)
            self.agents = self._playing()
        self.mover = env.agent_selection

        if self.agents:
            if self._reconciles_rewards:
                self._reconciler.correct([self.mover], rewards)
            if self.agents != listed or any(terminations.values()) or any(truncations.values()):
                # The new mover's mask may only be ready now that the others have left.
                observations |= self._observe()
                infos = infos | env.infos
        for agent in self.agents:
            terminations[agent] = False
            truncations[agent] = False
        return observations, rewards, terminations, truncations, infos

    def _playing(self) -> list:
        env = self.env
        return [
            agent for agent in env.agents if not (env.terminations[agent] or env.truncations[agent])
        ]

    def _observe(self) -> dict:
        """Return the observation of each agent that has one.

        PettingZoo's own loop observes only the mover, so `observe` may fail for the other agents.
        """
        observations = {}
        for agent in self.env.agents:
            if agent == self.env.agent_selection:
                observations[agent] = self.env.observe(agent)
            else:
                with suppress(Exception):
                    observations[agent] = self.env.observe(agent)
        return observations


class RewardReconciler:
    """The bookkeeping that keeps an episode's `rewards` in line with what `last()` would give.

    An AEC environment reports rewards twice. `rewards` holds those of the latest move, and so says
    when each was earned. `last()` gives the sum since the agent's previous turn. PettingZoo's own
    loop reads only `last()`, so an environment may leave `rewards` empty or stale.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._paid_since_turn: dict[Any, float] = defaultdict(float)
        self._paid_in_episode: dict[Any, float] = defaultdict(float)
        self._env_keeps_sums = False

    def add(self, rewards: Mapping[Any, Any]) -> None:
        """Note the rewards of the latest move."""
        for agent, reward in rewards.items():
            self._paid_since_turn[agent] += reward
            self._paid_in_episode[agent] += reward
        self._env_keeps_sums |= any(self._cumulative_rewards().values())

    def correct(self, agents: list, rewards: dict[Any, Any]) -> None:
        """Correct, in place, the `rewards` of the agents that would now call `last()`."""
        cumulative_rewards = self._cumulative_rewards()
        for agent in agents:
            paid = self._paid_since_turn.pop(agent, 0.0)
            if not self._env_keeps_sums or agent not in cumulative_rewards:
                continue
            owed = cumulative_rewards[agent]
            if _nearly_equal(owed, paid):
                continue
            # An environment that never clears its sums would pay the same reward at every turn.
            if owed and _nearly_equal(owed, self._paid_in_episode[agent]):
                continue
            rewards[agent] = rewards.get(agent, 0) + owed - paid

    def _cumulative_rewards(self) -> Mapping[Any, Any]:
        return getattr(self._env, "_cumulative_rewards", {})


def _nearly_equal(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-5, abs_tol=1e-6)
