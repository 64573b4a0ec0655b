"""A worker process: it holds some copies of an environment, and does as its parent asks."""

import faulthandler
import os
import pickle
import signal
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np

from covey.core.errors import InputError, UndrawableError, drawing
from covey.core.spec import EnvSpec
from covey.envs.host.adapter import Adapter
from covey.envs.host.reading import Facts, Reading
from covey.envs.host.records import shared_records
from covey.envs.host.sources import build
from covey.envs.host.spaces import BreachError
from covey.envs.host.trial import Chance, info_keys, try_out

RENDERED = {"render_mode": "rgb_array"}


class Worker:
    """Each public method is a command: it takes a copy's number, then its own argument."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._adapters: dict[int, Adapter] = {}
        self._seeds: dict[int, np.random.Generator] = {}
        self._chances: dict[int, Chance] = {}
        self._keys: set[str] | None = None

    def describe(self, copy: int, recipe: bytes, reading: Reading) -> tuple[EnvSpec, Facts]:
        Chance()
        factory, options = pickle.loads(recipe)
        found = try_out(env := build(factory, options, reading), reading)
        env.close()
        return found

    def build(
        self,
        copy: int,
        task: tuple[bytes, Reading, EnvSpec],
        copies: int,
        filmed: bool,
        passes_nan: bool,
    ) -> None:
        (recipe, reading, spec), env, self._chances[copy] = task, None, Chance(copy)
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


def serve(pipe: int, records: int, progress: int, last_words: int) -> None:
    """Obey commands until the pipe closes. The arguments are file descriptors.

    Args:
        progress: Holds the number of the copy that is being worked on.
        last_words: Gets the traceback of a crash, or of a hang when the parent asks for it.
    """
    faulthandler.enable(last_words, all_threads=False)
    faulthandler.register(signal.SIGUSR1, last_words, all_threads=False, chain=True)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # The parent decides when to stop.
    with suppress(AttributeError, OSError):  # Or one, woken, holds up the call to the others.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    connection, worker = Connection(pipe), Worker(os.fdopen(records, "r+b"))
    current = np.asarray(np.memmap(os.fdopen(progress, "r+b"), np.int64))
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(_obey(worker, current, *connection.recv()))


def _obey(
    worker: Worker, current: np.ndarray, command: str, copies: list[int], own: Any, common: tuple
) -> tuple[str, Any]:
    result = None
    try:
        for copy, argument in zip(copies, own, strict=True):
            current[0] = copy
            result = getattr(worker, command)(copy, argument, *common)
    except InputError as error:
        return "refused", type(error)(str(error))
    except BreachError as error:
        return "failed", f"broke its interface: {error}"
    except BaseException:
        return "failed", f"raised an error.\n\n{traceback.format_exc()}"
    return "done", result
