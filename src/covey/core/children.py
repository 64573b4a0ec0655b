"""Child processes that run a function of covey's, and a warden that ends them with their parent."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from covey.core import system

_BOOT = """
import importlib, json, sys
sys.path[:], module, function, arguments = json.loads(sys.argv.pop())
getattr(importlib.import_module(module), function)(*arguments)
"""


def python_command(module: str, function: str, *arguments: Any) -> list[str]:
    """Return the command that calls a function in a new Python, which finds the same modules.

    Unlike multiprocessing, it never imports the user's script again.
    """
    call = [[str(folder) for folder in sys.path], module, function, arguments]
    return [sys.executable, "-uPc", _BOOT, json.dumps(call)]


@contextmanager
def warden(pids: list[int], files: list[str]) -> Iterator[None]:
    """Kill `pids` and their descendants when the block ends, or this process, however it does.

    A separate process does that, so a child that is stuck in native code dies too, as does any
    simulator that it has started. If this process is killed, that one also deletes `files`.
    """
    process = subprocess.Popen(
        python_command(__name__, "guard", pids),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        **system.own_process_group(),
    )
    assert process.stdin
    process.stdin.write(json.dumps(files).encode() + b"\n")  # Too long for Windows' command line.
    process.stdin.flush()
    try:
        yield
    finally:
        process.communicate(b"stop\n")


def guard(pids: list[int]) -> None:
    """Be the warden. Its input ends without a second line if the parent has been killed."""
    system.ignore_requests_to_stop()
    files = json.loads(sys.stdin.buffer.readline() or "[]")
    parent_is_alive = sys.stdin.buffer.readline()
    for pid in pids:
        system.kill_with_descendants(pid)
    if not parent_is_alive:
        for name in files:
            with suppress(OSError):  # Windows deletes them itself.
                os.unlink(name)
