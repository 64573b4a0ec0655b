"""Starts child processes, and a watchdog process that ends them when their parent ends."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from covey.core import system

_CALL_FUNCTION = """
import importlib, json, sys
sys.path[:], module, function, arguments = json.loads(sys.argv.pop())
getattr(importlib.import_module(module), function)(*arguments)
"""


def python_command(module: str, function: str, *arguments: Any) -> list[str]:
    """Return the command that calls a function in a new Python process with this import path.

    Unlike multiprocessing, the new process never imports the user's script again.
    """
    call = [[str(folder) for folder in sys.path], module, function, arguments]
    return [sys.executable, "-uPc", _CALL_FUNCTION, json.dumps(call)]


@contextmanager
def watchdog(pids: list[int], files: list[str]) -> Iterator[None]:
    """Kill `pids` and their descendants when the block ends, or when this process is killed.

    A separate watchdog process does the killing. So a child that is stuck in native code dies too,
    as does any simulator that the child started. If this process is killed, the watchdog also
    deletes `files`.
    """
    process = subprocess.Popen(
        python_command(__name__, "run_watchdog", pids),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        **system.new_process_group(),
    )
    assert process.stdin
    # The list of files can be too long for a command line on Windows.
    process.stdin.write(json.dumps(files).encode() + b"\n")
    process.stdin.flush()
    try:
        yield
    finally:
        process.communicate(b"stop\n")


def run_watchdog(pids: list[int]) -> None:
    """Wait for the parent's second line, and clean up. A killed parent sends no such line."""
    system.ignore_requests_to_stop()
    files = json.loads(sys.stdin.buffer.readline() or "[]")
    parent_is_alive = sys.stdin.buffer.readline()
    for pid in pids:
        system.kill_with_descendants(pid)
    if not parent_is_alive:
        for name in files:
            with suppress(OSError):  # Windows deletes temporary files itself.
                os.unlink(name)
