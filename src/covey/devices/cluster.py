"""One run across several processes, which all take the same steps. Alone, all this does nothing."""

import time
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils

from covey.core.errors import InputError


def leads() -> bool:
    """Whether this is the one process that logs, and writes all files but the checkpoints."""
    return jax.process_index() == 0


def agree(*values: int) -> list[int]:
    """The largest of each value over all processes. It waits until all have got here."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


def clock() -> int:
    """The same time of day in all processes, in seconds since the epoch."""
    return 2**31 + agree(int(time.time()) - 2**31)[0]  # Shifted, to fit 32 bits until 2106.


def meet() -> None:
    agree(0)


def check_same(text: str) -> None:
    digest = zlib.crc32(text.encode()) >> 1
    if agree(digest, -digest) != [digest, -digest]:
        raise InputError(
            f"{jax.process_count()} processes have joined to train one run, but their settings, "
            "folders or checkpoints differ. Give all the same command and a shared folder, or keep "
            "them apart with COVEY_PROCESSES=1."
        )


def to_host(array: jax.Array) -> np.ndarray:
    """A copy of the whole array, wherever its parts lie."""
    if not array.is_fully_addressable:
        return np.array(multihost_utils.process_allgather(array, tiled=True))
    host = np.empty(array.shape, array.dtype)
    for shard in array.addressable_shards:
        host[shard.index] = shard.data
    return host


def to_devices(array: np.ndarray, sharding: jax.NamedSharding) -> jax.Array:
    """Each process copies its own devices' parts."""
    places = sharding.addressable_devices_indices_map(array.shape).items()
    parts = [jax.device_put(array[index], device, may_alias=False) for device, index in places]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)
