"""A cache on disk of compiled programs, which lets a later process start training quickly.

JAX's compilation cache identifies a program by its text, so it saves the compiling but not the
tracing. This cache saves both, because its key describes what the program was made from. It also
records the state of every imported file, and ignores a program once one of those files changes.

A program takes two files: the executable itself, and an entry that leads from the key to the
executable. Several entries can share one executable.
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
from pathlib import Path
from typing import Any, ClassVar

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from covey.devices import imports

MAX_FILES = 200
"""The number of files that the cache keeps. The least recently used files are deleted first."""
_CHECKSUM_BYTES = 32

_thread_state = threading.local()


@dataclass(frozen=True)
class ExecutableCache:
    """The cached programs that share one key.

    Attributes:
        folder: The folder that holds the whole cache, or None if caching is off. Only the `covey`
            command sets it, because a script could change code in ways that no file shows.
        key: A text that describes everything that the programs depend on, apart from their
            arguments and the imported code.
        devices: The devices that the programs run on.
    """

    folder: ClassVar[Path | None] = None
    key: str
    devices: tuple[Any, ...]

    def find(self, name: str) -> Callable[[], jax.stages.Compiled] | None:
        """Return a function that loads the program, or None if it is absent, damaged or stale."""
        entry = _read(self._entry_path(name))
        if not entry:
            return None
        modules, executable_path, pickled_trees = pickle.loads(entry)
        if not imports.matches(modules):
            return None
        executable = _read(executable_path)
        if not executable:
            return None

        def load() -> jax.stages.Compiled:
            input_tree, output_tree = pickle.loads(pickled_trees)
            return serialize_executable.deserialize_and_load(
                executable, input_tree, output_tree, execution_devices=self.devices
            )

        return load

    def compile(self, name: str, lowered: jax.stages.Lowered, options: dict) -> jax.stages.Compiled:
        """Compile a program, and store it in the cache if possible."""
        _thread_state.hit_jax_cache = False
        compiled = lowered.compile(options)
        with suppress(Exception):  # Some programs cannot be stored, such as those with a callback.
            self._store(name, lowered, compiled, options)
        return compiled

    def _store(
        self, name: str, lowered: jax.stages.Lowered, compiled: jax.stages.Compiled, options: dict
    ) -> None:
        executable, input_tree, output_tree = serialize_executable.serialize(compiled)
        shardings = jax.tree.leaves(compiled.input_shardings, lambda sharding: sharding is None)
        is_input_used = [sharding is not None for sharding in shardings]
        inputs = (is_input_used, jax.tree.leaves(compiled.args_info))
        executable_path = self._path(lowered.as_text(), inputs, options, jaxlib.__version__)
        # An executable that came from JAX's cache cannot be serialised completely. If this cache
        # was in use when that executable was first compiled, then the file is already here.
        if not _thread_state.hit_jax_cache:
            _write(executable_path, executable)

        modules = imports.snapshot()
        if modules:  # Without a snapshot, a later process could not tell that its code is the same.
            trees = io.BytesIO()
            _TreePickler(trees).dump([input_tree, output_tree])
            entry = pickle.dumps((modules, executable_path, trees.getvalue()))
            _write(self._entry_path(name), entry)

    def _entry_path(self, name: str) -> Path:
        # `covey` and `python -m covey` import different files, so each has separate entries.
        script = imports.imported_files().get("__main__")
        return self._path(self.key, name, script, sys.executable, imports.installations())

    def _path(self, *identity: Any) -> Path:
        """Return a path named by a hash of `identity`, the machine and the settings of JAX."""
        assert self.folder
        machine = (platform.node(), np.show_config("dicts").get("SIMD Extensions"))
        devices = [
            (device.id, device.device_kind, device.client.platform_version)
            for device in self.devices
        ]
        jax_settings = sorted(jax.config.values.items())
        variables = sorted(
            (name, value)
            for name, value in os.environ.items()
            if name.startswith(("XLA_", "COVEY_"))
        )
        description = ascii((identity, sys.version, machine, devices, jax_settings, variables))
        return self.folder / hashlib.sha256(description.encode()).hexdigest()


def _read(path: Path) -> bytes | None:
    """Return a file's content and mark the file as used. Return None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
        path.touch()
    except OSError:
        return None
    checksum = stored[:_CHECKSUM_BYTES]
    content = stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _write(path: Path, content: bytes) -> None:
    """Write a file atomically, with a checksum, and delete the least recently used files.

    `replace_file` would not do here. Several processes may write one path at once, and no other
    user may be able to read or change a file that will be unpickled.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(hashlib.sha256(content).digest() + content)
    os.replace(file.name, path)
    oldest_first = sorted(path.parent.iterdir(), key=os.path.getmtime)
    for old_path in oldest_first[:-MAX_FILES]:
        old_path.unlink()


@jax.monitoring.register_event_listener
def _record_jax_cache_hit(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _thread_state.hit_jax_cache = True


class _TreePickler(pickle.Pickler):
    """A pickler for the structure of pytrees that contain Equinox modules."""

    def reducer_override(self, value: Any) -> Any:
        """Pickle Equinox's sentinel for an absent field by name, which keeps its identity."""
        value_type = type(value)
        if value_type.__name__ == "_Missing" and value_type.__module__.startswith("equinox"):
            return "MISSING"
        return NotImplemented
