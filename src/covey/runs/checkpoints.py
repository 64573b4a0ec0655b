"""Checkpoints: named arrays, written atomically by Orbax. The two newest are kept.

covey deletes only what it wrote: a checkpoint that two newer ones have replaced, and the remains of
one that it was writing or deleting. A damaged checkpoint is renamed, never deleted.

`Checkpoints` comes first. The functions after it call Orbax, and work around its limits.
"""

import errno
import importlib
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import jax
import numpy as np

from covey.core.errors import DISK_FAULTS, InputError, StorageError, reporting_file_errors
from covey.core.system import PARTIAL, in_background, link, rename
from covey.devices import cluster
from covey.maths.arrays import Arrays
from covey.runs.migrations import upgrade_checkpoint_folder

KEPT = 2
PIECE_BYTES = 2**24
"""Arrays are written in pieces of this size, so that saving takes little memory."""
_ORBAX_FILES = {"_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt", "ocdbt.process_0"}
_REMAINS = re.compile(rf"[0-9]+\.orbax-checkpoint-tmp(-[0-9]+)?|\.[0-9]+{re.escape(PARTIAL)}")
"""The names of folders that a killed process was writing or deleting."""


class _Loaded(NamedTuple):
    """Arrays from a checkpoint, with the step that the checkpoint says it is from."""

    steps: int
    arrays: Arrays


class Checkpoints:
    """A run's checkpoints, each in a folder that is named after its step.

    A checkpoint also stores its step. So one that the user has copied under another number is
    recognised, and is left alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def steps(self) -> list[int]:
        """Return the steps of the checkpoints, including any that are damaged or empty."""
        steps = []
        for folder in self._folders():
            if re.fullmatch("0|[1-9][0-9]*", folder.name):
                contents = {entry.name for entry in folder.iterdir()}
                if not contents or contents & _ORBAX_FILES:
                    steps.append(int(folder.name))
        return sorted(steps)

    def save(self, steps: int, arrays: dict[str, Any]) -> None:
        """Write a checkpoint. Every process calls this, and writes the parts that it holds."""
        if cluster.is_main_process():
            self._delete_remains()
        target = self.path / str(steps)
        (exists,) = cluster.max_over_processes(target.exists())
        if exists:
            if not self._is_intact(steps):
                warnings.warn(
                    f"{target} is in the way, so no checkpoint was written. Rename or move it.",
                    stacklevel=1,
                )
            return
        stored = {quote(name, safe=""): array for name, array in arrays.items() if array.size}
        stored["steps"] = np.array(steps, np.int64)
        with _writable_path(self.path) as path:
            _write(path / str(steps), stored)
        if cluster.is_main_process():
            self._delete_replaced(steps)

    def load_newest(self, prefixes: tuple[str, ...] = ("",)) -> Arrays | None:
        """Return the newest undamaged checkpoint's arrays whose names have these prefixes.

        Return None if there is no checkpoint.
        """
        damaged = []
        for steps in reversed(self.steps()):
            loaded = self._load(steps, prefixes)
            if loaded is None:
                damaged.append(steps)
            elif loaded.steps == steps:
                if damaged:
                    warnings.warn(
                        f"Checkpoint {damaged[0]} is damaged, so checkpoint {steps} is used.",
                        stacklevel=1,
                    )
                return loaded.arrays
        if damaged:
            raise InputError(f"{self.path}: every checkpoint is damaged. Restore them from a copy.")
        return None

    def rewind(self, steps: int) -> None:
        """Rename the checkpoints after `steps`, which must be damaged, to STEPS.damaged."""
        self.path.mkdir(exist_ok=True)
        for later in self.steps():
            if later <= steps:
                continue
            loaded = self._load(later, ())
            is_users_copy = loaded is not None and loaded.steps != later
            if not is_users_copy:
                rename(self.path / str(later), self._unused_path(f"{later}.damaged"))

    def replace_with(self, other: "Checkpoints") -> None:
        """Take the one checkpoint of `other`, if it still has it, in place of all of these."""
        for new in other.steps():
            self._delete_remains()
            for steps in self.steps():
                self._delete_if_ours(steps)
            target = self.path / str(new)
            if os.path.lexists(target):
                rename(target, self._unused_path(f"{new}.fewer-seeds"))
            rename(other.path / str(new), target)
        shutil.rmtree(other.path, ignore_errors=True)

    def _delete_remains(self) -> None:
        for folder in self._folders():
            if _REMAINS.fullmatch(folder.name):
                shutil.rmtree(folder)

    def _delete_replaced(self, newest: int) -> None:
        up_to_newest = [steps for steps in self.steps() if steps <= newest]
        for steps in up_to_newest[:-KEPT]:
            self._delete_if_ours(steps)

    def _delete_if_ours(self, steps: int) -> None:
        path = self.path / str(steps)
        if not path.is_symlink() and self._is_intact(steps):
            # It is renamed first, so that a half-deleted folder is not taken for a checkpoint.
            shutil.rmtree(rename(path, self.path / f".{steps}{PARTIAL}"))

    def _unused_path(self, name: str) -> Path:
        path = self.path / name
        number = 1
        while path.exists():
            number += 1
            path = self.path / f"{name}-{number}"
        return path

    def _folders(self) -> list[Path]:
        if not self.path.exists():
            return []
        return [entry for entry in self.path.iterdir() if entry.is_dir()]

    def _is_intact(self, steps: int) -> bool:
        """Return whether the folder of this step can be opened, and is from this step."""
        return self._load(steps, ()) == _Loaded(steps, {})

    def _load(self, steps: int, prefixes: tuple[str, ...]) -> _Loaded | None:
        """Read some of a checkpoint's arrays. Return None if it is damaged.

        A checkpoint counts as damaged if reading fails twice, with no operating system error.
        """
        folder = self.path / str(steps)
        with _silence_late_reads():
            for _ in range(2):
                try:
                    with _readable_path(folder) as path:
                        stored = _read(path, (*prefixes, "steps"))
                except (MemoryError, StorageError):
                    raise
                except Exception as error:  # Orbax reports damage with many types of exception.
                    with reporting_file_errors(folder):
                        _raise_os_error(error, folder)
                    continue
                stored_steps = int(stored.pop("steps", steps))
                return _Loaded(
                    stored_steps, {unquote(name): array for name, array in stored.items()}
                )
        return None


def import_writer() -> None:
    """Import Orbax in the background. That is slow, and it is not needed to start training."""
    in_background(lambda: importlib.import_module("orbax.checkpoint"))


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Write the arrays. Large ones are written straight from the devices, with no copy."""
    import orbax.checkpoint as ocp

    if jax.process_count() == 1:  # Small arrays are quicker to write whole than part by part.
        arrays = {
            name: np.asarray(array) if array.nbytes < 2**18 else array
            for name, array in arrays.items()
        }
    save_args = dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=PIECE_BYTES))
    try:
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(path, arrays, save_args=save_args)
    except ValueError as error:  # This is how Orbax's storage layer reports a full disk.
        raise OSError(errno.EIO, str(error).partition(" [source")[0]) from error


