"""Compiled programs, kept for the next process under what they were made from.

JAX's own cache knows a program by its text, so it saves the compiling but not the tracing. This
one is for programs that the settings and the installed code alone decide. With each it keeps the
state of every file that had been imported, and it serves none once one of those has changed.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
import psutil
from jax.experimental import serialize_executable

KEPT = 60
"""How many programs. Those that were used longest ago go first."""


@dataclass(frozen=True)
class Shelf:
    """The programs of one `origin`: a text that says all that they depend on, besides code.

    Attributes:
        folder: Where all shelves are. Only the command sets it, as a script can change code.
    """

    folder: ClassVar[Path | None] = None
    origin: str
    devices: tuple[Any, ...]

    def find(self, name: str) -> Callable[[], jax.stages.Compiled] | None:
        """A function that loads the program, if it is there, whole and up to date."""
        try:
            content = (path := self._path(name)).read_bytes()
            path.touch()
        except OSError:
            return None
        if hashlib.sha256(content[32:]).digest() != content[:32]:
            return None
        files, program = pickle.loads(content[32:])
        now = {module: file for module, (file, _) in files.items()} | _imported()
        if any((now[module], _as_found(now[module])) != then for module, then in files.items()):
            return None
        load = partial(serialize_executable.deserialize_and_load, execution_devices=self.devices)
        return lambda: load(*pickle.loads(program))

    def keep(self, name: str, compiled: jax.stages.Compiled) -> None:
        """Unless it cannot be written, or a file has been edited since this process began."""
        files = {module: (file, _changed_at(file)) for module, file in _imported().items()}
        if max(changed for _, changed in files.values()) > 1e9 * psutil.Process().create_time():
            return
        with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
            _Pickler(program := io.BytesIO()).dump(serialize_executable.serialize(compiled))
            content = pickle.dumps((files, program.getvalue()))
            (path := self._path(name)).parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(file.name, path)
            for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
                old.unlink()

    def _path(self, name: str) -> Path:
        assert self.folder
        facts = (
            (self.origin, name, _imported().get("__main__"), sys.executable, sys.version),
            (platform.node(), np.show_config("dicts").get("SIMD Extensions")),
            [(each.id, each.device_kind, each.client.platform_version) for each in self.devices],
            sorted(jax.config.values.items()),
            sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "COVEY_"))),
        )
        return self.folder / hashlib.sha256(ascii(facts).encode()).hexdigest()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Equinox knows its mark for a module's absent field by identity, so that goes by name."""
        kind = type(value)
        is_mark = kind.__name__ == "_Missing" and kind.__module__.startswith("equinox")
        return "MISSING" if is_mark else NotImplemented


def _imported() -> dict[str, str]:
    """Each module's file. Going by `vars` keeps a lazy module from loading."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__")
        for name, module in sys.modules.copy().items()
    }
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _changed_at(file: str) -> int:
    """In nanoseconds. Unlike the time of modification, no tool can set this back."""
    try:
        return os.stat(file).st_ctime_ns
    except OSError:
        return -1


_as_found = cache(_changed_at)
