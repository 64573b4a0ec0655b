"""Compiling in the background, with options that suit covey's programs on a CPU."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import jax

# XLA hands reductions to a library whose overhead, at these sizes, exceeds the work.
ALWAYS = (("xla_cpu_experimental_ynn_fusion_type", ""),)
# The older code generator takes half the time, and its code runs up to a sixth slower.
SOMETIMES = (*ALWAYS, ("xla_cpu_use_fusion_emitters", False))
ONCE = (*SOMETIMES, ("xla_backend_optimization_level", 0))


class Program:
    """A traced function, to be compiled as suits how often it `runs`. A call waits for that."""

    def __init__(self, traced: jax.stages.Traced, runs: tuple[tuple[str, Any], ...]) -> None:
        self.traced, self._runs = traced, runs

    @cached_property
    def compiling(self) -> Future:
        """Lower it now, and compile it on another thread."""
        options = dict(filter(_is_known, self._runs)) if jax.default_backend() == "cpu" else {}
        threads = ThreadPoolExecutor(1)
        future = threads.submit(self.traced.lower().compile, options)
        threads.shutdown(wait=False)
        return future

    def __call__(self, *arguments: Any) -> Any:
        return self.compiling.result()(*arguments)


@cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases. These only affect speed: any can be dropped."""
    try:
        jax.jit(lambda: None).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True
