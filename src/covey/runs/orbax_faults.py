"""Faults of Orbax, kept from the user: paths that it misreads, and unclear or noisy errors."""

import errno
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from covey.core.errors import DISK_FAULTS, StorageError
from covey.core.system import link
from covey.runs.migrations.format_1 import add_index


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
