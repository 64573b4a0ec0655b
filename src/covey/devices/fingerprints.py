"""Texts that identify a program's arguments, or what a function computes, for cache keys."""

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

    This walks the jaxpr, which is JAX's record of a trace. The printed jaxpr would leave out the
    constants, and lowering the jaxpr to text would take several times as long.
    """
    jaxpr, result_shapes = jax.make_jaxpr(function, return_shape=True)()
    return _hash(f"{_describe(jaxpr, {})} {jax.tree.structure(result_shapes)}".encode())


def _describe(value: Any, described: dict[int, str]) -> str:
    """Describe a part of a jaxpr. `described` caches the inner jaxprs' descriptions by id."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        if id(value) not in described:
            described[id(value)] = _describe_jaxpr(value, described)
        return described[id(value)]
    if isinstance(value, tuple | list):
        return str([_describe(part, described) for part in value])
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _describe(jax.random.key_data(value), described)
    if isinstance(value, type):
        return repr(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return f"{array.dtype.str}{array.shape}{_hash(array.tobytes())}"
    if callable(value) or hasattr(value, "call_wrapped"):
        return "function"  # This is a rule for derivatives. Its repr holds a memory address.
    return repr(value)


def _describe_jaxpr(traced: Any, described: dict[int, str]) -> str:
    jaxpr = traced.jaxpr if isinstance(traced, ClosedJaxpr) else traced
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Any:
        """Name a constant by its value, and a variable by the order of its first appearance."""
        if isinstance(variable, Literal):
            return str(variable.aval), _describe(variable.val, described)
        return numbers.setdefault(variable, len(numbers))

    inputs = [*jaxpr.constvars, *jaxpr.invars]
    lines: list[Any] = [_describe(getattr(traced, "consts", ()), described)]
    lines.append([(name(variable), str(variable.aval)) for variable in inputs])
    for equation in jaxpr.eqns:
        parameters = {key: _describe(value, described) for key, value in equation.params.items()}
        variables = [name(variable) for variable in (*equation.invars, *equation.outvars)]
        lines.append((equation.primitive.name, parameters, variables))
    lines.append([name(variable) for variable in jaxpr.outvars])
    return _hash(str(lines).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
