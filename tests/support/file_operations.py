"""Acting before each operation on a file, to simulate a fault or a kill there."""

import os
import sys
from contextlib import contextmanager

_watchers = []
_CHANGES = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate", "os.scandir")
sys.addaudithook(
    lambda event, given: _watchers and event in _CHANGES and _watchers[0](event, given)
)


@contextmanager
def at_each_file_operation(folder, act):
    """Call `act` before each operation of Python's on a file in `folder`. It may raise."""

    def watch(event, given):
        inside = os.path.abspath(str(given[0])).startswith(os.path.abspath(folder))
        if inside or (event in ("os.remove", "os.rmdir") and given[1] not in (None, -1)):
            _watchers.clear()
            try:
                act()
            finally:
                _watchers.append(watch)

    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.clear()
