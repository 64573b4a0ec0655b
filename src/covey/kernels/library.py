"""Loading the library of compiled C++ kernels, and calling them from JAX.

The library holds one variant of every kernel for each instruction set, such as AVX2.
"""

import ctypes
import functools
import importlib.util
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
from covey.maths.platform import on_cpu

_FFI_TARGET = "covey_kernel"
ALL_REDUCE_TARGET = "covey_all_reduce"
_VECTOR_LANES = {"avx512": 16, "avx2": 8}
"""The number of floats in one vector, for the variants that have a narrower one to fall back on."""

reference_only = jax.make_user_context(False)
"""`with reference_only(True):` traces plain JAX, even in functions that `jit` has traced before."""
bfloat16_products = jax.make_user_context(False)
"""`with bfloat16_products(True):` lets dense and recurrent kernels round a product's factors."""


def _open() -> ctypes.CDLL:
    spec = importlib.util.find_spec("covey.kernels._native")
    if spec is None or spec.origin is None:
        raise OSError("they were not built")
    return ctypes.CDLL(spec.origin)


def variants() -> tuple[str, ...]:
    """Return the instruction sets that this CPU can run, fastest first."""
    return tuple(name for name in _all_variants() if name != "bfloat16")


def has_bfloat16() -> bool:
    """Return whether the kernels in use have a variant that multiplies in bfloat16."""
    return implementation() == "fused-avx512" and "bfloat16" in _all_variants()


@functools.cache
def _all_variants() -> tuple[str, ...]:
    """Load the library, and return the names of the variants that this CPU can run."""
    try:
        library = _open()
    except OSError as error:
        if WINDOWS:  # Only a wheel has the kernels there, so their absence is no surprise.
            return ()
        warnings.warn(
            f"covey's fused CPU kernels are unavailable ({error}), so training will be slower. "
            "To get them, install a C++17 compiler (g++ or clang++) and reinstall covey without "
            "pip's cache. To silence this warning, set COVEY_KERNELS=reference.",
            RuntimeWarning,
            stacklevel=2,
        )
        return ()
    _register(library)
    library.covey_variant.restype = ctypes.c_char_p
    names: list[str] = []
    while name := library.covey_variant(len(names)):  # It returns null after the last variant.
        names.append(name.decode())
    return tuple(names)


def _register(library: ctypes.CDLL) -> None:
    """Tell XLA of the library's entry points."""
    jax.devices("cpu")  # Before this, JAX would queue the types and handlers in the wrong order.
    capsule = jax.ffi.pycapsule
    jax.ffi.register_ffi_target(_FFI_TARGET, capsule(library.covey_kernel), platform="cpu")

    library.covey_call_site_id.restype = ctypes.c_void_p
    library.covey_call_site_info.restype = ctypes.c_void_p
    type_id = capsule(library.covey_call_site_id())
    type_info = capsule(library.covey_call_site_info())
    jax.ffi.register_ffi_type("covey_call_site", {"type_id": type_id, "type_info": type_info})
    stages = {
        "instantiate": capsule(library.covey_make_call_site),
        "execute": capsule(library.covey_all_reduce),
    }
    jax.ffi.register_ffi_target(ALL_REDUCE_TARGET, stages, platform="cpu")


def implementation() -> str:
    """Return what float32 layers will run: "reference", "gpu", or a name such as "fused-avx2".

    The environment variable COVEY_KERNELS overrides the choice. It can be "reference" on any
    device, or the name of a fused variant on a CPU.
    """
    requested = os.environ.get("COVEY_KERNELS")
    if reference_only.value or requested == "reference":
        return "reference"
    if not on_cpu():
        return "gpu"
    available = [f"fused-{variant}" for variant in variants()] + ["reference"]
    if not requested:
        return available[0]
    if requested not in available:
        raise InputError(
            f"COVEY_KERNELS is {requested!r}, which this machine does not have. "
            f"Unset it, or set it to one of: {', '.join(available)}."
        )
    return requested


def is_fused() -> bool:
    return implementation().startswith("fused")


def call(
    kernel: str,
    arrays: Sequence[Array],
    shapes: Sequence[tuple[int, ...]],
    lanes: int = 0,
    dtype: Any = jnp.float32,
    bfloat16: bool = False,
) -> list[Array]:
    """Run a compiled kernel, and return its results.

    Args:
        kernel: The kernel's name, as `find_kernel` in layers.h lists it.
        arrays: The kernel's inputs. The caller must check their shapes and dtypes, because the
            kernel does not.
        shapes: The shapes of the results.
        lanes: The size of the axis along which the kernel's vectors run, if that axis is short.
            A variant whose vector width does not divide this size is skipped for a narrower one.
        dtype: The dtype of the results.
        bfloat16: Whether large products are to be computed in bfloat16, if the CPU can do so.
    """
    variant = variants().index(implementation().removeprefix("fused-"))
    while lanes % _VECTOR_LANES.get(variants()[variant], 1) != 0:
        variant += 1
    if bfloat16 and has_bfloat16():
        variant = _all_variants().index("bfloat16")
    result_types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    run = jax.ffi.ffi_call(_FFI_TARGET, result_types, vmap_method="expand_dims")
    rank = len(shapes[0])  # With this, the library can tell how many axes `vmap` has added.
    with jax.named_scope(kernel):
        return list(run(*arrays, kernel=kernel, variant=np.int64(variant), rank=np.int64(rank)))
