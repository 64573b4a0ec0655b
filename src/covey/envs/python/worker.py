"""A worker process, which holds some of the parallel environments and runs commands on them."""

import faulthandler
import math
import os
import pickle
import time
import traceback
import warnings
from contextlib import closing, suppress
from functools import partial
from typing import IO, Any

import numpy as np
from jaxtyping import Shaped

from covey.core import system
from covey.core.errors import InputError, RenderError, reporting_render_errors
from covey.core.spec import EnvSpec
from covey.envs.python.adapter import Adapter
from covey.envs.python.inspection import info_keys, inspect_env
from covey.envs.python.making import build
from covey.envs.python.protocol import (
    EPISODE_START,
    LAST_STEP,
    READY,
    AdapterOptions,
    InspectionReport,
    shared_records,
)
from covey.envs.python.random_play import RngState, seed_global_generators
from covey.envs.python.spaces import InterfaceError
from covey.envs.python.varying import draw_options, inspect_option
from covey.envs.python.wrappers import innermost
from covey.envs.variation import Variation

LONGEST_TIMER = 1e6
"""The most seconds for which a timer is set. Timers on Windows overflow at about 4e6."""


class Worker:
    """The commands that a worker runs. Each public method takes an environment's index first."""

    def __init__(self, records_file: IO[bytes]) -> None:
        self._records_file = records_file
        self._adapters: dict[int, Adapter] = {}
        self._seed_generators: dict[int, np.random.Generator] = {}
        self._rng_states: dict[int, RngState] = {}
        self._varied: dict[int, dict[str, Any]] = {}  # Each environment's varied options.
        self._progress = 0.0
        self._info_keys: set[str] | None = None  # They are only collected once they are asked for.

    def describe(
        self, index: int, recipe: bytes, options: AdapterOptions
    ) -> tuple[EnvSpec, InspectionReport]:
        """Make an environment, inspect it, and close it."""
        seed_global_generators()  # This makes the inspection repeatable.
        factory, arguments = pickle.loads(recipe)
        make = partial(build, factory, arguments, options)
        with closing(make()) as env:
            return inspect_env(env, options, make)

    def build(
        self,
        index: int,
        recipe: bytes,
        options: AdapterOptions,
        spec: EnvSpec,
        num_envs: int,
        rendered: bool,
        allows_nan_rewards: bool,
        variation: Variation | None,
    ) -> None:
        """Make the environment with this index, and keep it for the later commands."""
        self._rng_states[index] = RngState(index)
        factory, arguments = pickle.loads(recipe)

        def make_adapter(varied: dict[str, Any]) -> Adapter:
            env = None
            if rendered:
                # A factory that takes no render_mode may set one itself. If not, `render` says so.
                with suppress(InputError), warnings.catch_warnings(action="ignore"):
                    env = build(factory, arguments | varied | {"render_mode": "rgb_array"}, options)
            if env is None:
                env = build(factory, arguments | varied, options)
            return Adapter(env, spec, options, allows_nan_rewards=allows_nan_rewards)

        self._make_adapter = make_adapter
        self._variation = variation
        self._varied[index] = {}
        adapter = self._adapters[index] = make_adapter({})
        self._records = shared_records(self._records_file, adapter.record.dtype, num_envs)

    def inspect_option(
        self, index: int, recipe: bytes, options: AdapterOptions, name: str, values: tuple
    ) -> tuple[type | None, bool]:
        factory, arguments = pickle.loads(recipe)
        return inspect_option(factory, arguments, options, name, values)

    def set_progress(self, index: int, progress: float) -> None:
        self._progress = progress

    def reset(self, index: int, seed: int) -> None:
        self._seed_generators[index] = np.random.default_rng(seed)
        self._begin_episode(index, seed, quick=False)

    def step(self, index: int, actions: Shaped[np.ndarray, "agent ..."]) -> None:
        adapter = self._adapters[index]
        self._rng_states[index].activate()
        adapter.step(actions)
        if self._info_keys is not None:
            self._info_keys |= info_keys(adapter)
        self._records[LAST_STEP, index] = adapter.record_bytes

    def step_and_reset(self, index: int, actions: Shaped[np.ndarray, "agent ..."]) -> None:
        """Take a step, and begin the next episode if this one has ended."""
        self.step(index, actions)
        if self._adapters[index].ended:
            seed = int(self._seed_generators[index].integers(2**31))
            self._begin_episode(index, seed, quick=True)

    def info_keys(self, index: int) -> set[str]:
        """Return the keys of `info` that this worker has seen since this was first called."""
        self._info_keys = (self._info_keys or set()) | info_keys(self._adapters[index])
        return self._info_keys

    def state_and_options(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the numbers in the attribute `state`, if any, and the episode's varied options."""
        attribute = getattr(innermost(self._adapters[index].env), "state", None)
        try:
            state = np.array(() if attribute is None else attribute, float)
        except (TypeError, ValueError):  # It is a method, or it holds more than numbers.
            state = np.zeros(0)
        options = {
            name: value if isinstance(value, int | float) else str(value)
            for name, value in self._varied[index].items()
        }
        return state, options

    def render(self, index: int) -> np.ndarray:
        with reporting_render_errors():
            picture = self._adapters[index].env.render()
        if np.ndim(picture) != 3:
            raise RenderError(
                "env: this environment cannot be drawn. Its factory should take render_mode, and "
                "with 'rgb_array' its render() should return an RGB array."
            )
        return np.array(picture)

    def close(self, index: int) -> None:
        self._adapters.pop(index).env.close()

    def _begin_episode(self, index: int, seed: int, quick: bool) -> None:
        if self._variation:
            self._vary(index, draw_options(self._variation, seed, self._progress))
        adapter = self._adapters[index]
        self._rng_states[index].seed(seed)
        adapter.reset(seed, quick=quick)
        self._records[EPISODE_START, index] = adapter.record_bytes

    def _vary(self, index: int, varied: dict[str, Any]) -> None:
        """Make the environment again with these options, unless it has them already."""
        if varied == self._varied[index]:
            return
        self._adapters[index].env.close()
        self._rng_states[index].seed(index)  # The factory draws what it drew at first.
        self._adapters[index] = self._make_adapter(varied)
        self._varied[index] = varied


class WorkerProgress:
    """The two files from which the training process can explain a worker's hang or crash.

    One holds the index of the environment that is being worked on. The other receives a traceback.
    """

    def __init__(self, progress_path: str, traceback_path: str) -> None:
        self._current_env = np.asarray(np.memmap(system.open_temporary(progress_path), np.int64))
        self._traceback_file = system.open_temporary(traceback_path)
        self._timeout = 0.0
        self._timer_started = -math.inf
        faulthandler.enable(self._traceback_file, all_threads=False)

    def begin(self, index: int, timeout: float) -> None:
        """Note that work on an environment begins. A traceback is written if it times out."""
        self._current_env[0] = index
        now = time.monotonic()
        if timeout == self._timeout and now < self._timer_started + timeout / 10:
            return  # Restarting the timer takes longer than a step of many environments.
        self._timeout = timeout
        self._timer_started = now
        faulthandler.dump_traceback_later(min(timeout, LONGEST_TIMER), file=self._traceback_file)
        self._traceback_file.seek(0)  # The last timer may have run out while the worker was idle.
        self._traceback_file.truncate()


def serve(records_path: str, progress_path: str, traceback_path: str) -> None:
    """Run the commands that arrive on standard input, until it closes. This is a worker's main."""
    system.ignore_requests_to_stop()
    # Otherwise a woken worker could preempt the training process before it has woken the others.
    system.schedule_as_batch()
    commands, answers = _take_standard_streams()
    worker = Worker(system.open_temporary(records_path))
    progress = WorkerProgress(progress_path, traceback_path)
    with suppress(EOFError, OSError):
        answers.write(READY)
        while True:
            answers.flush()
            answer = _run_command(worker, progress, *pickle.load(commands))
            answers.write(pickle.dumps(answer))
    # The watchdog needs this process alive to find the processes that it has started.
    time.sleep(10)


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Reserve standard input and output for commands and answers, and return them.

    Afterwards, an environment that reads gets nothing, and one that prints goes to standard error.
    """
    commands = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return commands, answers


def _run_command(
    worker: Worker,
    progress: WorkerProgress,
    command: str,
    indices: list[int],
    per_env: Any,
    common: tuple,
    timeout: float,
) -> tuple[str, Any]:
    """Run one message of `Workers.ask`. Return a status, and the last result or the error."""
    result = None
    try:
        method = getattr(worker, command)
        for position, index in enumerate(indices):
            progress.begin(index, timeout)
            if per_env is None:
                result = method(index, *common)
            else:
                result = method(index, per_env[position], *common)
    except InputError as error:
        return "input error", type(error)(str(error))
    except InterfaceError as error:
        return "failed", f"broke its interface: {error}"
    except BaseException:
        return "failed", f"raised an error.\n\n{traceback.format_exc()}"
    return "done", result
