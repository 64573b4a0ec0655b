"""A folder in which several processes share out runs, as those of a sweep or a study do."""

from pathlib import Path

import filelock

from covey.core.errors import InputError, about_file

LOCKS = ".locks"


class Workplace:
    """A worker holds a lock for the run that it trains, which the system frees if it is killed.

    Attributes:
        common: The lock under which runs are claimed, and shared files are written.
    """

    def __init__(self, folder: Path, kind: str) -> None:
        self._folder, self._kind = folder, kind
        self.common = self.lock(kind)

    def open(self) -> filelock.BaseFileLock:
        """Make the folder, unless it holds something else. Gives the `common` lock."""
        folder, other = self._folder, {"sweep": "study.json", "study": "trial-0"}[self._kind]
        with about_file(folder):
            names = {x.name for x in folder.iterdir()} if folder.is_dir() else {""}
            if folder.exists() and names and (LOCKS not in names or other in names):
                raise InputError(
                    f"{folder} is neither empty nor a {self._kind}. Choose another with --out."
                )
            (folder / LOCKS).mkdir(parents=True, exist_ok=True)
        return self.common

    def claim(self, run: str) -> filelock.BaseFileLock | None:
        """The run's lock, now held; or None, if another worker has it."""
        try:
            return (self.lock(run).acquire(blocking=False)).lock
        except filelock.Timeout:
            return None

    def is_free(self, run: str) -> bool:
        if lock := self.claim(run):
            lock.release()
        return bool(lock)

    def lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / LOCKS / name.replace("/", "%"))
