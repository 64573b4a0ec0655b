"""Finding, loading and calling the compiled kernels."""

import ctypes
import functools
import importlib.util
import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from covey.core.errors import InputError
from covey.core.system import WINDOWS
from covey.maths.target import on_cpu

_TARGET = "covey_kernel"
_WIDE = {"avx512": 16, "avx2": 8}

reference_only = jax.make_user_context(False)
"""`with reference_only(True):` traces plain JAX, also in functions that `jit` has traced before."""


def _open() -> ctypes.CDLL:
    spec = importlib.util.find_spec("covey.kernels._native")
    if spec is None or spec.origin is None:
        raise OSError("they were not built")
    return ctypes.CDLL(spec.origin)


@functools.cache
def variants() -> tuple[str, ...]:
    """Load the library, and name the instruction sets it can use here, fastest first."""
    if WINDOWS:  # They are written with GCC's and Clang's vector types, which MSVC lacks.
        return ()
    try:
        library = _open()
    except OSError as error:
        warnings.warn(
            f"covey's fused CPU kernels are unavailable ({error}), so training will be slower. "
            "To get them, install a C++17 compiler (g++ or clang++) and reinstall covey without "
            "pip's cache. To do without them quietly, set COVEY_KERNELS=reference.",
            RuntimeWarning,
            stacklevel=2,
        )
        return ()
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(library.covey_kernel), platform="cpu")
    library.covey_variant.restype = ctypes.c_char_p
    names = itertools.takewhile(bool, map(library.covey_variant, itertools.count()))
    return tuple(name.decode() for name in names)


def implementation() -> str:
    """What float32 layers traced now will run: "reference", "gpu", or such as "fused-avx2".

    The environment variable COVEY_KERNELS, set to one of these names, overrides the choice.
    """
    wanted = os.environ.get("COVEY_KERNELS")
    if reference_only.value or wanted == "reference":
        return "reference"
    if not on_cpu():
        return "gpu"
    names = [*(f"fused-{variant}" for variant in variants()), "reference"]
    if wanted and wanted not in names:
        raise InputError(f"COVEY_KERNELS is {wanted!r}; here it can be {', '.join(names)}.")
    return wanted or names[0]


def is_fused() -> bool:
    return implementation().startswith("fused")


def call(
    kernel: str,
    arrays: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
    lanes: int = 0,
    dtype: Any = jnp.float32,
) -> list[Array]:
    """Run a kernel, whose results have these shapes. It trusts the arrays to fit.

    If its vectors run along an axis of size `lanes`, vectors too wide to divide that are avoided.
    """
    variant = variants().index(implementation().removeprefix("fused-"))
    while lanes % _WIDE.get(variants()[variant], 1):
        variant += 1
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    run = jax.ffi.ffi_call(_TARGET, results, vmap_method="expand_dims")
    with jax.named_scope(kernel):
        return list(
            run(*arrays, kernel=kernel, variant=np.int64(variant), rank=np.int64(len(shapes[0])))
        )
