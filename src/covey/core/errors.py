"""The errors that covey raises on purpose."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_PATH_FAULTS = {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST}
_PATH_FAULTS |= {errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL}


class InputError(ValueError):
    """The user's input is wrong. The message names the setting or file, and the mend."""


class UntrustedError(InputError):
    """A stranger's run names code that may not be run unasked."""


class UndrawableError(InputError):
    """The environment has no picture of itself to give."""


class DivergedError(RuntimeError):
    """A loss or a weight stopped being finite."""


class SeedsFailedError(DivergedError):
    """That happened to some seeds only. The run in `path` has finished without them."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class LearningWarning(UserWarning):
    """A run shows a sign of not learning. The message names a setting to try."""


class EnvError(RuntimeError):
    """A copy of a PettingZoo or Gymnasium environment raised, hung, died or broke its interface."""


class StorageError(OSError):
    """A run folder or a sweep's database could not be read or written, as on a full disk."""


@contextmanager
def storing(folder: Path) -> Iterator[None]:
    """Report a full or failing disk under a run or a sweep as a `StorageError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FAULTS:
            raise
        raise StorageError(
            f"{folder} could not be written ({error.strerror}). "
            "What it had saved is whole: make room on the disk, and go on."
        ) from error


@contextmanager
def about_file(path: Path) -> Iterator[None]:
    """Report a path that cannot be used as the user's mistake, and any other fault as it is."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        kind = InputError if error.errno in _PATH_FAULTS else StorageError
        raise kind(f"{error.filename or path}: {error.strerror}.") from error


@contextmanager
def blamed_on_setting(setting: str) -> Iterator[None]:
    """Say which setting led to an `InputError`."""
    try:
        yield
    except UntrustedError as error:
        raise UntrustedError(f"{setting}: {error}") from error
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error


@contextmanager
def drawing() -> Iterator[None]:
    """The failure of an environment's renderer must not cost a report, or a run's result."""
    try:
        yield
    except Exception as error:
        raise UndrawableError(f"env: this environment cannot be drawn: {error!r}.") from error


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else lists them all."""
    names = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "There are none."
