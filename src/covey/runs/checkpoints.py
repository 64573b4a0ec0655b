"""Checkpoints: named arrays, written atomically by Orbax. The two newest are kept.

covey deletes only what it wrote: a checkpoint that two newer ones have replaced, and the remains of
one that it was writing or deleting. A damaged one is set aside.
"""

import errno
import importlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jax
import numpy as np

from covey.core.errors import DISK_FAULTS, InputError, StorageError, about_file
from covey.core.system import PARTIAL, in_background, link, rename
from covey.devices import cluster
from covey.maths.arrays import Arrays
from covey.runs import checkpoints as orbax_faults
from covey.runs.migrations.format_1 import add_index

KEPT = 2
PIECE_BYTES = 2**24
"""Arrays are written in pieces of this size, so that saving takes little memory."""
_PARTS = {"_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt", "ocdbt.process_0"}
_REMAINS = re.compile(rf"[0-9]+\.orbax-checkpoint-tmp(-[0-9]+)?|\.[0-9]+{re.escape(PARTIAL)}")


def _misread(path: Path) -> bool:
    """Orbax takes `[`, `*` and `?` for a pattern, and a backslash for a separator."""
    return any(character in path.as_posix() for character in "[*?\\")


def _no_room(error: Exception) -> StorageError:
    return StorageError(
        f"The temporary folder could not be written ({error}). The run's checkpoints are whole: "
        "make room there, or set TMPDIR, and go on."
    )


@contextmanager
def _links(targets: list[Path]) -> Iterator[Path]:
    """A temporary folder with a plain name, and in it a link to each target."""
    with ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for target in targets:
                link(folder / target.name, target)
        except OSError as error:
            raise _no_room(error) from error
        yield folder


@contextmanager
def writable(folder: Path) -> Iterator[Path]:
    if not _misread(folder):
        yield folder
        return
    folder.mkdir(parents=True, exist_ok=True)
    with _links([folder]) as links:
        yield links / folder.name


@contextmanager
def readable(checkpoint: Path) -> Iterator[Path]:
    indexed = (checkpoint / "manifest.ocdbt").exists()
    if indexed and not _misread(checkpoint):
        yield checkpoint
        return
    with _links([part for part in checkpoint.iterdir() if indexed or part.name != "d"]) as links:
        try:
            if not indexed:
                add_index(links)  # It is written as manifest.ocdbt and d/, beside the links.
        except ValueError as error:  # Damage and a full disk have the same type.
            if any(f"os_error_code='{code}'" in str(error) for code in DISK_FAULTS):
                raise _no_room(error) from error
            raise
        yield links


def raise_system_fault(error: BaseException | None, checkpoint: Path) -> None:
    """Raise the `OSError` behind a failed read, unless that is only a missing file.

    Orbax wraps some, puts others into words, and swallows the rest; opening the files shows those.
    """
    while error is not None:
        worded = re.search(r"os_error_code='(\d+)'", str(error))
        code = int(worded[1]) if worded else getattr(error, "errno", None)
        if code and code not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR):
            raise OSError(code, os.strerror(code)) from error
        error = error.__cause__ or error.__context__
    for file in filter(Path.is_file, checkpoint.rglob("*")):
        with file.open("rb") as opened:
            opened.read(1)


