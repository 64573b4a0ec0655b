"""Compiling in the background, with options that suit covey's programs on a CPU."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

# XLA hands reductions to a library whose overhead, at these sizes, exceeds the work.
ALWAYS = (("xla_cpu_experimental_ynn_fusion_type", ""),)
# The older code generator takes half the time, and its code runs up to a sixth slower.
SOMETIMES = (*ALWAYS, ("xla_cpu_use_fusion_emitters", False))
ONCE = (*SOMETIMES, ("xla_backend_optimization_level", 0))


def compile_soon(program: jax.stages.Traced, runs: tuple[tuple[str, Any], ...]) -> Future:
    """Lower `program` now, and compile it on another thread, to suit how often it `runs`."""
    options = dict(filter(_is_known, runs)) if jax.default_backend() == "cpu" else {}
    pool = ThreadPoolExecutor(1)
    future = pool.submit(program.lower().compile, options)
    pool.shutdown(wait=False)
    return future


@cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases. These only affect speed: any can be dropped."""
    try:
        jax.jit(lambda: None).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True
