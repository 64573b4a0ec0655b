"""A game in which a person takes one seat, and a run's policy the others."""

import random
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from covey.core.errors import InputError, suggest
from covey.core.rollout import TimeStep
from covey.core.settings import JsonDict
from covey.core.spec import Discrete, Grid
from covey.envs.description import agent_names, seats_by_name
from covey.maths.batching import take
from covey.policies.policy import AbstractPolicy, draw_noise
from covey.rollouts.episodes import outcomes
from covey.rollouts.step_loop import episode
from covey.runs.run import Run, replay_settings

_MARKS = "XO#@%&"
"""The character that shows a piece on each plane of a board."""
_MAX_NUMBERS_SHOWN = 400
_VERDICTS = {"win_rate": "You win.", "draw_rate": "A draw.", "loss_rate": "You lose."}


class HumanPlay:
    """A game that a person plays through text.

    Args:
        say: A function that shows the person some text.
        ask: A function that shows a prompt, and returns the line that the person types.
        seat: The person's seat, by its number or by its agent's name.
    """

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
        opened_run = Run(run, trust=trust)
        experiment, task = replay_settings(opened_run, overrides, None, "a game", "eval.greedy")
        spec = task.spec
        if spec.agents < 2 or not isinstance(spec.actions, Discrete):
            raise InputError(
                "covey play is for games of several agents, each with one discrete action a move."
            )
        seats = seats_by_name(task)
        if seat.lower() not in seats:
            raise InputError(f"--seat: there is no seat '{seat}'. {suggest(seat, seats)}")

        self._say = say
        self._ask = ask
        self._task = task
        self._names = agent_names(task) or [f"seat {number}" for number in range(spec.agents)]
        self._seat = seats[seat.lower()]
        self._greedy = experiment.eval.greedy
        self._policy = opened_run.policy(seed, best=best, spec=spec)
        self._policy.check_takes(set(range(spec.agents)) - {self._seat})

    def play(self, number: int | None = None) -> JsonDict:
        """Play one episode, and return the person's seat and everyone's returns.

        The same `number` and the same moves give the same episode.
        """
        if number is None:
            number = random.randrange(2**31)
        self._carry = self._policy.initial_carry(1)
        self._key = jax.random.key(number ^ 1)  # The policy's key must not be the environment's.
        steps = list(episode(self._task, number, self._choose_actions))
        returns = np.sum([step.reward for step in steps], axis=0)

        self._say(self._describe_observation(steps[-1].successor._replace(legal=None)))
        sentences = []
        if self._task.spec.opposed:
            is_person = np.arange(len(returns)) == self._seat
            rates = outcomes(returns[None, None], is_person[None])
            sentences = [verdict for rate, verdict in _VERDICTS.items() if rates[rate]]
        sentences.append(f"Your return is {returns[self._seat]:.4g}.")
        self._say(" ".join(sentences))
        return {
            "seat": self._seat,
            "return": returns[self._seat].item(),
            "agent_returns": returns.tolist(),
        }

    def _choose_actions(self, timestep: TimeStep) -> np.ndarray:
        """Return the policy's action for every seat, with the person's move in their seat."""
        self._key, key = jax.random.split(self._key)
        noise = draw_noise(key, self._task.spec, 1)
        is_policys = np.arange(self._task.spec.agents) != self._seat  # The person sends no message.
        batch = take(
            timestep.with_senders(is_policys), None
        )  # This has an axis of one environment.
        self._carry, batch_actions = _perform(self._policy, self._carry, batch, noise, self._greedy)
        actions = np.array(batch_actions[0])
        moving = timestep.moving()
        if moving[self._seat]:
            actions[self._seat] = self._ask_for_move(timestep)
        for seat in np.flatnonzero(moving):
            if seat != self._seat:
                self._say(f"{self._names[seat]} plays {actions[seat]}.")
        return actions

    def _ask_for_move(self, timestep: Any) -> int:
        legal = [str(action) for action in np.flatnonzero(timestep.legal[self._seat])]
        self._say(self._describe_observation(timestep))
        while True:
            move = self._ask(f"Your move ({', '.join(legal)}): ").strip()
            if move in legal:
                return int(move)
            self._say(f"'{move}' is not one of those.")

    def _describe_observation(self, timestep: TimeStep) -> str:
        """Return what the person's seat observes, as text."""
        observation, legal = take((timestep.observation, timestep.legal), self._seat)
        layouts = jax.tree.leaves(self._task.spec.observation)
        parts = map(np.asarray, jax.tree.leaves(observation))
        texts = []
        for layout, part in zip(layouts, parts, strict=True):
            if _is_board(layout, part):
                texts.append(_board_as_text(part, legal))
            else:
                numbers = [f"{number:.3g}" for number in part.ravel()[:_MAX_NUMBERS_SHOWN]]
                texts.append(textwrap.fill(" ".join(numbers), 100))
        return "\n".join(texts)


@partial(jax.jit, static_argnames="greedy")
def _perform(policy: AbstractPolicy, carry: Any, batch: TimeStep, noise: Any, greedy: bool) -> Any:
    return policy.perform(carry, batch, noise, greedy)


def _is_board(layout: Any, part: np.ndarray) -> bool:
    """Return whether part of an observation is a grid with a few planes of zeros and ones."""
    return isinstance(layout, Grid) and layout.channels <= len(_MARKS) and set(part.flat) <= {0, 1}


def _board_as_text(planes: Shaped[np.ndarray, "height width plane"], legal: Any) -> str:
    """Draw a board, with a mark for each plane's pieces.

    If there is an action for each cell, the legal actions' numbers are shown in the empty cells.
    If there is an action for each column, they are shown below the board.
    """
    marks = np.array(list(_MARKS))[planes.argmax(-1)]
    cells = np.where(planes.any(-1), marks, ".").astype(object)
    moves = np.where(legal, np.arange(np.size(legal)).astype(str), ".")
    if moves.size == cells.size:
        cells = np.where(cells == ".", moves.reshape(cells.shape), cells)
    rows = list(cells)
    _, width = cells.shape
    if moves.shape == (width,):
        rows.append(moves)
    return "\n".join("".join(f"{cell:>3}" for cell in row) for row in rows)
