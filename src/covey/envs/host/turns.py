"""PettingZoo's turn-based (AEC) environments, behind the parallel interface: a step is one move."""

from collections.abc import Mapping
from typing import Any


class Turns:
    """Only the `mover`'s action is taken. Everyone is paid, and can end, at anyone's move."""

    def __init__(self, env: Any) -> None:
        self.env, self.declared = env, {"turns": True}
        self.agents: list = []
        self.mover: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        self.agents, self.mover = list(self.env.agents), self.env.agent_selection
        return self._observe(), dict(self.env.infos)

    def step(self, moves: Mapping) -> tuple[dict, ...]:
        """`rewards` is read, and never `last()`, which gives the same again as running sums."""
        env = self.env
        env.step(moves[self.mover])
        rewards, ended, cut, infos = map(
            dict, (env.rewards, env.terminations, env.truncations, env.infos)
        )
        seen, self.agents = self._observe(), [x for x in env.agents if not (ended[x] or cut[x])]
        while self.agents and env.agent_selection not in self.agents:
            env.step(None)  # This is how one who is out leaves the table.
        self.mover = env.agent_selection
        if len(self.agents) < len(seen) and self.agents:  # Its mask may have waited for its turn.
            seen, infos = seen | self._observe(), infos | env.infos
        return seen, rewards, ended, cut, infos

    def _observe(self) -> dict:
        return {agent: self.env.observe(agent) for agent in self.env.agents}
