"""Where a sweep keeps its Optuna study: in a file, or in a database. This needs the extra."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from covey.core.errors import InputError, StorageError


def open_storage(url: str | None, folder: Path) -> optuna.storages.BaseStorage:
    if url is None:
        return optuna.storages.JournalStorage(_open_journal(folder / "study.log"))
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


def _open_journal(path: Path) -> JournalFileBackend:
    """Drop the half line that a full disk can leave: Optuna could never read past it."""
    lock = JournalFileSymlinkLock(str(path))
    journal = JournalFileBackend(str(path), lock)
    lock.acquire()
    try:
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
    finally:
        lock.release()
    return journal


def _reason(error: Exception) -> str:
    """The driver's own words, which Optuna and SQLAlchemy wrap."""
    return str(error.__cause__ or error).partition("\n")[0]
