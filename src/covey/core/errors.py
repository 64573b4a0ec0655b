"""The errors that covey raises on purpose."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_PATH_FAULTS = {
    errno.EACCES,
    errno.EEXIST,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}


class InputError(ValueError):
    """The user's input is wrong. The message names the setting or file, and how to fix it."""


class UntrustedError(InputError):
    """A stored run names code that the user has not trusted."""


class RenderError(InputError):
    """The environment cannot be rendered."""


class DivergedError(RuntimeError):
    """A loss or a weight became NaN or infinite."""


class SeedsFailedError(DivergedError):
    """Some seeds diverged. The run in `path` has finished without those seeds."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class LearningWarning(UserWarning):
    """A run shows a sign of not learning. The message names a setting to try."""


class EnvError(RuntimeError):
    """A PettingZoo or Gymnasium environment raised, hung, crashed or broke its interface."""


class StorageError(OSError):
    """A run folder or a sweep's database could not be read or written, as on a full disk."""


@contextmanager
def reporting_disk_errors(folder: Path) -> Iterator[None]:
    """Raise a `StorageError` if the disk under a run or a sweep is full or failing."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FAULTS:
            raise
        raise StorageError(
            f"{folder} could not be written ({error.strerror}). "
            "What was saved before is intact: make room on the disk, and resume."
        ) from error


@contextmanager
def reporting_file_errors(path: Path) -> Iterator[None]:
    """Raise an `InputError` for an unusable path, and a `StorageError` for other file errors."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        error_type = InputError if error.errno in _PATH_FAULTS else StorageError
        raise error_type(f"{error.filename or path}: {error.strerror}.") from error


@contextmanager
def blamed_on_setting(setting: str) -> Iterator[None]:
    """Put the name of `setting` in front of the message of any `InputError`."""
    try:
        yield
    except UntrustedError as error:
        raise UntrustedError(f"{setting}: {error}") from error
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error


@contextmanager
def reporting_render_errors() -> Iterator[None]:
    """Turn any failure of a renderer into one error, which a report or a run can survive."""
    try:
        yield
    except Exception as error:
        raise RenderError(f"env: this environment cannot be drawn: {error!r}.") from error


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `word`, or lists all the names."""
    names = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "There are none."