@contextmanager
def without_late_reads() -> Iterator[None]:
    """After one read fails, each of Orbax's others would print a traceback as it comes back."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: "loop is closed" in str(lost.exc_value) or report(lost)
    try:
        yield
    finally:
        sys.unraisablehook = report


class Checkpoints:
    """One folder for each, named by the steps taken. It holds that number too, unlike a copy."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def steps(self) -> list[int]:
        numbered = (x for x in self._entries() if re.fullmatch("0|[1-9][0-9]*", x.name))
        names = {int(x.name): {part.name for part in x.iterdir()} for x in numbered}
        return sorted(n for n in names if names[n] & _PARTS or not names[n])

    def save(self, steps: int, arrays: dict[str, Any]) -> None:
        """Every process calls this, and writes the parts that it holds."""
        for entry in self._entries() if cluster.leads() else ():
            if _REMAINS.fullmatch(entry.name):
                shutil.rmtree(entry)
        if cluster.agree((self.path / str(steps)).exists()) == [True]:
            if self._load(steps, ()) != (steps, {}):
                warnings.warn(
                    f"{self.path / str(steps)} is in the way of a checkpoint. Rename it.",
                    stacklevel=1,
                )
            return
        filled = {quote(name, safe=""): array for name, array in arrays.items() if array.size}
        with orbax_faults.writable(self.path) as path:
            _write(path / str(steps), filled | {"steps": np.array(steps, np.int64)})
        for old in [n for n in self.steps() if n <= steps][:-KEPT] if cluster.leads() else ():
            if not (path := self.path / str(old)).is_symlink() and self._load(old, ()) == (old, {}):
                # Renamed first, so that a half-deleted folder is never taken for a checkpoint.
                shutil.rmtree(rename(path, self.path / f".{old}{PARTIAL}"))

    def load_newest(self, prefixes: tuple[str, ...] = ("",)) -> Arrays | None:
        """The arrays so named in the newest sound checkpoint; None if there is no checkpoint."""
        damaged = []
        for steps in reversed(self.steps()):
            if (found := self._load(steps, prefixes)) is None:
                damaged.append(steps)
            elif found[0] == steps:
                for newest in damaged[:1]:
                    warnings.warn(
                        f"Checkpoint {newest} is damaged; going back to {steps}.", stacklevel=1
                    )
                return found[1]
        if damaged:
            raise InputError(f"{self.path}: every checkpoint is damaged. Restore them from a copy.")
        return None

    def rewind(self, steps: int) -> None:
        """Set aside the checkpoints after `steps`, which are damaged, as STEPS.damaged."""
        self.path.mkdir(exist_ok=True)
        for later in [n for n in self.steps() if n > steps]:
            if (self._load(later, ()) or (later,))[0] == later:
                names = (
                    self.path / f"{later}.damaged{f'-{n}' * (n > 1)}" for n in itertools.count(1)
                )
                rename(self.path / str(later), next(x for x in names if not x.exists()))

    def _entries(self) -> list[Path]:
        return (
            [entry for entry in self.path.iterdir() if entry.is_dir()] if self.path.exists() else []
        )

    @orbax_faults.without_late_reads()
    def _load(self, steps: int, prefixes: tuple[str, ...]) -> tuple[int, Arrays] | None:
        """The steps that it says it is from, and some arrays; or None, if it is damaged.

        Damage fails every time, and with no fault of the system's behind it.
        """
        for _ in range(2):
            try:
                with orbax_faults.readable(self.path / str(steps)) as path:
                    stored = _read(path, (*prefixes, "steps"))
            except (MemoryError, StorageError):
                raise
            except Exception as error:  # Orbax reports damage with many types of exception.
                with about_file(self.path / str(steps)):
                    orbax_faults.raise_system_fault(error, self.path / str(steps))
                continue
            return int(stored.pop("steps", steps)), {unquote(k): x for k, x in stored.items()}
        return None


def import_writer() -> None:
    """Import Orbax in the background. That is slow, and it is not needed to start training."""
    in_background(lambda: importlib.import_module("orbax.checkpoint"))


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Large arrays that are on devices are written from where they lie, with no copy."""
    import orbax.checkpoint as ocp

    if jax.process_count() == 1:  # Small ones are quicker to write whole than part by part.
        arrays = {name: np.asarray(x) if x.nbytes < 2**18 else x for name, x in arrays.items()}
    how = dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=PIECE_BYTES))
    try:
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler()).save(path, arrays, save_args=how)
    except ValueError as error:  # This is how its storage layer reports a full disk.
        raise OSError(errno.EIO, str(error).partition(" [source")[0]) from error


def _read(path: Path, prefixes: tuple[str, ...]) -> Arrays:
    """Onto the host, whatever devices the arrays were written from."""
    import orbax.checkpoint as ocp

    own = jax.process_index()  # Or it would wait for the others, which may not be reading.
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(), multiprocessing_options=alone)
    stored = reader.metadata(path).item_metadata.tree
    names = [name for name in stored if unquote(name).startswith(prefixes)]
    if stored and not names:
        return {}
    how = dict.fromkeys(names, ocp.RestoreArgs(restore_type=np.ndarray))
    return reader.restore(path, ocp.args.PyTreeRestore(how, how, partial_restore=True))
