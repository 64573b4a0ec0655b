"""What covey asks of the operating system."""

import math
import os
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

PARTIAL = ".partial"
"""How the hidden name of a file or folder ends while covey is writing or deleting it."""
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def replace_file(path: Path, content: bytes) -> None:
    """Write under another name and then rename, so that a kill never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path = path.resolve()  # A link is written through.
    partial = path.with_name(f".{path.name[:50]}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def in_background(work: Callable[[], Any]) -> Future:
    """Start `work` on a thread of its own."""
    threads = ThreadPoolExecutor(1)
    future = threads.submit(work)
    threads.shutdown(wait=False)
    return future


def cores() -> int:
    """How many this process may use, under its affinity and any container's or job's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([count, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_bytes() -> int:
    """How much this process may use, under its own limits and any container's or job's."""
    import psutil  # Workers import this file, and have no use for it.

    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    used = psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append([max(limit - taken, 0)])
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files of each control group above this process. "" is version 2's."""
    lines = OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []
    for _, controllers, own in (line.split(":", 2) for line in lines):
        for group in (
            [Path(own), *Path(own).parents] if controller in controllers.split(",") else ()
        ):
            folder = GROUPS / controller / group.relative_to("/")
            with suppress(OSError, ValueError):  # No limit is "max" or -1.
                numbers = [int(x) for name in files for x in (folder / name).read_text().split()]
                yield from [numbers] * (numbers[0] > 0)
