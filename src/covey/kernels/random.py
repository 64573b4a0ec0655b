"""JAX's random numbers, bit for bit, from one kernel.

On a CPU, JAX makes a loop of a dozen small programs for each place that draws or splits.
Compiling and running those is a good part of the cost of an environment that does so often.
"""

import inspect

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir
from jaxtyping import Array, UInt32

from covey.kernels import library


def lower(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """`traced.lower()`, with the kernel if it is there, and if JAX still has a way to say so."""
    offered = "_private_parameters" in inspect.signature(traced.lower).parameters
    if not offered or not library.is_fused():
        return traced.lower()
    rules = ((threefry2x32_p, mlir.lower_fun(_threefry, multiple_results=True)),)
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=rules))


def _threefry(*words: UInt32[Array, "*#batch"]) -> list[UInt32[Array, "*batch"]]:
    like, *_ = spread = jnp.broadcast_arrays(*words)
    if not like.size:
        return [like, like]
    flat = [word.ravel() for word in spread]
    hashed = library.call("threefry", flat, [(like.size,)] * 2, dtype=jnp.uint32)
    return [word.reshape(like.shape) for word in hashed]
