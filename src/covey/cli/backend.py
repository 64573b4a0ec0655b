"""How the command sets JAX up, alone or as one of several processes."""

import os
import re
import signal
from pathlib import Path
from threading import Timer
from typing import Any

import jax
import platformdirs

from covey.cli.process import console
from covey.core.errors import InputError
from covey.devices.executables import ExecutableCache
from covey.devices.mesh import use_all_cores

PATIENCE = 30
"""The seconds that a process waits for another that has fallen silent."""


def set_up() -> None:
    """Use every core, and keep compiled programs for next time."""
    use_all_cores()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = os.environ.get("XDG_CACHE_HOME") or platformdirs.user_cache_dir()
        jax.config.update("jax_compilation_cache_dir", os.path.join(cache, "covey", "compiled"))
        if jax.config.values["jax_enable_compilation_cache"]:
            ExecutableCache.folder = Path(cache, "covey", "programs")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Every result is awaited at once.
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Lowering is quicker without them.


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
        if re.fullmatch("[^,]+", environ.get("CUDA_VISIBLE_DEVICES", "")):
            place["local_device_ids"] = [0]  # JAX would look for GPU number SLURM_LOCALID.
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
