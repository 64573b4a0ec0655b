"""Starting worker processes, asking things of them, noticing their faults, and stopping them."""

import os
import pickle
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, NoReturn

import numpy as np

from covey.core import system
from covey.core.children import python_command, warden
from covey.core.errors import EnvError
from covey.envs.python.records import READY

TICK = 0.25
"""Seconds between looks at a busy worker. Counting looks leaves out time spent suspended."""


class _Process:
    """One worker. Its commands and answers are pickles, on its standard input and output."""

    def __init__(self, records: IO[bytes], files: ExitStack) -> None:
        progress = _scratch(files)
        self._last_words = _scratch(files)
        self.current = np.memmap(progress, np.int64, "w+", shape=1)
        self.file_names = [file.name for file in (records, progress, self._last_words)]
        self.hung = False
        self._ready = False
        self.popen: Any = subprocess.Popen(
            python_command("covey.envs.python.worker", "serve", *self.file_names),
            env=os.environ | {"JAX_PLATFORMS": "cpu"},  # Or each would claim most of a GPU.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **system.own_process_group(),
        )

    def send(self, message: tuple) -> None:
        content = pickle.dumps(message)
        with suppress(OSError):  # A dead worker is reported when its answer is due.
            self.popen.stdin.write(content)
            self.popen.stdin.flush()

    def receive(self) -> tuple[str, Any]:
        """Wait for a status and a result. The status is "ended" if the process has."""
        if not self._ready:
            self._ready = any(line.endswith(READY) for line in self.popen.stdout)
        try:
            return pickle.load(self.popen.stdout)
        except (EOFError, pickle.UnpicklingError):
            return "ended", None

    def last_words(self) -> str:
        """Return the traceback of a crash or a hang, if the worker has written one."""
        self._last_words.seek(0)
        return self._last_words.read(1 << 16).decode(errors="replace")

    def kill_as_hung(self) -> None:
        self.hung = True
        for _ in range(8):  # Its own timer may be a little late in writing the traceback.
            time.sleep(TICK)
            if self.last_words():
                break
        system.kill_with_descendants(self.popen.pid)

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(2)
        code = self.popen.returncode or 0
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"

    def close(self) -> None:
        """Release a process that has been killed."""
        with suppress(OSError):  # A command may be left in the buffer.
            self.popen.stdin.close()
        self.popen.stdout.close()
        self.popen.wait()


class _Watchdog(threading.Thread):
    """Ends a wait that a worker never will, by killing it. Windows' pipes have no timeouts.

    Attributes:
        awaited: The worker that is being waited for, and the seconds that one copy may take.
    """

    def __init__(self) -> None:
        super().__init__(name="covey-watchdog", daemon=True)
        self.awaited: tuple[_Process, float] | None = None
        self.finished = threading.Event()

    def run(self) -> None:
        last_awaited = None
        last_copy = None
        waited = 0.0
        while not self.finished.wait(TICK):
            awaited = self.awaited
            if awaited is None:
                continue
            process, patience = awaited
            copy = process.current[0]
            waited = waited + TICK if awaited is last_awaited and copy == last_copy else 0
            last_awaited = awaited
            last_copy = copy
            if process.popen.poll() is not None:  # A child of its own may hold the pipe open.
                system.kill_with_descendants(process.popen.pid)
            elif waited >= patience:
                process.kill_as_hung()


class Workers:
    """`count` processes. Copy i belongs to process i mod `count`.

    Attributes:
        records: A temporary file that they all share.
    """

    def __init__(self, count: int, label: str) -> None:
        self.label = label
        files = ExitStack()
        self.stop = weakref.finalize(self, files.close)
        self.records = _scratch(files)
        self._processes = [_Process(self.records, files) for _ in range(count)]
        for process in self._processes:
            files.callback(process.close)
        pids = [process.popen.pid for process in self._processes]
        names = {name for process in self._processes for name in process.file_names}
        files.enter_context(warden(pids, sorted(names)))
        self._watchdog = _Watchdog()
        self._watchdog.start()
        files.callback(self._watchdog.finished.set)

    def ask(
        self, command: str, copies: np.ndarray, own: Sequence | Any, *common: Any, patience: float
    ) -> Any:
        """Run a `Worker`'s command for each of `copies`, with its item of `own`.

        Returns the last result. Any fault, or `patience` seconds on one copy, stops all workers.
        """
        try:
            asked, owners = [], copies % len(self._processes)
            for index, process in enumerate(self._processes):
                if mine := copies[owners == index].tolist():
                    asked.append(process)
                    process.current[0] = mine[0]
                    theirs = own[mine] if isinstance(own, np.ndarray) else [own[i] for i in mine]
                    self._watchdog.awaited = (process, patience)
                    process.send((command, mine, theirs, common, patience))
            return [self._answer(process, patience) for process in asked][-1]
        except BaseException:
            self.stop()
            raise
        finally:
            self._watchdog.awaited = None

    def _answer(self, process: _Process, patience: float) -> Any:
        self._watchdog.awaited = (process, patience)
        status, result = process.receive()
        if process.hung:
            advice = "If it is only slow, raise env.host.timeout."
            what = f"hung: it gave no answer for {patience:g} seconds. {advice}"
            self._fail(process, f"{what}\n\n{process.last_words()}")
        if status == "ended":
            what = f"died with its worker process ({process.cause_of_death()})."
            self._fail(process, f"{what}\n\n{process.last_words()}")
        if status == "refused":
            raise result
        if status == "failed":
            self._fail(process, result)
        return result

    def _fail(self, process: _Process, what: str) -> NoReturn:
        message = f"{self.label} {process.current[0]} of the environment {what}"
        raise EnvError(message.strip()) from None


def _scratch(files: ExitStack) -> IO[bytes]:
    return files.enter_context(tempfile.NamedTemporaryFile(prefix="covey-", buffering=0))
