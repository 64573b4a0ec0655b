"""Where a sweep keeps its Optuna study: in a file, or in a database.

This module needs the `sweep` extra.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.storages.journal import JournalFileBackend

from covey.core.errors import InputError, StorageError
from covey.experiments.queue import LOCKS


def open_storage(url: str | None, folder: Path) -> optuna.storages.BaseStorage:
    """Open the database at `url`, or else a journal file in the sweep's folder."""
    if url is None:
        journal = folder / "study.log"
        lock: Any = _JournalLock(journal)
        return optuna.storages.JournalStorage(JournalFileBackend(str(journal), lock))
    try:
        # An @ in the password makes the rest of it part of the host's name, which errors print.
        if "@" in (sqlalchemy.make_url(url).host or ""):
            raise ValueError("Write an @ in the password as %40.")
        return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
    except Exception as error:  # Each database's driver raises different errors.
        reason = _driver_message(error) if "://" in url else "For a file, write sqlite:///study.db."
        raise InputError(f"--storage: cannot open that database. {reason}") from error


@contextmanager
def reporting_database_errors() -> Iterator[None]:
    """Report a database that fails part-way through as a `StorageError`."""
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
        raise StorageError(
            f"--storage: the database failed. Give the same command to go on. "
            f"{_driver_message(error)}"
        ) from error


class _JournalLock:
    """A lock on the journal that the operating system releases when its holder dies.

    Optuna's lock would be left behind by a killed process. It is also a symbolic link, which
    Windows does not let every user make.
    """

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = filelock.FileLock(journal.parent / LOCKS / "journal")

    def release(self) -> None:
        self._lock.release()

    def acquire(self) -> bool:
        """Take the lock, and remove any half-written line at the end of the journal.

        A kill or a full disk can leave such a line, and Optuna cannot read past it.
        """
        self._lock.acquire()
        with self._journal.open("rb+") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            last_byte = file.read(1)
            if last_byte not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True


def _driver_message(error: Exception) -> str:
    """Return the first line of the database driver's message, which Optuna and SQLAlchemy wrap."""
    return str(error.__cause__ or error).partition("\n")[0]
