"""Where a sweep keeps its Optuna study: in a file, or in a database. This needs the extra."""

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


def open_storage(url: str | None, folder: Path) -> optuna.storages.BaseStorage:
    if url is None:
        journal = folder / "study.log"
        lock: Any = _JournalLock(journal)
        return optuna.storages.JournalStorage(JournalFileBackend(str(journal), lock))
    try:
        if "@" in (sqlalchemy.make_url(url).host or ""):  # The driver's error would show it.
            raise ValueError("Write an @ in the password as %40.")
        return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
    except Exception as error:  # Each database's driver has errors of its own.
        reason = _reason(error) if "://" in url else "For a file, write sqlite:///study.db."
        raise InputError(f"--storage: cannot open that database. {reason}") from error


@contextmanager
def watching_database() -> Iterator[None]:
    """Report a database that fails part-way through as a `StorageError`."""
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
        raise StorageError(
            f"--storage: the database failed. Give the same command to go on. {_reason(error)}"
        ) from error


class _JournalLock:
    """The system frees it when its holder dies. Optuna's own would be left behind, and is a
    symbolic link, which Windows does not let every user make."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._lock = journal, filelock.FileLock(journal.parent / ".locks/journal")

    def release(self) -> None:
        self._lock.release()

    def acquire(self) -> bool:
        """Drop the half line that a kill or a full disk can leave: Optuna cannot read past it."""
        self._lock.acquire()
        with self._journal.open("rb+") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        return True


def _reason(error: Exception) -> str:
    """The driver's own words, which Optuna and SQLAlchemy wrap."""
    return str(error.__cause__ or error).partition("\n")[0]
