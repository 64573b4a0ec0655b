"""How a run asks for its chunks to be trained.

A run in progress is a generator. It yields a `Request` for each chunk, and is sent the trained
`Chunk`. So the same loop can train alone, or side by side with the loops of other runs.
"""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from covey.maths.averages import Metrics
from covey.training.programs import Programs
from covey.training.trainer import TrainState


class Request(NamedTuple):
    """A request to train `state` for at most `rollouts` of the run's `total` rollouts."""

    programs: Programs
    state: TrainState
    rollouts: int
    total: int


class Chunk(NamedTuple):
    """The outcome of a request.

    Attributes:
        rollouts: The number of rollouts that were trained.
        seconds: This run's share of the time that they took.
        runs: The number of runs that trained side by side.
    """

    state: TrainState
    metrics: Metrics
    rollouts: int
    seconds: float
    runs: int = 1


Result = TypeVar("Result")
Training = Generator[Request, Chunk, Result]
"""A run in progress."""
Reply = Chunk | BaseException | None
"""What a run is sent: a chunk, the error that training it raised, or None to begin."""


def advance(run: Generator[Request, Any, Any], reply: Reply) -> Request:
    """Continue a run until it asks for a chunk that it shares with other runs.

    Raises:
        StopIteration: The run has ended. The exception holds its result.
    """
    while True:
        request = run.throw(reply) if isinstance(reply, BaseException) else run.send(reply)
        if request.programs.is_shared:
            return request
        began = time.perf_counter()
        try:
            state, metrics = request.programs.train(request.state, request.rollouts, request.total)
            reply = Chunk(state, metrics, request.rollouts, time.perf_counter() - began)
        except BaseException as error:  # The run may save itself, and records how it ended.
            reply = error


def train_alone(run: Training[Result]) -> Result:
    """Train a run that shares no programs, and return its result."""
    with closing(run):
        try:
            advance(run, None)
        except StopIteration as end:
            return end.value
    raise AssertionError("A run with shared programs cannot train alone.")
