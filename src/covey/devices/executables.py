"""Compiled programs, kept for the next process under a key that says what they were made from.

JAX's own cache knows a program by its text, so it saves the compiling but not the tracing. This
one saves both. With each program it keeps the state of every file that had been imported, and it
serves none once one of those has changed.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from covey.devices import imports

KEPT = 200
"""How many files: up to two for a program. Those that were used longest ago go first."""

_thread = threading.local()


@dataclass(frozen=True)
class ExecutableCache:
    """The programs that share a `key`: a text that says all that they close over, besides code.

    Attributes:
        folder: Where all programs are kept. Only the command sets it, as a script can change code.
    """

    folder: ClassVar[Path | None] = None
    key: str
    devices: tuple[Any, ...]

    def find(self, name: str) -> Callable[[], jax.stages.Compiled] | None:
        """Return a function that loads the program, if it is there, whole and up to date."""
        if not (entry := _read(self._entry(name))):
            return None
        modules, executable, trees = pickle.loads(entry)
        if not imports.matches(modules):
            return None
        if not (code := _read(executable)):
            return None
        load = partial(serialize_executable.deserialize_and_load, execution_devices=self.devices)
        return lambda: load(code, *pickle.loads(trees))

    def compile(self, name: str, lowered: jax.stages.Lowered, options: dict) -> jax.stages.Compiled:
        """Compile a program, and keep it if a later process can tell that it has the same code."""
        _thread.from_cache = False
        compiled = lowered.compile(options)
        with suppress(Exception):  # Not all programs can be kept: one with a callback cannot.
            code, *structures = serialize_executable.serialize(compiled)
            inputs = jax.tree.leaves(compiled.input_shardings, lambda x: x is None)
            used = [x is not None for x in inputs], jax.tree.leaves(compiled.args_info)
            executable = self._path(lowered.as_text(), used, options, jaxlib.__version__)
            # What JAX's cache gave cannot be written out whole. It is here if it was made here.
            if not _thread.from_cache:
                _write(executable, code)
            if modules := imports.snapshot():
                _Pickler(trees := io.BytesIO()).dump(structures)
                _write(self._entry(name), pickle.dumps((modules, executable, trees.getvalue())))
        return compiled

    def _entry(self, name: str) -> Path:
        """`covey` and `python -m covey` import different files, and share only the executables."""
        script = imports.imported_files().get("__main__")
        return self._path(self.key, name, script, sys.executable, imports.installations())

    def _path(self, *what: Any) -> Path:
        assert self.folder
        facts = (
            (what, sys.version),
            (platform.node(), np.show_config("dicts").get("SIMD Extensions")),
            [(each.id, each.device_kind, each.client.platform_version) for each in self.devices],
            sorted(jax.config.values.items()),
            sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "COVEY_"))),
        )
        return self.folder / hashlib.sha256(ascii(facts).encode()).hexdigest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        path.touch()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def _write(path: Path, content: bytes) -> None:
    """Unlike `replace_file`: several processes may write one path at once, and no other user may
    read or change what will be unpickled."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(hashlib.sha256(content).digest() + content)
    os.replace(file.name, path)
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-KEPT]:
        old.unlink()


@jax.monitoring.register_event_listener
def _note_cache_hit(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _thread.from_cache = True


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Equinox knows its mark for a module's absent field by identity, so that goes by name."""
        kind = type(value)
        is_mark = kind.__name__ == "_Missing" and kind.__module__.startswith("equinox")
        return "MISSING" if is_mark else NotImplemented
