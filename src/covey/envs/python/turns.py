"""PettingZoo's turn-based (AEC) environments, behind the parallel interface: a step is one move."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


class Turns:
    """Only the `mover`'s action is taken. Everyone is paid, and can end, at anyone's move.

    Args:
        follows_last: Where `rewards` and `last()` disagree, agents are paid as `last()` says.
    """

    def __init__(self, env: Any, follows_last: bool = True) -> None:
        self.env, self.declared = env, {"turns": True}
        self.agents: list = []
        self.mover: Any = None
        self._follows_last = follows_last

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        self.agents, self.mover = list(self.env.agents), self.env.agent_selection
        self._ledger = Ledger(self.env)
        return self._observe(), dict(self.env.infos)

    def step(self, moves: Mapping) -> tuple[dict, ...]:
        env = self.env
        env.step(moves[self.mover])
        rewards, ended, cut, infos = map(
            dict, (env.rewards, env.terminations, env.truncations, env.infos)
        )
        seen = self._observe()
        present = list(env.agents)
        self.agents = self._playing()
        if self._follows_last:
            self._ledger.add(rewards)
            self._ledger.settle([x for x in present if x not in self.agents], rewards)
        while self.agents and env.agent_selection not in self.agents:
            env.step(None)  # This is how one who is out leaves the table. It may come back at once.
            self.agents = self._playing()
        self.mover = env.agent_selection
        if self.agents and self._follows_last:
            self._ledger.settle([self.mover], rewards)
        if self.agents and (self.agents != present or any([*ended.values(), *cut.values()])):
            seen, infos = seen | self._observe(), infos | env.infos  # Its mask may have waited.
        for agent in self.agents:
            ended[agent] = cut[agent] = False
        return seen, rewards, ended, cut, infos

    def _playing(self) -> list:
        env = self.env
        return [x for x in env.agents if not (env.terminations[x] or env.truncations[x])]

    def _observe(self) -> dict:
        """PettingZoo's own loop observes only the mover, so the others may have nothing to show."""
        seen = {}
        for agent in self.env.agents:
            if agent == self.env.agent_selection:
                seen[agent] = self.env.observe(agent)
            else:
                with suppress(Exception):
                    seen[agent] = self.env.observe(agent)
        return seen


class Ledger:
    """It keeps what agents are paid from `rewards` in line with what `last()` would give them.

    `rewards` says at which move a reward was earned. PettingZoo's own loop never reads it, though,
    so an environment may leave it empty or stale.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._since_turn: dict[Any, float] = defaultdict(float)
        self._in_episode: dict[Any, float] = defaultdict(float)
        self._accumulates = False

    def add(self, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            self._since_turn[agent] += reward
            self._in_episode[agent] += reward
        self._accumulates |= any(self._owed().values())

    def settle(self, agents: list, rewards: dict[Any, Any]) -> None:
        """Correct the `rewards` of agents who would now call `last()`."""
        owed = self._owed()
        for agent in agents:
            paid = self._since_turn.pop(agent, 0.0)
            if not self._accumulates or agent not in owed:
                continue
            # One that forgets to clear its sums would pay the same reward again at every turn.
            totals = (paid, self._in_episode[agent]) if owed[agent] else (paid,)
            if not any(math.isclose(owed[agent], x, rel_tol=1e-5, abs_tol=1e-6) for x in totals):
                rewards[agent] = rewards.get(agent, 0) + owed[agent] - paid

    def _owed(self) -> Mapping[Any, Any]:
        return getattr(self._env, "_cumulative_rewards", {})
