"""Checkpoints: named arrays, written atomically by Orbax. The two newest are kept."""

import shutil
import warnings
from pathlib import Path
from typing import Any

from covey.core.errors import InputError
from covey.training.arrays import Arrays

KEPT = 2


class Checkpoints:
    """One folder for each, named by the steps taken."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def steps(self) -> list[int]:
        return sorted(int(entry.name) for entry in self.path.glob("*") if entry.name.isdigit())

    def save(self, steps: int, arrays: Arrays) -> None:
        if steps in self.steps():
            return
        for entry in self.path.glob("*"):
            if not entry.name.isdigit():
                shutil.rmtree(entry, ignore_errors=True)  # What a killed process left half done.
        filled = {name.replace("/", "|"): array for name, array in arrays.items() if array.size}
        _checkpointer().save(self.path / str(steps), filled)
        for old in self.steps()[:-KEPT]:
            self._discard(old)

    def load_newest(self) -> Arrays | None:
        """The newest checkpoint that can be read, or None if none was ever written."""
        damaged: list[int] = []
        for steps in reversed(self.steps()):
            try:
                stored = _checkpointer().restore(self.path / str(steps))
            except Exception:  # Orbax reports damage with many types of exception.
                damaged.append(steps)
                continue
            for lost in damaged:
                warnings.warn(f"Checkpoint {lost} is damaged; going back to {steps}.", stacklevel=1)
                self._discard(lost)
            return {name.replace("|", "/"): array for name, array in stored.items()}
        if damaged:
            raise InputError(
                f"{self.path}: every checkpoint is damaged. Restore the folder from a copy, or "
                "delete it to train again from the start."
            )
        return None

    def _discard(self, steps: int) -> None:
        """Rename first, so that a half-deleted folder is never taken for a checkpoint."""
        doomed = self.path / f"{steps}.old"
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree((self.path / str(steps)).rename(doomed))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and not needed to start training.

    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
