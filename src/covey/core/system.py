"""What covey asks of the operating system.

Only this module may use names that Linux, macOS or Windows lacks.
"""

import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

WINDOWS = sys.platform == "win32"
PARTIAL = ".partial"
"""How the hidden name of a file or folder ends while covey is writing or deleting it."""
GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

_HAS_PROCESS_GROUPS = hasattr(os, "killpg") and hasattr(signal, "SIGKILL")
_FILE_IN_USE = (5, 32)
"""Windows' error codes for a file that another process has open."""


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
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def rename(source: Path, target: Path) -> Path:
    """Rename over any file at `target`. On Windows, wait a few seconds for readers to close it."""
    for _ in range(100):
        try:
            return source.replace(target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _FILE_IN_USE:
                raise
            time.sleep(0.05)
    return source.replace(target)


def link(path: Path, target: Path) -> None:
    """Make `path` lead to a folder, or to a file that is only read."""
    if sys.platform != "win32":
        path.symlink_to(target)
    elif target.is_dir():  # Ordinary users of Windows may make junctions, but not symbolic links.
        import _winapi

        _winapi.CreateJunction(str(target), str(path))
    else:
        shutil.copyfile(target, path)


def open_temporary(name: str) -> IO[bytes]:
    """Open another process's `NamedTemporaryFile`, which Windows allows only with this flag."""
    return open(os.open(name, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "r+b", buffering=0)


def shell_word(path: str | Path) -> str:
    """Quote a path for a command that the user may paste into their shell."""
    return subprocess.list2cmdline([path]) if WINDOWS else shlex.quote(str(path))


def own_process_group() -> dict[str, Any]:
    """Return the options of `Popen` that keep the terminal's Ctrl-C from a child."""
    if _HAS_PROCESS_GROUPS:
        return {"process_group": 0}
    return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


def kill_with_descendants(pid: int) -> None:
    """Kill a process that was started with `own_process_group`, and all that it has started."""
    if _HAS_PROCESS_GROUPS:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies.
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.terminate()  # On Windows, no process can catch this.


def ignore_requests_to_stop() -> None:
    """Leave it to this process's parent to decide when it ends."""
    numbers = [signal.SIGINT]
    if _HAS_PROCESS_GROUPS:
        numbers.append(signal.SIGTERM)
    for number in numbers:
        signal.signal(number, lambda *_: None)  # Children would inherit SIG_IGN.
    on_hang_up(lambda *_: None)


def on_hang_up(handler: Callable[[int, Any], None]) -> None:
    """Handle the loss of the terminal, unless nohup ignores it or the system does not signal it."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def schedule_as_batch() -> None:
    """On Linux, keep this process from taking the core of the one that has just woken it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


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
    with suppress(ImportError):  # Windows has no such limits.
        import resource

        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limits.append([max(limit - taken, 0)])
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files of each control group above this process. "" is version 2's."""
    lines = os.fsdecode(OWN_GROUPS.read_bytes()).splitlines() if OWN_GROUPS.exists() else []
    for _, controllers, own in (line.split(":", 2) for line in lines):
        for group in (
            [Path(own), *Path(own).parents] if controller in controllers.split(",") else ()
        ):
            folder = GROUPS / controller / group.relative_to("/")
            with suppress(OSError, ValueError):  # No limit is "max" or -1.
                numbers = [int(x) for name in files for x in (folder / name).read_bytes().split()]
                yield from [numbers] * (numbers[0] > 0)
