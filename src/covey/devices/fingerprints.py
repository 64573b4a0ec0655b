"""Text that identifies a program's arguments, or what a function computes."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal


def signature(arguments: Any) -> str:
    """Describe the arguments' tree with its static fields, and each array's type and sharding."""
    leaves, structure = jax.tree.flatten(arguments)
    types = [(jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves]
    return f"{structure} {types}"


def fingerprint(function: Callable[[], Any]) -> str:
    """Hash the operations that `function` traces to, with the values of all its constants.

    The text of a jaxpr leaves out the constants, and lowering it takes several times as long.
    """
    traced, results = jax.make_jaxpr(function, return_shape=True)()
    return _hash(f"{_describe(traced, {})} {jax.tree.structure(results)}".encode())


def _describe(value: Any, known: dict[int, str]) -> str:
    """Describe a part of a jaxpr. `known` has the inner jaxprs that were met before, by id."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if id(value) not in known:
            known[id(value)] = _describe_jaxpr(value, known)
        return known[id(value)]
    if isinstance(value, tuple | list):
        return str([_describe(part, known) for part in value])
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _describe(jax.random.key_data(value), known)
    if isinstance(value, type):
        return repr(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return f"{array.dtype.str}{array.shape}{_hash(array.tobytes())}"
    if callable(value) or hasattr(value, "call_wrapped"):
        return "function"  # It is a rule for derivatives, whose text holds an address.
    return repr(value)


def _describe_jaxpr(traced: Any, known: dict[int, str]) -> str:
    jaxpr = traced.jaxpr if isinstance(traced, ClosedJaxpr) else traced
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return str(variable.aval), _describe(variable.val, known)
        return numbers.setdefault(variable, len(numbers))

    lines: list[Any] = [_describe(getattr(traced, "consts", ()), known)]
    lines.append([(name(x), str(x.aval)) for x in (*jaxpr.constvars, *jaxpr.invars)])
    for equation in jaxpr.eqns:
        parameters = {key: _describe(value, known) for key, value in equation.params.items()}
        variables = [name(x) for x in (*equation.invars, *equation.outvars)]
        lines.append((equation.primitive.name, parameters, variables))
    lines.append([name(x) for x in jaxpr.outvars])
    return _hash(str(lines).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