def _read(path: Path, prefixes: tuple[str, ...]) -> Arrays:
    """Read the arrays with these prefixes into NumPy, whatever devices they were written from."""
    import orbax.checkpoint as ocp

    # By default Orbax would wait for the other processes, which may not be reading.
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(), multiprocessing_options=alone)
    stored = reader.metadata(path).item_metadata.tree
    names = [name for name in stored if unquote(name).startswith(prefixes)]
    if stored and not names:
        return {}
    wanted = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
    return reader.restore(path, ocp.args.PyTreeRestore(wanted, wanted, partial_restore=True))


def _confuses_orbax(path: Path) -> bool:
    """Return whether the path has `[`, `*` or `?` (a pattern to Orbax) or `\\` (a separator)."""
    return any(character in path.as_posix() for character in "[*?\\")


@contextmanager
def _writable_path(folder: Path) -> Iterator[Path]:
    """Yield a path to the folder through which Orbax can write."""
    if not _confuses_orbax(folder):
        yield folder
        return
    folder.mkdir(parents=True, exist_ok=True)
    with _temporary_links([folder]) as links:
        yield links / folder.name


@contextmanager
def _readable_path(checkpoint: Path) -> Iterator[Path]:
    """Yield a path through which Orbax can read the checkpoint, which is left unchanged."""
    has_index = (checkpoint / "manifest.ocdbt").exists()
    if has_index and not _confuses_orbax(checkpoint):
        yield checkpoint
        return
    # A missing index is written beside the links, as manifest.ocdbt and d/.
    entries = [entry for entry in checkpoint.iterdir() if has_index or entry.name != "d"]
    with _temporary_links(entries) as links:
        if not has_index:
            try:
                upgrade_checkpoint_folder(links)
            except ValueError as error:  # Damage and a full disk raise the same type.
                if any(f"os_error_code='{code}'" in str(error) for code in DISK_FAULTS):
                    raise _temporary_folder_error(error) from error
                raise
        yield links


@contextmanager
def _temporary_links(targets: list[Path]) -> Iterator[Path]:
    """Yield a temporary folder with a plain name, which holds a link to each target."""
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for target in targets:
                link(folder / target.name, target)
        except OSError as error:
            raise _temporary_folder_error(error) from error
        yield folder


def _temporary_folder_error(error: Exception) -> StorageError:
    return StorageError(
        f"The temporary folder could not be written ({error}). The run's checkpoints are intact, "
        "so make room in that folder or set TMPDIR, and try again."
    )


def _raise_os_error(error: BaseException | None, checkpoint: Path) -> None:
    """Raise the `OSError` behind a failed read, if there is one and it is not a missing file.

    Orbax wraps some such errors, quotes others in its messages, and swallows the rest. Opening each
    file reveals the last kind.
    """
    while error is not None:
        quoted = re.search(r"os_error_code='(\d+)'", str(error))
        code = int(quoted[1]) if quoted else getattr(error, "errno", None)
        if code and code not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR):
            raise OSError(code, os.strerror(code)) from error
        error = error.__cause__ or error.__context__
    for file in filter(Path.is_file, checkpoint.rglob("*")):
        with file.open("rb") as opened:
            opened.read(1)


@contextmanager
def _silence_late_reads() -> Iterator[None]:
    """Hide the tracebacks that Orbax's concurrent reads print after one of them has failed."""
    original_hook = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if "loop is closed" not in str(unraisable.exc_value):
            original_hook(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = original_hook
