"""Starting worker processes, sending them commands, noticing their failures, and stopping them."""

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
from jaxtyping import Int

from covey.core import system
from covey.core.children import python_command, watchdog
from covey.core.errors import EnvError
from covey.envs.python.protocol import READY

POLL_SECONDS = 0.25
"""The time between two checks on a busy worker."""


class Workers:
    """A set of worker processes. Environment i belongs to process i mod `count`.

    Args:
        label: What an error message calls an environment, before its index.

    Attributes:
        records: The temporary file that holds the records of all environments.
        stop: A function that ends the processes. It also runs when this object is collected.
    """

    def __init__(self, count: int, label: str) -> None:
        self.label = label
        cleanup = ExitStack()
        self.stop = weakref.finalize(self, cleanup.close)
        self.records = _temporary_file(cleanup)
        self._processes = [_Process(self.records, cleanup) for _ in range(count)]
        for process in self._processes:
            cleanup.callback(process.close)

        # The watchdog kills the workers and deletes their files, even if this process is killed.
        pids = [process.popen.pid for process in self._processes]
        file_names = {name for process in self._processes for name in process.file_names}
        cleanup.enter_context(watchdog(pids, sorted(file_names)))

        self._hang_detector = _HangDetector()
        self._hang_detector.start()
        cleanup.callback(self._hang_detector.finished.set)

    def ask(
        self,
        command: str,
        indices: Int[np.ndarray, " index"],
        per_env: Sequence | np.ndarray | None,
        *common: Any,
        timeout: float,
    ) -> Any:
        """Call a method of `Worker` for each environment in `indices`, and return the last result.

        The call for environment i is `command(i, per_env[i], *common)`, or `command(i, *common)` if
        `per_env` is None. The processes work at the same time. Any failure stops all of them, and
        so does a call that takes longer than `timeout` seconds.
        """
        try:
            busy = []
            owners = indices % len(self._processes)
            for number, process in enumerate(self._processes):
                assigned = indices[owners == number].tolist()
                if not assigned:
                    continue
                busy.append(process)
                process.current_env[0] = assigned[0]
                self._hang_detector.awaited = (process, timeout)
                process.send((command, assigned, _items_at(per_env, assigned), common, timeout))
            results = [self._await_result(process, timeout) for process in busy]
            return results[-1]
        except BaseException:
            self.stop()
            raise
        finally:
            self._hang_detector.awaited = None

    def _await_result(self, process: "_Process", timeout: float) -> Any:
        self._hang_detector.awaited = (process, timeout)
        status, result = process.receive()
        if process.hung:
            self._fail(
                process,
                f"hung: it gave no answer for {timeout:g} seconds. If it is only slow, raise "
                f"env.host.timeout.\n\n{process.read_traceback()}",
            )
        if status == "died":
            self._fail(
                process,
                f"died with its worker process ({process.cause_of_death()}).\n\n"
                f"{process.read_traceback()}",
            )
        if status == "input error":
            raise result
        if status == "failed":
            self._fail(process, result)
        return result

    def _fail(self, process: "_Process", problem: str) -> NoReturn:
        message = f"{self.label} {process.current_env[0]} {problem}"
        raise EnvError(message.strip()) from None


class _Process:
    """One worker process. Its commands and answers are pickles on its standard input and output.

    Attributes:
        current_env: One shared integer, which is the index of the environment being worked on.
        hung: Whether `_HangDetector` has killed the process for taking too long.
    """

    def __init__(self, records: IO[bytes], cleanup: ExitStack) -> None:
        progress_file = _temporary_file(cleanup)
        self._traceback_file = _temporary_file(cleanup)
        self.current_env = np.memmap(progress_file, np.int64, "w+", shape=1)
        self.file_names = [records.name, progress_file.name, self._traceback_file.name]
        self.hung = False
        self._ready = False
        self.popen: Any = subprocess.Popen(
            python_command("covey.envs.python.worker", "serve", *self.file_names),
            # An environment that imports JAX would otherwise claim most of a GPU in each worker.
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **system.new_process_group(),
        )

    def send(self, message: tuple) -> None:
        content = pickle.dumps(message)
        with suppress(OSError):  # A dead worker is reported when its answer is due.
            self.popen.stdin.write(content)
            self.popen.stdin.flush()

    def receive(self) -> tuple[str, Any]:
        """Wait for a status and a result. The status is "died" if the process has ended."""
        if not self._ready:
            self._ready = any(line.endswith(READY) for line in self.popen.stdout)
        try:
            return pickle.load(self.popen.stdout)
        except (EOFError, pickle.UnpicklingError):
            return "died", None

    def read_traceback(self) -> str:
        """Return the traceback of a crash or a hang, if the worker has written one."""
        self._traceback_file.seek(0)
        return self._traceback_file.read(1 << 16).decode(errors="replace")

    def kill_as_hung(self) -> None:
        self.hung = True
        for _ in range(8):  # The worker's timer may be a little late in writing the traceback.
            time.sleep(POLL_SECONDS)
            if self.read_traceback():
                break
        system.kill_with_descendants(self.popen.pid)

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(2)
        code = self.popen.returncode or 0
        if code < 0:
            return f"signal {-code}, {signal.strsignal(-code)}"
        return f"exit code {code}"

    def close(self) -> None:
        """Release the pipes of a process that has been killed."""
        with suppress(OSError):  # A command may be left in the buffer.
            self.popen.stdin.close()
        self.popen.stdout.close()
        self.popen.wait()


class _HangDetector(threading.Thread):
    """A thread that kills a worker that will never answer, which ends the wait for the answer.

    A timeout on the pipe would be simpler, but pipes on Windows have none.

    Attributes:
        awaited: The worker that is being waited for, and the seconds that one environment may take.
    """

    def __init__(self) -> None:
        super().__init__(name="covey-hang-detector", daemon=True)
        self.awaited: tuple[_Process, float] | None = None
        self.finished = threading.Event()

    def run(self) -> None:
        last_awaited = None
        last_env = None
        waited = 0.0
        while not self.finished.wait(POLL_SECONDS):
            awaited = self.awaited
            if awaited is None:
                continue
            process, timeout = awaited
            current_env = process.current_env[0]
            if awaited is last_awaited and current_env == last_env:
                waited += POLL_SECONDS  # Unlike a clock, this leaves out time spent suspended.
            else:
                waited = 0.0
            last_awaited = awaited
            last_env = current_env

            if process.popen.poll() is not None:
                # The worker has died, but a process that it started may hold the pipe open.
                system.kill_with_descendants(process.popen.pid)
            elif waited >= timeout:
                process.kill_as_hung()


def _items_at(values: Sequence | np.ndarray | None, indices: list[int]) -> Any:
    if values is None:
        return None
    if isinstance(values, np.ndarray):
        return values[indices]  # One array is quicker to pickle than a list of its rows.
    return [values[index] for index in indices]


def _temporary_file(cleanup: ExitStack) -> IO[bytes]:
    return cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="covey-", buffering=0))
