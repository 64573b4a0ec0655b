"""What the command changes for the whole process. The library itself changes none of it."""

import gc
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from threading import Event, Timer
from typing import Any

import jax
import platformdirs
import typer
from rich.console import Console

from covey.core.errors import DivergedError, EnvError, InputError, StorageError
from covey.devices.mesh import use_all_cores

INTERRUPTED = 130
PATIENCE = 30
"""The seconds that a process waits for another that has fallen silent."""

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
"""For progress and messages. It prints text as it is, since much of that is the user's."""


def prepare(*, deterministic: bool = False) -> None:
    """Use every core, and keep compiled programs for next time."""
    if deterministic:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true"
    use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = os.environ.get("XDG_CACHE_HOME") or platformdirs.user_cache_dir()
        jax.config.update("jax_compilation_cache_dir", os.path.join(cache, "covey", "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Lowering is quicker without them.
    gc.freeze()  # Tracing makes much garbage; spare the collector all that has been imported.


def join_cluster() -> None:
    """Join the other tasks of a Slurm step, or the processes that COVEY_PROCESSES counts."""
    environ = os.environ
    try:
        count = int(environ.get("COVEY_PROCESSES") or environ.get("SLURM_STEP_NUM_TASKS") or 1)
        if count <= 1:
            return
        place: dict[str, Any] = {"cluster_detection_method": "slurm"}
        if environ.get("COVEY_PROCESSES"):
            host, port = environ["COVEY_COORDINATOR"].rsplit(":", 1)
            place = {
                "cluster_detection_method": "deactivate",
                "coordinator_address": f"{host}:{int(port)}",
                "num_processes": count,
                "process_id": range(count).index(int(environ["COVEY_PROCESS"])),
            }
    except (KeyError, ValueError) as error:
        raise InputError(
            "COVEY_PROCESSES=N needs COVEY_PROCESS, from 0 to N − 1, and "
            f"COVEY_COORDINATOR=HOST:PORT, a free port on process 0's host ({error})."
        ) from error
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot run while JAX waits.
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    hint = f"Waiting for all {count} processes to join. To train alone, set COVEY_PROCESSES=1."
    (waiting := Timer(PATIENCE, console.print, [hint])).start()
    try:
        jax.distributed.initialize(
            **place, heartbeat_timeout_seconds=PATIENCE, shutdown_timeout_seconds=PATIENCE
        )
    finally:
        waiting.cancel()


def catch_interrupts() -> Event:
    """An event that Ctrl-C and SIGTERM set. Another signal, a second or more later, ends all.

    Some tools signal both a process and its group, so two at once count as one.
    """
    asked, times = Event(), []

    def handle(number: int, frame: Any) -> None:
        times.append(time.monotonic())
        asked.set()
        if times[-1] - times[0] > 1:
            os.write(2, b"\nStopped without a new checkpoint.\n")
            os._exit(INTERRUPTED)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return asked


@contextmanager
def reporting() -> Iterator[None]:
    """Turn expected errors into one message and an exit code, and keep standard output clean."""
    warnings.showwarning = lambda message, *_, **__: console.print(f"Warning: {message}")
    try:
        with redirect_stdout(sys.stderr), _native_output_diverted():
            yield
    except (InputError, DivergedError, EnvError, StorageError) as error:
        console.print(f"Error: {error}", style="red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@contextmanager
def _native_output_diverted() -> Iterator[None]:
    """Libraries such as Gloo write straight to file descriptor 1."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
