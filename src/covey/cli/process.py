"""What the command changes for the whole process: signals, warnings, output and exit codes.

The library itself changes none of these.
"""

import os
import re
import signal
import stat
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from threading import Event
from typing import Any

import typer

from covey.cli.console import console, print_error
from covey.core.errors import DivergedError, EnvError, InputError, StorageError
from covey.core.system import on_hang_up

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130

_STDOUT = 1
_STDERR = 2


def prepare(*, deterministic: bool = False) -> None:
    """Import JAX and set it up. Commands call this late, so that help and errors come quickly."""
    if deterministic:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true"
    from covey.cli import backend

    backend.set_up()


def catch_interrupts() -> Event:
    """Return an event that is set by Ctrl-C, SIGTERM or the loss of the terminal.

    A second Ctrl-C or SIGTERM ends the process at once. Some tools signal both a process and its
    group, so two signals within a second count as one.
    """
    stop = Event()
    first_signal_time: float | None = None

    def interrupt(number: int, frame: Any) -> None:
        nonlocal first_signal_time
        if first_signal_time is None:
            first_signal_time = time.monotonic()
        stop.set()
        if time.monotonic() - first_signal_time > 1:
            os.write(_STDERR, b"\nStopped without a new checkpoint.\n")
            os._exit(INTERRUPTED)

    def hang_up(number: int, frame: Any) -> None:
        stop.set()
        for stream in (_STDOUT, _STDERR):  # Writing to a terminal that has gone would fail.
            if stat.S_ISCHR(os.fstat(stream).st_mode):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)

    on_hang_up(hang_up)
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    return stop


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an expected error into one message and an exit code.

    Anything that is printed inside the block goes to standard error.
    """
    warnings.showwarning = lambda message, *_, **__: _show_warning(str(message))
    try:
        with redirect_stdout(sys.stderr), _redirect_native_stdout():
            yield
    except (InputError, DivergedError, EnvError, StorageError) as error:
        print_error(str(error))
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except (RuntimeError, ValueError) as error:
        if not _is_lost_connection(error):
            raise
        print_error(
            "another process of this run has died or is cut off, so this one stops too. "
            f"Resume the run to continue. ({str(error).splitlines()[0]:.200})"
        )
        os._exit(FAILED)  # A normal exit would wait for the lost process.


def _is_lost_connection(error: Exception) -> bool:
    """Return whether the error says that another process of a distributed run is unreachable."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        return False
    return re.search("(?i)gloo|nccl|coordinat|heartbeat", str(error)) is not None


def _show_warning(message: str) -> None:
    """Print a warning. If JAX warns of a damaged cache entry, delete the entry instead."""
    damaged = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", message)
    if not damaged:
        console.print(f"Warning: {message}")
        return
    # JAX never replaces an entry that it cannot read, so it would warn on every run.
    cache = Path(sys.modules["jax"].config.values["jax_compilation_cache_dir"])
    for entry in cache.glob(f"{damaged[1]}-*-cache"):
        with suppress(OSError):
            entry.unlink()


@contextmanager
def _redirect_native_stdout() -> Iterator[None]:
    """Redirect the file descriptor too, since native libraries such as Gloo write to it."""
    original = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        os.dup2(original, _STDOUT)
        os.close(original)
