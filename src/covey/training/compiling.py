"""Compiling in the background, with options that suit covey's programs on a CPU."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

# XLA hands reductions to a library whose overhead, at these sizes, exceeds the work.
_FAST_TO_RUN = (("xla_cpu_experimental_ynn_fusion_type", ""),)
# Over three times sooner compiled, which is what counts for a program that runs once.
_FAST_TO_COMPILE = (("xla_backend_optimization_level", 0), ("xla_cpu_use_fusion_emitters", False))


def compile_soon(program: jax.stages.Traced, *, runs_once: bool = False) -> Future:
    """Lower `program` now, and compile it on another thread."""
    wanted = _FAST_TO_RUN + (_FAST_TO_COMPILE if runs_once else ())
    options = dict(filter(_is_known, wanted)) if jax.default_backend() == "cpu" else {}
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
