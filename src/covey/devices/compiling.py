"""Compiling in the background, with options that suit covey's programs on a CPU."""

from concurrent.futures import Future
from functools import cache, cached_property, partial
from typing import Any

import jax

from covey.core.system import in_background
from covey.devices.executables import ExecutableCache
from covey.devices.fingerprints import signature
from covey.kernels.random import lower
from covey.maths.target import on_cpu

XlaOptions = tuple[tuple[str, Any], ...]

# XLA hands reductions to a library whose overhead, at these sizes, exceeds the work. Its older
# code generator, at the first level, takes half the time, and what is hot runs in covey's kernels.
_LEAN = (("xla_cpu_experimental_ynn_fusion_type", ""), ("xla_cpu_use_fusion_emitters", False))
OFTEN = (*_LEAN, ("xla_backend_optimization_level", 1))
SELDOM = (*_LEAN, ("xla_backend_optimization_level", 0))


class Program:
    """A jitted function, to be compiled as suits how often it `runs`. A call waits for that.

    It is traced at once, for `arguments` or their shapes, unless it is among the `executables`.
    """

    def __init__(
        self,
        function: Any,
        *arguments: Any,
        runs: XlaOptions,
        executables: ExecutableCache | None = None,
    ) -> None:
        self._runs = runs if on_cpu() else ()
        self._executables = executables
        self._load = None
        if executables:
            self._name = f"{function.__name__} {signature(arguments)}"
            self._load = executables.find(self._name)
        if self._load:
            self.compiling = in_background(self._load)
        else:
            self.traced: jax.stages.Traced = function.trace(*arguments)

    @property
    def out_info(self) -> Any:
        """The shapes of its results."""
        return (self.compiling.result() if self._load else self.traced).out_info

    @cached_property
    def compiling(self) -> Future:
        """Lower it now, and compile it on another thread."""
        return in_background(partial(self._compile, lower(self.traced)))

    def __call__(self, *arguments: Any) -> Any:
        return self.compiling.result()(*arguments)

    def _compile(self, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        options = known(self._runs)
        if self._executables:
            return self._executables.compile(self._name, lowered, options)
        return lowered.compile(options)


def known(options: XlaOptions) -> dict[str, Any]:
    return dict(filter(_is_known, options))


@cache
def _is_known(option: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases. These only affect speed: any can be dropped."""
    try:
        jax.jit(lambda: None).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True
