"""Snapshots of the imported code, which show whether a cached program is still up to date."""

import importlib.util
import os
import sys
import sysconfig
import time
from functools import cache
from pathlib import Path

import psutil

Stamp = tuple[int, int, int]
"""A file's modification time and metadata change time, in nanoseconds, and its size."""
Snapshot = dict[str, tuple[str, Stamp]]
"""Each imported module's file and the stamp of that file, by the module's name."""

_SITE_FOLDERS = {"site-packages", "dist-packages"}
_COVEY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def snapshot() -> Snapshot | None:
    """Describe the imported code. Return None if the files do not determine what the code does.

    That happens if a file was edited after this process began. It also happens if a module does not
    belong to covey, to Python or to an installed package. Such a module is the user's code, like a
    fork on PYTHONPATH or an editable install, and may read any other file.
    """
    files = imported_files()
    if not all(_is_tracked(name, file) for name, file in files.items()):
        return None
    modules = {name: (file, _stamp(file)) for name, file in files.items()}
    process_start = 1e9 * psutil.Process().create_time()
    now = time.time_ns()
    for _, (modified, metadata_changed, _) in modules.values():
        if process_start < modified <= now or process_start < metadata_changed <= now:
            return None
    return modules


def matches(earlier: Snapshot) -> bool:
    """Return whether this process has the code of an `earlier` snapshot, or would import it."""
    current = snapshot()
    if current is None:
        return False
    for name, (file, stamp) in earlier.items():
        if name in current:
            if current[name] != (file, stamp):
                return False
        elif _stamp(file) != stamp or _is_shadowed(name, file):
            return False
    return True


def installations() -> list[Stamp]:
    """Stamp the folders of installed packages, which any install, upgrade or removal changes."""
    return [_stamp(folder) for folder in sys.path if Path(folder).name in _SITE_FOLDERS]


def imported_files() -> dict[str, str]:
    """Return each imported module's file, by the module's name."""
    # Reading `__dict__`, and not the attribute, keeps a lazy module from loading.
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in sys.modules.copy().items()
    }
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _is_tracked(name: str, file: str) -> bool:
    """Return whether file stamps and `installations` would reveal a change to this module.

    This is looser than `covey.core.plugins.is_installed`, which decides what code to trust. It
    accepts the main script, and any folder named site-packages, as `installations` stamps them all.
    """
    if name in ("__main__", "__mp_main__") or name in sys.stdlib_module_names:
        return True
    if file.startswith((_COVEY, _STANDARD_LIBRARY)):
        return True
    return not _SITE_FOLDERS.isdisjoint(file.split(os.sep))


def _is_shadowed(name: str, file: str) -> bool:
    """Return whether importing the top-level package `name` would load a file other than `file`."""
    if "." in name or name in sys.modules:
        return False
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.has_location and spec.origin != file


@cache
def _stamp(file: str) -> Stamp:
    """Stamp a file once in a process, because a later edit does not change the loaded code."""
    try:
        status = os.stat(file)
    except OSError:
        return -1, -1, -1
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
