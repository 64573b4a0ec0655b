"""Sets JAX up for the command, which may be one of several processes that train one run."""

import os
import re
import signal
from pathlib import Path
from threading import Timer
from typing import Any

import jax
import platformdirs

from covey.cli.console import console
from covey.core.errors import InputError
from covey.devices.executables import ExecutableCache
from covey.devices.mesh import use_all_cores

_TIMEOUT_SECONDS = 30
"""How long a process waits for another process that has stopped answering."""


def set_up() -> None:
    """Use every core, and cache compiled programs for later runs."""
    use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = os.environ.get("XDG_CACHE_HOME") or platformdirs.user_cache_dir()
        jax.config.update("jax_compilation_cache_dir", os.path.join(cache, "covey", "compiled"))
        if jax.config.values["jax_enable_compilation_cache"]:
            ExecutableCache.folder = Path(cache, "covey", "programs")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Every result is awaited at once.
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Tracebacks slow down lowering.


def join_cluster() -> None:
    """Join the other tasks of a Slurm step, or the processes that COVEY_PROCESSES counts."""
    try:
        count = int(
            os.environ.get("COVEY_PROCESSES") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1
        )
        if count <= 1:
            return
        options = _cluster_options(count)
    except (KeyError, ValueError) as error:
        raise InputError(
            "COVEY_PROCESSES=N needs COVEY_PROCESS, from 0 to N − 1, and "
            f"COVEY_COORDINATOR=HOST:PORT, a free port on process 0's host ({error})."
        ) from error
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot run while JAX waits.
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    hint = f"Waiting for all {count} processes to join. To train alone, set COVEY_PROCESSES=1."
    reminder = Timer(_TIMEOUT_SECONDS, console.print, [hint])
    reminder.start()
    try:
        jax.distributed.initialize(
            **options,
            heartbeat_timeout_seconds=_TIMEOUT_SECONDS,
            shutdown_timeout_seconds=_TIMEOUT_SECONDS,
        )
    finally:
        reminder.cancel()


def _cluster_options(count: int) -> dict[str, Any]:
    """Return the arguments of `jax.distributed.initialize` that place this process."""
    options: dict[str, Any] = {"cluster_detection_method": "slurm"}
    if os.environ.get("COVEY_PROCESSES"):
        host, port = os.environ["COVEY_COORDINATOR"].rsplit(":", 1)
        process_id = int(os.environ["COVEY_PROCESS"])
        if not 0 <= process_id < count:
            raise ValueError(f"{process_id} is not in range")
        options = {
            "cluster_detection_method": "deactivate",
            "coordinator_address": f"{host}:{int(port)}",
            "num_processes": count,
            "process_id": process_id,
        }
    sees_one_gpu = re.fullmatch("[^,]+", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    if sees_one_gpu:
        options["local_device_ids"] = [0]  # JAX would look for GPU number SLURM_LOCALID.
    return options
