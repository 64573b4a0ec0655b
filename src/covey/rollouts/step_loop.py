"""Playing one episode step by step in Python, so that a person can choose the actions."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np

from covey.core.rollout import Outcome, TimeStep
from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import VectorEnv, outcome_of, timestep_of
from covey.envs.task import Task
from covey.maths.batching import take


def episode(task: Task, seed: int, choose: Callable[[TimeStep], Any]) -> Iterator[Outcome]:
    """Yield the outcome of each step until the episode ends. No array has an environment axis."""
    play = _python_steps if isinstance(task, PythonTask) else _jax_steps
    for outcome in play(task, seed, choose):
        yield outcome
        if outcome.ended:
            return


def _jax_steps(task: Task, seed: int, choose: Callable[[TimeStep], Any]) -> Iterator[Outcome]:
    key = jax.random.key(seed)
    step = jax.jit(partial(type(task).step, task))
    state, timestep = jax.jit(partial(type(task).reset, task))(key)
    for time in count():
        state, outcome = step(jax.random.fold_in(key, time), state, choose(timestep))
        timestep = outcome.successor
        yield outcome


def _python_steps(task: Any, seed: int, choose: Callable[[TimeStep], Any]) -> Iterator[Outcome]:
    task = task.without_state()
    with closing(VectorEnv(task, 1)) as envs:
        records = envs.reset(np.array([seed]))
        while True:
            actions = np.asarray(choose(take(timestep_of(task.spec, records), 0)))
            records = envs.step_some(actions[None], np.ones(1, bool))
            outcome = take(outcome_of(task, records), 0)
            if outcome.scores is not None:  # A wrapper has changed the rewards for learning.
                outcome = outcome._replace(team_reward=outcome.scores[0], reward=outcome.scores[1:])
            yield outcome
