"""Which kind of device a program is being traced for. Each has its own forms of some operations.

A CPU is bound by arithmetic, so there a program branches to skip work. A GPU is bound by launching
kernels and by waiting for the host, so there it does more work in fewer pieces, and never branches.
"""

import jax

compiling_for = jax.make_user_context(None)
"""`with compiling_for("gpu"):` traces what a GPU gets. It is plain JAX, and runs anywhere."""


def on_cpu() -> bool:
    return (compiling_for.value or jax.default_backend()) == "cpu"
