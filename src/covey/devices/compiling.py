"""Compiling in the background, with options that suit covey's programs on a CPU."""

from concurrent.futures import Future
from functools import cache, cached_property, partial
from typing import Any

import jax

from covey.core.system import in_background
from covey.devices.executables import ExecutableCache
from covey.devices.fingerprints import signature
from covey.kernels.random import lower
from covey.maths.platform import XlaOptions, options_for_platform

# The first option stops XLA from passing reductions to a library whose overhead, at these sizes,
# exceeds the work. The second selects XLA's older code generator, which at optimisation level 1
# compiles in half the time. That costs little speed, because the hot loops run in covey's kernels.
# The third reuses buffers, which keeps them in the cache and moves less work between threads.
_CPU_OPTIONS = (
    ("xla_cpu_experimental_ynn_fusion_type", ""),
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)
OFTEN = (*_CPU_OPTIONS, ("xla_backend_optimization_level", 1))
"""The CPU options for a program that runs often, such as the training step."""
SELDOM = (*_CPU_OPTIONS, ("xla_backend_optimization_level", 0))
"""The CPU options for a program that runs seldom, so that compiling it quickly matters most."""


class Program:
    """A jitted function that is compiled on a background thread, or loaded from a cache.

    The constructor traces the function, unless the cache has it. Reading `compiling` starts the
    compilation, and calling the program waits for the compilation to finish.

    Args:
        function: The result of `jax.jit`.
        arguments: Example arguments, or their shapes.
        runs: `OFTEN` or `SELDOM`, according to how often the program will run.
        executables: The cache in which to look for the program and to store it, if any.
    """

    def __init__(
        self,
        function: Any,
        *arguments: Any,
        runs: XlaOptions,
        executables: ExecutableCache | None = None,
    ) -> None:
        self._options = options_for_platform(runs)
        self._cache = executables
        load = None
        if executables is not None:
            self._name = f"{function.__name__} {signature(arguments)}"
            load = executables.find(self._name)
        self._is_cached = load is not None
        if load is not None:
            self.compiling = in_background(load)  # This takes the place of the cached property.
        else:
            self.traced: jax.stages.Traced = function.trace(*arguments)

    @property
    def out_info(self) -> Any:
        """The shapes and dtypes of the program's results."""
        if self._is_cached:
            return self.compiling.result().out_info
        return self.traced.out_info

    @cached_property
    def compiling(self) -> Future:
        """The future executable. The first read lowers the program, and starts to compile it."""
        lowered = lower(self.traced)
        return in_background(partial(self._compile, lowered))

    def __call__(self, *arguments: Any) -> Any:
        executable = self.compiling.result()
        return executable(*arguments)

    def _compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        options = supported_options(self._options)
        if self._cache is not None:
            return self._cache.compile(self._name, lowered, options)
        return lowered.compile(options)


def supported_options(options: XlaOptions) -> dict[str, Any]:
    """Return the options that the installed XLA supports.

    XLA's options come and go between releases. These only affect speed, so any can be dropped.
    """
    return {name: value for name, value in options if _is_supported(name, value)}


@cache
def _is_supported(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
