"""An id for an environment that was passed as a Python object, and so has no `env.id`.

The id has a hash of the object's contents, so that runs on different environments can be told
apart even if the environments have the same class.
"""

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
from covey.envs.python.env import is_python_env

_SCALARS = str | bytes | int | float | complex | None
_MAX_DEPTH = 12
"""The depth to which the attributes of an environment object are followed."""


def task_id(env: Any) -> str:
    """Return a name for an environment object or factory, with a hash of what it holds."""
    name_source = env[0] if isinstance(env, tuple) and env else env  # It may be (env, params).
    if isinstance(name_source, partial):
        name_source = name_source.func
    if not isinstance(name_source, type | types.FunctionType):
        name_source = type(getattr(name_source, "unwrapped", name_source))
    # The innermost environment comes first, so that wrappers do not use up the depth.
    contents = [getattr(env, "unwrapped", None), env]
    if is_python_env(env):
        from covey.envs.python.pickling import later_changes  # This needs an optional package.

        contents.append(later_changes(env))
    digest = hashlib.sha256(ascii(_describe(contents, {})).encode()).hexdigest()
    return f"{name_source.__name__.strip('<>')}-{digest[:6]}"


def _describe(value: Any, seen: dict[int, Any], depth: int = 0) -> Any:
    """Describe a value in a way that does not depend on the process or on memory addresses.

    Args:
        seen: The objects already described, by `id`. This stops cycles from being followed.
    """
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, type) and id(value) not in seen:
        seen[id(value)] = value
        return value.__name__, [_describe(part, seen) for part in _class_definition(value)]
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return value.__name__
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return "generator"  # The state of a random generator does not define the task.
    if isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(type(value), "__array__"):
        array = np.asarray(value)
        if array.dtype != object:
            return array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if id(value) in seen or depth > _MAX_DEPTH:
        return type(value).__name__
    seen[id(value)] = value  # Holding the object stops another from reusing its `id`.
    parts = [_describe(part, seen, depth + 1) for part in _children(value)]
    if isinstance(value, set | frozenset):
        parts.sort(key=ascii)
    return _describe(type(value), seen), parts


def _class_definition(cls: type) -> Iterator[Any]:
    """Yield the code and the constants of a user's class, as two classes may share a name."""
    for base in filter(_is_user_class, cls.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, types.FunctionType):
                yield member.__code__
                values = [member.__globals__.get(used) for used in member.__code__.co_names]
                for cell in member.__closure__ or ():
                    values += _children(cell)
                yield from (value for value in values if isinstance(value, _SCALARS))
            elif not name.startswith("__") and isinstance(member, _SCALARS):
                yield member


def _is_user_class(cls: type) -> bool:
    """Return whether a class comes from the user's code, rather than from an installed package."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return not is_installed(Path(file).resolve()) if file else cls.__module__ == "__main__"


def _children(value: Any) -> list[Any]:
    """Return the values that make up `value`: its items, its code or its attributes."""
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
        return [value.__getstate__()]  # A worker rebuilds the object from this state.
    except TypeError:  # The object cannot be pickled.
        return []
