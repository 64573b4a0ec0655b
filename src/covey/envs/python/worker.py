"""A worker process: it holds some copies of an environment, and does as its parent asks."""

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

from covey.core import system
from covey.core.errors import InputError, UndrawableError, drawing
from covey.core.spec import EnvSpec
from covey.envs.python.adapter import Adapter
from covey.envs.python.adapter_options import AdapterOptions, Facts
from covey.envs.python.inspection import info_keys, try_out
from covey.envs.python.making import build
from covey.envs.python.random_play import RngState
from covey.envs.python.records import READY, shared_records
from covey.envs.python.spaces import BreachError

RENDERED = {"render_mode": "rgb_array"}
LONGEST_TIMER = 1e6
"""In seconds. Timers on Windows overflow at about four times this."""


class Worker:
    """Each public method is a command: it takes a copy's number, then its own argument."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._adapters: dict[int, Adapter] = {}
        self._seeds: dict[int, np.random.Generator] = {}
        self._chances: dict[int, RngState] = {}
        self._keys: set[str] | None = None

    def describe(self, copy: int, recipe: bytes, reading: AdapterOptions) -> tuple[EnvSpec, Facts]:
        RngState()
        factory, options = pickle.loads(recipe)
        make = partial(build, factory, options, reading)
        with closing(make()) as env:
            return try_out(env, reading, make)

    def build(
        self,
        copy: int,
        task: tuple[bytes, AdapterOptions, EnvSpec],
        copies: int,
        filmed: bool,
        passes_nan: bool,
    ) -> None:
        (recipe, reading, spec), env, self._chances[copy] = task, None, RngState(copy)
        factory, options = pickle.loads(recipe)
        # A factory that takes no render_mode may have set its own. `render` says if it has none.
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            env = build(factory, options | RENDERED, reading) if filmed else None
        env = build(factory, options, reading) if env is None else env
        self._adapters[copy] = adapter = Adapter(env, spec, reading)
        adapter.passes_nan = passes_nan
        self._records = shared_records(self._file, adapter.record.dtype, copies)

    def reset(self, copy: int, seed: int) -> None:
        self._seeds[copy] = np.random.default_rng(seed)
        self._begin(copy, seed, again=False)

    def step(self, copy: int, actions: np.ndarray, restart: bool) -> None:
        adapter = self._adapters[copy]
        self._chances[copy].take_over()
        adapter.step(actions)
        if self._keys is not None:
            self._keys |= info_keys(adapter)
        self._records[0, copy] = adapter.bytes
        if restart and adapter.ended:
            self._begin(copy, int(self._seeds[copy].integers(2**31)), again=True)

    def info_keys(self, copy: int, _: None) -> set[str]:
        """Those seen since this was first asked."""
        self._keys = (self._keys or set()) | info_keys(self._adapters[copy])
        return self._keys

    def render(self, copy: int, _: None) -> np.ndarray:
        with drawing():
            picture = self._adapters[copy].env.render()
        if np.ndim(picture) != 3:
            raise UndrawableError(
                "env: this environment cannot be drawn. Its factory should take render_mode, and "
                "with 'rgb_array' its render() should return an RGB array."
            )
        return np.array(picture)

    def close(self, copy: int, _: None) -> None:
        self._adapters.pop(copy).env.close()

    def _begin(self, copy: int, seed: int, again: bool) -> None:
        self._chances[copy].seed(seed)
        self._adapters[copy].reset(seed, again=again)
        self._records[1, copy] = self._adapters[copy].bytes


class WorkerProgress:
    """Tells the parent which copy is being worked on, and where it stood if it hangs or crashes.

    Both arguments name files that the parent reads.
    """

    def __init__(self, current: str, last_words: str) -> None:
        self._current = np.asarray(np.memmap(system.open_temporary(current), np.int64))
        self._last_words = system.open_temporary(last_words)
        self._patience = 0.0
        self._timer_started = -math.inf
        faulthandler.enable(self._last_words, all_threads=False)

    def begin(self, copy: int, patience: float) -> None:
        """Note a copy's turn. If it lasts `patience` seconds, its traceback will be in the file."""
        self._current[0] = copy
        now = time.monotonic()
        if patience == self._patience and now < self._timer_started + patience / 10:
            return  # Starting the timer takes longer than many environments' steps.
        self._patience = patience
        self._timer_started = now
        faulthandler.dump_traceback_later(min(patience, LONGEST_TIMER), file=self._last_words)
        self._last_words.seek(0)  # The last timer may have run out while the worker was idle.
        self._last_words.truncate()


def serve(records: str, current: str, last_words: str) -> None:
    """Obey the commands on standard input until it closes. The arguments name shared files."""
    system.ignore_requests_to_stop()
    system.schedule_as_batch()  # Or one worker, once woken, holds up the call to the others.
    commands, answers = _take_standard_streams()
    worker = Worker(system.open_temporary(records))
    progress = WorkerProgress(current, last_words)
    with suppress(EOFError, OSError):
        answers.write(READY)
        while True:
            answers.flush()
            answers.write(pickle.dumps(_obey(worker, progress, *pickle.load(commands))))
    time.sleep(10)  # The warden needs this process alive to find those that it has started.


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Keep both for the parent. Environments then read nothing, and print to standard error."""
    commands = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return commands, answers


def _obey(
    worker: Worker,
    progress: WorkerProgress,
    command: str,
    copies: list[int],
    own: Any,
    common: tuple,
    patience: float,
) -> tuple[str, Any]:
    result = None
    try:
        for copy, argument in zip(copies, own, strict=True):
            progress.begin(copy, patience)
            result = getattr(worker, command)(copy, argument, *common)
    except InputError as error:
        return "refused", type(error)(str(error))
    except BreachError as error:
        return "failed", f"broke its interface: {error}"
    except BaseException:
        return "failed", f"raised an error.\n\n{traceback.format_exc()}"
    return "done", result
