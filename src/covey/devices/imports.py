"""The code that this process has imported, and whether it is the code that another process had."""

import importlib.util
import os
import sys
import sysconfig
import time
from functools import cache
from pathlib import Path

import psutil

Stamp = tuple[int, int, int]
"""When a file and its metadata last changed, in nanoseconds, and its size."""
Snapshot = dict[str, tuple[str, Stamp]]
"""The file of each module, with its stamp."""

_SITE_FOLDERS = {"site-packages", "dist-packages"}
_COVEY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def snapshot() -> Snapshot | None:
    """Describe the imported code. Return None if its files do not say what it does.

    That is so if a file was edited after this process began. It is also so if a module is not
    covey's, Python's or an installed package's: the user's own code, such as a fork on PYTHONPATH
    or an editable install, may read anything.
    """
    files = imported_files()
    if not all(_is_installed(name, file) for name, file in files.items()):
        return None
    stamps = {name: (file, _stamp(file)) for name, file in files.items()}
    began = 1e9 * psutil.Process().create_time()
    now = time.time_ns()
    if any(began < changed <= now for _, stamp in stamps.values() for changed in stamp[:2]):
        return None
    return stamps


def matches(earlier: Snapshot) -> bool:
    """Say whether this process has the code of an `earlier` one, or would import that code."""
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
    """Return each module's file. Reading `__dict__` keeps a lazy module from loading."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in sys.modules.copy().items()
    }
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _is_installed(name: str, file: str) -> bool:
    if name in ("__main__", "__mp_main__") or name in sys.stdlib_module_names:
        return True
    if file.startswith((_COVEY, _STANDARD_LIBRARY)):
        return True
    return not _SITE_FOLDERS.isdisjoint(file.split(os.sep))


def _is_shadowed(name: str, file: str) -> bool:
    """Say whether importing the package `name` would now load another file."""
    if "." in name or name in sys.modules:
        return False
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.has_location and spec.origin != file


@cache
def _stamp(file: str) -> Stamp:
    """Stamp a file once in a process, since a later edit does not change what it has loaded."""
    try:
        status = os.stat(file)
    except OSError:
        return -1, -1, -1
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size
