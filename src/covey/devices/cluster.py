"""Coordination among the processes that train one run together, usually on several machines.

All the processes take the same steps, so each must call these functions at the same points. With a
single process, nothing here communicates or waits.
"""

import time
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils

from covey.core.errors import InputError


def is_main_process() -> bool:
    """Return whether this is the main process, which logs and writes all files but checkpoints."""
    return jax.process_index() == 0


def max_over_processes(*values: int) -> list[int]:
    """Wait for all the processes, and return the maximum of each value over the processes."""
    if jax.process_count() == 1:
        return list(values)
    by_process = multihost_utils.process_allgather(np.array(values, np.int32))
    return by_process.max(0).tolist()


def clock() -> int:
    """Return the time in seconds since the epoch. Every process gets the same answer."""
    offset = 2**31  # With this subtracted, the time fits a signed 32-bit integer until 2106.
    (shifted_time,) = max_over_processes(int(time.time()) - offset)
    return shifted_time + offset


def barrier() -> None:
    """Wait until all the processes have reached this point."""
    max_over_processes(0)


def check_same(text: str) -> None:
    """Raise an error unless every process passes the same description of the run."""
    checksum = zlib.crc32(text.encode()) >> 1
    largest, negated_smallest = max_over_processes(checksum, -checksum)
    if largest != -negated_smallest:
        raise InputError(
            f"{jax.process_count()} processes have joined to train one run, but their settings, "
            "folders or checkpoints differ. Give them all the same command and a shared folder, or "
            "let each train by itself with COVEY_PROCESSES=1."
        )


def to_host(array: jax.Array | np.ndarray) -> np.ndarray:
    """Copy a whole array into NumPy, whichever devices and processes hold its parts."""
    if isinstance(array, np.ndarray):
        return array.copy()
    if not array.is_fully_addressable:
        return np.array(multihost_utils.process_allgather(array, tiled=True))
    host_array = np.empty(array.shape, array.dtype)
    for shard in array.addressable_shards:
        host_array[shard.index] = shard.data
    return host_array


def to_devices(array: np.ndarray, sharding: jax.NamedSharding) -> jax.Array:
    """Copy a NumPy array to the devices. Each process copies the parts that its devices hold."""
    indices = sharding.addressable_devices_indices_map(array.shape)
    parts = [
        jax.device_put(array[index], device, may_alias=False) for device, index in indices.items()
    ]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)
