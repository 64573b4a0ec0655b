"""A kernel that computes JAX's random numbers, bit for bit, faster than JAX does on a CPU.

On a CPU, JAX emits a loop of a dozen small programs wherever code draws a number or splits a key.
Compiling and running those loops is a large part of the cost of an environment that draws often.
"""

import inspect

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir
from jaxtyping import Array, UInt32

from covey.kernels import library


def lower(traced: jax.stages.Traced) -> jax.stages.Lowered:
    """Return `traced.lower()`, with the kernel in place of JAX's Threefry hash if possible.

    The replacement needs the compiled kernels, and a private argument that JAX may one day remove.
    """
    can_override = "_private_parameters" in inspect.signature(traced.lower).parameters
    if not can_override or not library.is_fused():
        return traced.lower()
    rules = ((threefry2x32_p, mlir.lower_fun(_threefry, multiple_results=True)),)
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=rules))


def _threefry(*words: UInt32[Array, "*#batch"]) -> list[UInt32[Array, "*batch"]]:
    """Hash the two words of a key and the two words of a counter into two random words."""
    broadcast = jnp.broadcast_arrays(*words)
    template = broadcast[0]
    if template.size == 0:
        return [template, template]
    flat = [word.ravel() for word in broadcast]
    hashed = library.call("threefry", flat, [(template.size,), (template.size,)], dtype=jnp.uint32)
    return [word.reshape(template.shape) for word in hashed]
