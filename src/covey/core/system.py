"""Files, processes, signals and resource limits, in a form that works on every system.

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
"""The suffix of a file's or folder's hidden name while covey is writing or deleting it."""
CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS = Path("/proc/self/cgroup")
"""The list of this process's Linux control groups, which set a container's or a job's limits."""

_HAS_PROCESS_GROUPS = hasattr(os, "killpg") and hasattr(signal, "SIGKILL")
_FILE_IN_USE = (5, 32)
"""Windows' error codes for a file that another process has open."""


def replace_file(path: Path, content: bytes) -> None:
    """Write under another name and then rename, so that a kill never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path = path.resolve()  # If the path is a link, its target is replaced.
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
    """Link `path` to a folder, or to a file that nobody will change, since Windows copies it."""
    if sys.platform != "win32":
        path.symlink_to(target)
    elif target.is_dir():  # Ordinary users of Windows may make junctions, but not symbolic links.
        import _winapi

        _winapi.CreateJunction(str(target), str(path))
    else:
        shutil.copyfile(target, path)


def open_temporary(name: str) -> IO[bytes]:
    """Open another process's `NamedTemporaryFile`, which Windows allows only with O_TEMPORARY."""
    flags = os.O_RDWR | getattr(os, "O_TEMPORARY", 0)
    return open(os.open(name, flags), "r+b", buffering=0)


def shell_quote(path: str | Path) -> str:
    """Quote a path for a command that the user may paste into their shell."""
    return subprocess.list2cmdline([path]) if WINDOWS else shlex.quote(str(path))


def new_process_group() -> dict[str, Any]:
    """Return the options of `Popen` that keep the terminal's Ctrl-C from reaching a child."""
    if _HAS_PROCESS_GROUPS:
        return {"process_group": 0}
    return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


def kill_with_descendants(pid: int) -> None:
    """Kill a process that was started with `new_process_group`, and all that it has started."""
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
    """Ignore Ctrl-C, SIGTERM and hang-ups, so that only the parent process ends this process."""
    signals = [signal.SIGINT]
    if _HAS_PROCESS_GROUPS:
        signals.append(signal.SIGTERM)
    for number in signals:
        signal.signal(number, lambda *_: None)  # Children would inherit SIG_IGN.
    on_hang_up(lambda *_: None)


def on_hang_up(handler: Callable[[int, Any], None]) -> None:
    """Handle the loss of the terminal, unless nohup ignores it or the system does not signal it."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def schedule_as_batch() -> None:
    """On Linux, keep this process from preempting the process that has just woken it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def in_background(work: Callable[[], Any]) -> Future:
    """Start `work` on a new thread."""
    threads = ThreadPoolExecutor(1)
    future = threads.submit(work)
    threads.shutdown(wait=False)
    return future


def cores() -> int:
    """Return how many cores this process may use, given its affinity and any CPU quota."""
    count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    quotas = _cgroup_limits("", "cpu.max")
    quotas += _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    for quota, period in quotas:
        count = min(count, math.ceil(quota / period))
    return count


def memory_bytes() -> int:
    """Return how much memory this process may use, given its limits and any container's."""
    import psutil  # Workers import this file, and do not need psutil.

    limits = [psutil.virtual_memory().total]
    limits += [limit for (limit,) in _cgroup_limits("", "memory.max")]
    limits += [limit for (limit,) in _cgroup_limits("memory", "memory.limit_in_bytes")]
    usage = psutil.Process().memory_info()
    with suppress(ImportError):  # Windows has no such limits.
        import resource

        for kind, used in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, usage.rss)):
            soft_limit, _ = resource.getrlimit(kind)
            if soft_limit != resource.RLIM_INFINITY:
                limits.append(max(soft_limit - used, 0))
    return min(limits)


def _cgroup_limits(controller: str, *files: str) -> list[list[int]]:
    """Return the numbers in `files` for each control group that limits this process.

    The controller "" stands for version 2 of control groups, which has a single hierarchy.
    """
    limits = []
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):  # A group with no limit has "max" or -1.
            words = [word for name in files for word in (folder / name).read_bytes().split()]
            numbers = [int(word) for word in words]
            if numbers[0] > 0:
                limits.append(numbers)
    return limits


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group, and of each group above it."""
    if not PROCESS_CGROUPS.exists():
        return
    for line in os.fsdecode(PROCESS_CGROUPS.read_bytes()).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for path in (Path(group), *Path(group).parents):
                yield CGROUP_ROOT / controller / path.relative_to("/")
