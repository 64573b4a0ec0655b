"""Checkpoints: named arrays, written atomically by Orbax. The two newest are kept."""

import errno
import shutil
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from covey.core.errors import InputError, StorageError
from covey.devices import cluster
from covey.maths.arrays import Arrays
from covey.runs import orbax_faults

KEPT = 2
PIECE_BYTES = 2**24
"""Arrays are written in pieces of this size, so that saving takes little memory."""


class Checkpoints:
    """One folder for each, named by the steps taken."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def steps(self) -> list[int]:
        return sorted(int(entry.name) for entry in self.path.glob("*") if entry.name.isdigit())

    def save(self, steps: int, arrays: dict[str, Any]) -> None:
        """Every process calls this, and writes the parts that it holds."""
        for entry in self.path.glob("*") if cluster.leads() else ():
            if not entry.name.isdigit():
                shutil.rmtree(entry, ignore_errors=True)  # What a killed process left half done.
        if cluster.agree(steps in self.steps()) == [True]:
            return
        filled = {quote(name, safe=""): array for name, array in arrays.items() if array.size}
        with orbax_faults.writable(self.path) as path:
            _write(path / str(steps), filled)
        for old in self.steps()[:-KEPT] if cluster.leads() else ():
            self._discard(old)

    @orbax_faults.without_late_reads()
    def load_newest(self, prefixes: tuple[str, ...] = ("",)) -> Arrays | None:
        """The arrays so named in the newest checkpoint that can be read; None if there is none."""
        for steps in reversed(self.steps()):
            try:
                with orbax_faults.readable(self.path / str(steps)) as path:
                    stored = _read(path, prefixes)
            except (MemoryError, PermissionError, StorageError):
                raise
            except Exception:  # Orbax reports damage with many types of exception.
                continue
            if steps != (newest := self.steps()[-1]):
                warnings.warn(
                    f"Checkpoint {newest} is damaged; going back to {steps}.", stacklevel=1
                )
            return {unquote(name): array for name, array in stored.items()}
        if self.steps():
            raise InputError(f"{self.path}: every checkpoint is damaged. Restore them from a copy.")
        return None

    def rewind(self, steps: int) -> None:
        """Drop the checkpoints after `steps`: those that could not be read."""
        self.path.mkdir(exist_ok=True)
        for later in self.steps():
            if later > steps:
                self._discard(later)

    def _discard(self, steps: int) -> None:
        """Rename first, so that a half-deleted folder is never taken for a checkpoint."""
        doomed = self.path / f"{steps}.old"
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree((self.path / str(steps)).rename(doomed))


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Arrays that are on devices are written from where they lie, with no copy."""
    import orbax.checkpoint as ocp  # Slow to import, and not needed to start training.

    how = dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=PIECE_BYTES))
    try:
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(path, arrays, save_args=how)
    except ValueError as error:  # This is how its storage layer reports a full disk.
        raise OSError(errno.EIO, str(error).partition(" [source")[0]) from error


def _read(path: Path, prefixes: tuple[str, ...]) -> Arrays:
    """Onto the host, whatever devices the arrays were written from."""
    import orbax.checkpoint as ocp

    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    stored = reader.metadata(path).item_metadata.tree
    names = [name for name in stored if unquote(name).startswith(prefixes)]
    if stored and not names:
        return {}
    how = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
    return reader.restore(path, ocp.args.PyTreeRestore(how, how, partial_restore=True))
