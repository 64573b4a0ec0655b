"""Starting worker processes, asking things of them, noticing their faults, and stopping them."""

import json
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from typing import IO, Any, NoReturn

import numpy as np

from covey.core.errors import EnvError

TICK = 0.25
"""Seconds between looks at a busy worker. Counting looks leaves out time spent suspended."""

# Unlike multiprocessing, this never imports the user's script again.
_BOOT = """
import json, sys
sys.path[:], files = json.loads(sys.argv.pop())
from covey.envs.host.worker import serve
serve(*files)
"""
# Its input closes when this process ends, however it does. It then kills each worker's group, and
# so also a worker stuck in native code, and any simulator that an environment has started.
_WARDEN = "trap '' INT TERM HUP; read _; kill -s KILL -- \"$@\" 2>/dev/null"


class _Process:
    def __init__(self, records: IO[bytes], files: ExitStack) -> None:
        progress, self.last_words = _scratch(files), _scratch(files)
        self.current = np.memmap(progress, np.int64, "w+", shape=1)
        self.connection, theirs = Pipe()
        files.enter_context(self.connection)
        self.answers = select.poll()
        self.answers.register(self.connection, select.POLLIN)
        with theirs:
            passed = [file.fileno() for file in (theirs, records, progress, self.last_words)]
            self.popen = subprocess.Popen(
                [sys.executable, "-uPc", _BOOT, json.dumps([list(map(str, sys.path)), passed])],
                env=os.environ | {"JAX_PLATFORMS": "cpu"},  # Or each would claim most of a GPU.
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for results.
                pass_fds=passed,
                process_group=0,
            )


class Workers:
    """`count` processes. Copy i belongs to process i mod `count`.

    Attributes:
        records: A nameless file that they all share, which the system frees with the last of them.
    """

    def __init__(self, count: int, label: str) -> None:
        self.label, files = label, ExitStack()
        self.stop = weakref.finalize(self, files.close)
        self.records = _scratch(files)
        self._processes = [_Process(self.records, files) for _ in range(count)]
        for process in self._processes:
            files.callback(process.popen.wait)
        groups = [f"-{process.popen.pid}" for process in self._processes]
        warden = ["/bin/sh", "-c", _WARDEN, "covey", *groups]
        files.enter_context(subprocess.Popen(warden, stdin=subprocess.PIPE, process_group=0))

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
                    with suppress(ConnectionError):  # A dead worker is reported below.
                        process.connection.send_bytes(pickle.dumps((command, mine, theirs, common)))
            return [self._answer(process, patience) for process in asked][-1]
        except BaseException:
            self.stop()
            raise

    def _answer(self, process: _Process, patience: float) -> Any:
        copy, waited = process.current[0], 0.0
        while not process.answers.poll(1000 * TICK):
            if process.popen.poll() is not None:  # A child of its own may hold the pipe open.
                self._died(process)
            copy, waited = process.current[0], waited + TICK if process.current[0] == copy else 0
            if waited >= patience:
                process.popen.send_signal(signal.SIGUSR1)
                with suppress(subprocess.TimeoutExpired):
                    process.popen.wait(2)
                advice = "If it is only slow, raise env.host.timeout."
                self._fail(process, f"hung: it gave no answer for {patience:g} seconds. {advice}")
        try:
            status, result = process.connection.recv()
        except (EOFError, ConnectionError):
            self._died(process)
        if status == "refused":
            raise result
        if status == "failed":
            self._fail(process, result)
        return result

    def _died(self, process: _Process) -> NoReturn:
        with suppress(subprocess.TimeoutExpired):
            process.popen.wait(2)
        code = process.popen.returncode or 0
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        self._fail(process, f"died with its worker process ({cause}).")

    def _fail(self, process: _Process, what: str) -> NoReturn:
        words = os.pread(process.last_words.fileno(), 1 << 16, 0).decode(errors="replace")
        message = f"{self.label} {process.current[0]} of the environment {what}\n\n{words}"
        raise EnvError(message.strip()) from None


def _scratch(files: ExitStack) -> IO[bytes]:
    return files.enter_context(tempfile.TemporaryFile())
