"""Carrying the environments that the caller has registered over to worker processes."""

import pickle
import pkgutil
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from covey.core.plugins import load_factory


class Key(NamedTuple):
    library: str
    registry: str
    id: str

    @property
    def entries(self) -> dict[str, Any]:
        """The registry, as this process has it."""
        return getattr(sys.modules[self.library], self.registry)


_REGISTRIES = (
    ("gymnasium", "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)
_loaded: set[Key] = set()


def registered_here(wrappers: Iterable[str]) -> dict[Key, bytes]:
    """Return the pickled entries of this process's registries, and its script's `wrappers`."""
    from covey.envs.python.pickling import dumps  # It needs the extra.

    entries = {}
    for library, name in _REGISTRIES:
        for env_id, entry in getattr(sys.modules.get(library), name, {}).items():
            # An entry that cannot be sent matters only if it is asked for, and is then unknown.
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                entries[Key(library, name, env_id)] = dumps(_without_main(entry))
    for reference in wrappers:
        if reference.startswith("py:__main__:"):
            key = Key("__main__", "__dict__", reference.rpartition(":")[2])
            entries[key] = dumps(load_factory(reference, "env.wrappers"))
    return entries


def make_with(registrations: Mapping[Key, bytes], make: Callable[[], Any]) -> Any:
    """Return `make()`, for which the caller's entries are known.

    Loading an entry can import a large package. So those that this process lacks are loaded only
    once `make` has failed without them.
    """
    missing = [key for key in registrations if key.id not in key.entries]
    _load(registrations, registrations.keys() - missing - _loaded)
    try:
        return make()
    except Exception:
        if not _load(registrations, [key for key in missing if key.id not in key.entries]):
            raise
    return make()


def _load(registrations: Mapping[Key, bytes], keys: Collection[Key]) -> bool:
    """Put these entries in this process's registries, and return whether there were any."""
    with warnings.catch_warnings(action="ignore"):  # A package may register them again.
        for key in keys:
            with suppress(ImportError, AttributeError):
                key.entries[key.id] = pickle.loads(registrations[key])
            _loaded.add(key)
    return bool(keys)


def _without_main(entry: Any) -> Any:
    """A worker cannot import the caller's script, so a class from there is sent whole."""
    if isinstance(entry.entry_point, str) and entry.entry_point.startswith("__main__:"):
        return replace(entry, entry_point=pkgutil.resolve_name(entry.entry_point))
    return entry
