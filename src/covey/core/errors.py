"""The errors that covey raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is wrong. The message names the setting or file, and the mend."""


class DivergedError(RuntimeError):
    """A loss or a weight stopped being finite."""


class EnvError(RuntimeError):
    """A copy of a PettingZoo or Gymnasium environment raised, hung, died or broke its interface."""


class StorageError(OSError):
    """A run folder could not be written, as when the disk is full."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else lists them all."""
    names = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {', '.join(names.values())}." if names else "There are none."
