"""An identifier that tells apart environments that were passed as objects."""

import hashlib
import random
import sys
import types
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.plugins import is_installed
from covey.envs.python.env import is_host

_SCALARS = str | bytes | int | float | complex | None
_DEEPEST = 12
"""How far the attributes of an environment object are followed."""


def task_id(env: Any) -> str:
    """Return a name for an environment object or factory, with a hash of what it holds."""
    named = env[0] if isinstance(env, tuple) and env else env
    if isinstance(named, partial):
        named = named.func
    if not isinstance(named, type | types.FunctionType):
        named = type(getattr(named, "unwrapped", named))
    held = [env]
    if is_host(env):
        from covey.envs.python.pickling import later_changes  # This needs the extra.

        held.append(later_changes(env))
    digest = hashlib.sha256(ascii(_contents(held, {})).encode()).hexdigest()
    return f"{named.__name__.strip('<>')}-{digest[:6]}"


def _contents(value: Any, seen: dict[int, Any], depth: int = 0) -> Any:
    """Describe a value in a way that does not depend on the process or on memory addresses."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, type) and id(value) not in seen:
        seen[id(value)] = value
        return value.__name__, [_contents(part, seen) for part in _definition(value)]
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return value.__name__
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return "generator"  # Its state is no part of the task.
    if isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(type(value), "__array__"):
        array = np.asarray(value)
        if array.dtype != object:
            return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if id(value) in seen or depth > _DEEPEST:
        return type(value).__name__
    seen[id(value)] = value  # Keeping it alive keeps its address from being used again.
    parts = [_contents(part, seen, depth + 1) for part in _parts(value)]
    if isinstance(value, set | frozenset):
        parts.sort(key=ascii)
    return _contents(type(value), seen), parts


def _definition(kind: type) -> Iterator[Any]:
    """Yield the code and the constants of a user's class, since unlike ones may share a name."""
    for base in filter(_is_users, kind.__mro__):
        for name, member in vars(base).items():
            values = [] if name.startswith("__") else [member]
            if isinstance(member, types.FunctionType):
                yield member.__code__
                values = [member.__globals__.get(used) for used in member.__code__.co_names]
                values += [part for cell in member.__closure__ or () for part in _parts(cell)]
            yield from (value for value in values if isinstance(value, _SCALARS))


def _is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not is_installed(Path(file).resolve()) if file else kind.__module__ == "__main__"


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__name__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used]
    if isinstance(value, types.CellType):
        return [value.cell_contents] if value != types.CellType() else []
    if hasattr(value, "__fspath__"):
        return [str(value)]
    try:
        return [value.__getstate__()]  # This is what a worker's copy is made from.
    except TypeError:  # It cannot be pickled.
        return []
