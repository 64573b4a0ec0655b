"""Sending environments to worker processes, so that they behave there as they do here.

A worker is a new Python process. It needs the environment's factory, or a clone of an environment
object, and also whatever the user's script has added to the libraries' registries.
"""

import inspect
import io
import pickle
import pkgutil
import random
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from covey.core.plugins import load_factory
from covey.envs.python.wrappers import layers


class _EnvPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle a function of a global generator, such as `random.random`, by its name.

        Otherwise the function would take the generator's state along, and every clone of the
        environment would draw the same numbers.
        """
        if inspect.isroutine(value):
            name = getattr(value, "__name__", "")
            for module in (random, np.random):
                if vars(module).get(name) is value:
                    return pkgutil.resolve_name, (f"{module.__name__}:{name}",)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _EnvPickler(file).dump(value)
    return file.getvalue()


# Cloning an environment object.

AttributePath = tuple[str | int, ...]
"""The attributes and list indices that lead from an environment to a value in it."""

_PLAIN_TYPES = (str, bytes, int, float, np.generic, types.NoneType, gymnasium.Space)
_MISSING = object()


def cloner(env: Any) -> Callable[[], Any]:
    """Return a function that makes clones of `env`, and that can itself be pickled."""
    return partial(_clone, dumps(env), dumps(later_changes(env)))


def later_changes(env: Any) -> dict[int, dict[AttributePath, Any]]:
    """Return the attributes that were set after construction, and that a pickle would lose.

    `EzPickle` pickles only the constructor's arguments. The result has an entry for each layer
    that uses it, by the layer's depth.
    """
    return {
        depth: dict(_changes_since_construction(layer))
        for depth, layer in enumerate(layers(env))
        if isinstance(layer, EzPickle)
    }


def _clone(pickled_env: bytes, pickled_changes: bytes) -> Any:
    env = pickle.loads(pickled_env)
    env_layers = list(layers(env))
    for depth, changes in pickle.loads(pickled_changes).items():
        for path, value in changes.items():
            parent = env_layers[depth]
            for key in path[:-1]:
                parent = parent[key] if isinstance(key, int) else vars(parent)[key]
            vars(parent)[path[-1]] = value
    return env


def _changes_since_construction(env: EzPickle) -> Iterator[tuple[AttributePath, Any]]:
    """Yield the plain data in which `env` differs from two newly constructed instances.

    Lists, and objects from the environment's own packages, are searched too. A value in which the
    two new instances differ from each other, such as a port or a pointer, belongs to one instance
    and is left out.
    """
    packages = {_package_of(base) for base in type(env).__mro__} - {"builtins"}
    visited = set()

    def search(
        path: AttributePath, current: Any, fresh: Any, other_fresh: Any
    ) -> Iterator[tuple[AttributePath, Any]]:
        if _is_plain_data(current):
            is_attribute = isinstance(path[-1], str)
            if is_attribute and _same_data(fresh, other_fresh) and not _same_data(current, fresh):
                yield path, current
            return
        same_type = type(current) is type(fresh) is type(other_fresh)
        if not same_type or id(current) in visited:
            return
        visited.add(id(current))
        if isinstance(current, list):
            for index, items in enumerate(zip(current, fresh, other_fresh, strict=False)):
                yield from search((*path, index), *items)
        elif _package_of(type(current)) in packages:
            for name, value in getattr(current, "__dict__", {}).items():
                fresh_value = vars(fresh).get(name, _MISSING)
                other_value = vars(other_fresh).get(name, _MISSING)
                yield from search((*path, name), value, fresh_value, other_value)

    pickled = dumps(env)
    with closing(pickle.loads(pickled)) as fresh, closing(pickle.loads(pickled)) as other_fresh:
        yield from search((), env, fresh, other_fresh)


def _package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _is_plain_data(value: Any) -> bool:
    """Return whether `value` holds only numbers, text, arrays, spaces and functions of those."""
    if isinstance(value, dict):
        return all(map(_is_plain_data, value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain_data, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if isinstance(value, types.FunctionType):  # A closure may hold the original environment.
        return _is_plain_data([cell.cell_contents for cell in value.__closure__ or ()])
    return isinstance(value, _PLAIN_TYPES)


def _same_data(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second) or not (_is_plain_data(first) and _is_plain_data(second)):
        return False
    if isinstance(first, dict):
        return _same_data(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same_data, first, second))
    if isinstance(first, types.FunctionType):
        return first.__code__ == second.__code__
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)


# Carrying registered environments over.


class RegistryKey(NamedTuple):
    """The address of a registry's entry, which is `module.attribute[name]`."""

    module: str
    attribute: str
    name: str

    @property
    def registry(self) -> dict[str, Any]:
        """The registry, as this process has it."""
        return getattr(sys.modules[self.module], self.attribute)

    def is_registered(self) -> bool:
        return self.name in self.registry


_REGISTRIES = (
    ("gymnasium", "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)
_loaded_keys: set[RegistryKey] = set()


def pickled_registrations(wrappers: Iterable[str]) -> dict[RegistryKey, bytes]:
    """Pickle this process's registry entries, and the `wrappers` that its script defines."""
    entries = {}
    for module, attribute in _REGISTRIES:
        for env_id, entry in getattr(sys.modules.get(module), attribute, {}).items():
            key = RegistryKey(module, attribute, env_id)
            # An entry that cannot be pickled is left out. A worker that needs it reports its id.
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                entries[key] = dumps(_resolve_script_class(entry))
    for reference in wrappers:
        if reference.startswith("py:__main__:"):
            key = RegistryKey("__main__", "__dict__", reference.rpartition(":")[2])
            entries[key] = dumps(load_factory(reference, "env.wrappers"))
    return entries


def make_with_registrations(
    registrations: Mapping[RegistryKey, bytes], make: Callable[[], Any]
) -> Any:
    """Return `make()`, with the training process's registrations in force.

    Entries that replace one of this process's are loaded first. Loading an entry can import a large
    package, so those that this process lacks are loaded only once `make` has failed without them.
    """
    missing = [key for key in registrations if not key.is_registered()]
    _load_registrations(registrations, registrations.keys() - missing - _loaded_keys)
    try:
        return make()
    except Exception:
        still_missing = [key for key in missing if not key.is_registered()]
        _load_registrations(registrations, still_missing)
        if not still_missing:
            raise
    return make()


def _load_registrations(
    registrations: Mapping[RegistryKey, bytes], keys: Collection[RegistryKey]
) -> None:
    with warnings.catch_warnings(action="ignore"):  # An imported package may register them again.
        for key in keys:
            with suppress(ImportError, AttributeError):
                key.registry[key.name] = pickle.loads(registrations[key])
            _loaded_keys.add(key)


def _resolve_script_class(entry: Any) -> Any:
    """Replace an entry point "__main__:Name" by the class, as a worker cannot import the script."""
    if isinstance(entry.entry_point, str) and entry.entry_point.startswith("__main__:"):
        return replace(entry, entry_point=pkgutil.resolve_name(entry.entry_point))
    return entry
