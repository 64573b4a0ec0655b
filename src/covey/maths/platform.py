"""The switch between the CPU form and the GPU form of an operation.

A CPU is limited by arithmetic, so a program for a CPU branches to skip work. A GPU is limited by
launching kernels and by waiting for the host, so a program for a GPU does more work in fewer
pieces, and never branches. Both forms compute the same results, up to rounding.
"""

from typing import Any

import jax

XlaOptions = tuple[tuple[str, Any], ...]
"""Options for the XLA compiler, as pairs of a name and a value."""

compiling_for = jax.make_user_context(None)
"""`with compiling_for("gpu"):` traces the GPU forms. They are plain JAX, and run on any device."""


def on_cpu() -> bool:
    """Return whether the program that is being traced should use the CPU forms."""
    platform = compiling_for.value or jax.default_backend()
    return platform == "cpu"


def options_for_platform(cpu_options: XlaOptions) -> XlaOptions:
    """Return options that were tuned for a CPU, or no options if the program is for a GPU."""
    return cpu_options if on_cpu() else ()
