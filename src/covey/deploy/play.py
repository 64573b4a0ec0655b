"""A game in which a person takes one seat, and a run's policy the others."""

import random
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np

from covey.core.errors import InputError, suggest
from covey.core.rollout import TimeStep
from covey.core.settings import JsonDict
from covey.core.spec import Discrete, Grid
from covey.envs.description import agent_names, seats_by_name
from covey.maths.batching import take
from covey.policies.policy import draw_noise
from covey.rollouts.episodes import outcomes
from covey.rollouts.step_loop import episode
from covey.runs.run import Run, replay_settings

_MARKS = "XO#@%&"


class HumanPlay:
    """`say` shows the person some text, and `ask` gets a line from them, given a prompt."""

    def __init__(
        self,
        run: str | PathLike,
        overrides: Sequence[str],
        say: Callable[[str], None],
        ask: Callable[[str], str],
        *,
        seat: str = "0",
        seed: int = 0,
        best: bool = False,
        trust: bool = False,
    ) -> None:
        opened, self._say, self._ask = Run(run, trust=trust), say, ask
        experiment, self._task = replay_settings(opened, overrides, None, "a game", "eval.greedy")
        spec, names = self._task.spec, agent_names(self._task)
        if spec.agents < 2 or not isinstance(spec.actions, Discrete):
            raise InputError(
                "covey play is for games of several agents, each with one choice a move."
            )
        self._names = names or [f"seat {number}" for number in range(spec.agents)]
        if seat.lower() not in (seats := seats_by_name(self._task)):
            raise InputError(f"--seat: no seat is '{seat}'. {suggest(seat, seats)}")
        self._seat, self._greedy = seats[seat.lower()], experiment.eval.greedy
        self._policy = opened.policy(seed, best=best, spec=spec)
        self._policy.check_takes({*range(spec.agents)} - {self._seat})

    def play(self, number: int | None = None) -> JsonDict:
        """One episode: the same for the same `number` and moves. Gives the returns."""
        number = random.randrange(2**31) if number is None else number
        self._carry, self._key = self._policy.initial_carry(1), jax.random.key(number ^ 1)
        steps = list(episode(self._task, number, self._choose))
        returns = np.sum([step.reward for step in steps], axis=0)
        self._say(self._view(steps[-1].successor._replace(legal=None)))
        rates = outcomes(returns[None, None], np.arange(len(returns))[None] == self._seat)
        words = {"win_rate": "You win.", "draw_rate": "A draw.", "loss_rate": "You lose."}
        verdict = [text for rate, text in words.items() if rates[rate] and self._task.spec.opposed]
        self._say(" ".join([*verdict, f"Your return is {returns[self._seat]:.4g}."]))
        return {
            "seat": self._seat,
            "return": returns[self._seat].item(),
            "agent_returns": returns.tolist(),
        }

    def _choose(self, timestep: TimeStep) -> np.ndarray:
        self._key, key = jax.random.split(self._key)
        seen = take(timestep, None), draw_noise(key, self._task.spec, 1), self._greedy
        self._carry, chosen = _perform(self._policy, self._carry, *seen)
        actions = np.array(chosen[0])
        moving = timestep.moving()
        if moving[self._seat]:
            actions[self._seat] = self._move(timestep)
        for other in np.flatnonzero(moving):
            if other != self._seat:
                self._say(f"{self._names[other]} plays {actions[other]}.")
        return actions

    def _move(self, timestep: Any) -> int:
        legal = list(map(str, np.flatnonzero(timestep.legal[self._seat])))
        self._say(self._view(timestep))
        while (move := self._ask(f"Your move ({', '.join(legal)}): ").strip()) not in legal:
            self._say(f"'{move}' is not one of those.")
        return int(move)

    def _view(self, timestep: TimeStep) -> str:
        """What the person's seat observes."""
        seen, legal = take((timestep.observation, timestep.legal), self._seat)
        parts = zip(*map(jax.tree.leaves, (self._task.spec.observation, seen)), strict=True)
        return "\n".join(_as_text(layout, np.asarray(part), legal) for layout, part in parts)


@partial(jax.jit, static_argnums=4)
def _perform(policy: Any, *arguments: Any) -> Any:
    return policy.perform(*arguments)


def _as_text(layout: Any, part: np.ndarray, legal: Any) -> str:
    """A board of planes gets a mark for each, and shows the moves where they have a place."""
    if not (isinstance(layout, Grid) and layout.channels <= len(_MARKS) and {*part.flat} <= {0, 1}):
        return textwrap.fill(" ".join(f"{x:.3g}" for x in part.ravel()[:400]), 100)
    cells = np.where(part.any(-1), np.array([*_MARKS])[part.argmax(-1)], ".").astype(object)
    moves = np.where(legal, np.arange(np.size(legal)).astype(str), ".")
    if moves.size == cells.size:
        cells = np.where(cells == ".", moves.reshape(cells.shape), cells)
    rows = [*cells, *[moves] * (moves.shape == (layout.width,))]
    return "\n".join("".join(f"{cell:>3}" for cell in row) for row in rows)
