"""Pickling environments for worker processes, so that a copy behaves as the original does."""

import inspect
import io
import pickle
import pkgutil
import random
import types
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial, reduce
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from covey.envs.python.layers import layers

AttributePath = tuple[str | int, ...]
"""The attributes and list indices that lead from an environment to a value in it."""

_PLAIN = (str, bytes, int, float, np.generic, types.NoneType, gymnasium.Space)
_MISSING = object()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Send a global generator's function by name. Otherwise it takes its state along."""
        if inspect.isroutine(value):
            name = getattr(value, "__name__", "")
            for module in (random, np.random):
                if vars(module).get(name) is value:
                    return pkgutil.resolve_name, (f"{module.__name__}:{name}",)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def cloner(env: Any) -> Callable[[], Any]:
    """Return a function that makes copies of `env`, and can be pickled."""
    return partial(_clone, dumps(env), dumps(later_changes(env)))


def later_changes(env: Any) -> dict[int, dict[AttributePath, Any]]:
    """Return what was set after construction, for each layer that a pickle would lose it from."""
    return {
        depth: dict(_changes_since_made(layer))
        for depth, layer in enumerate(layers(env))
        if isinstance(layer, EzPickle)
    }


def _clone(pickled: bytes, changes: bytes) -> Any:
    env = pickle.loads(pickled)
    chain = list(layers(env))
    for depth, values in pickle.loads(changes).items():
        for (*way, name), value in values.items():
            vars(reduce(_follow, way, chain[depth]))[name] = value
    return env


def _follow(holder: Any, key: str | int) -> Any:
    return holder[key] if isinstance(key, int) else vars(holder)[key]


def _changes_since_made(env: EzPickle) -> Iterator[tuple[AttributePath, Any]]:
    """Yield the data that a copy would lack, since EzPickle only calls the constructor again.

    Objects of the environment's own packages are searched too. A value in which two new copies
    differ, such as a port or a pointer, belongs to one copy and is left out.
    """
    packages = {_package_of(kind) for kind in type(env).__mro__} - {"builtins"}
    seen = set()

    def search(
        path: AttributePath, given: Any, new: Any, other: Any
    ) -> Iterator[tuple[AttributePath, Any]]:
        if _is_plain(given):
            is_attribute = isinstance(path[-1], str)
            if is_attribute and _same(new, other) and not _same(given, new):
                yield path, given
        elif type(given) is type(new) is type(other) and id(given) not in seen:
            seen.add(id(given))
            if isinstance(given, list):
                for index, items in enumerate(zip(given, new, other, strict=False)):
                    yield from search((*path, index), *items)
            elif _package_of(type(given)) in packages:
                for name, value in getattr(given, "__dict__", {}).items():
                    theirs = [vars(copy).get(name, _MISSING) for copy in (new, other)]
                    yield from search((*path, name), value, *theirs)

    pickled = dumps(env)
    with closing(pickle.loads(pickled)) as new, closing(pickle.loads(pickled)) as other:
        yield from search((), env, new, other)


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain([*value, *value.values()])
    if isinstance(value, list | tuple | set):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if isinstance(value, types.FunctionType):  # A closure may hold the original environment.
        return _is_plain([cell.cell_contents for cell in value.__closure__ or ()])
    return isinstance(value, _PLAIN)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second) or not (_is_plain(first) and _is_plain(second)):
        return False
    if isinstance(first, dict):
        return _same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, types.FunctionType):
        return first.__code__ == second.__code__
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)
