"""Fast versions of the operations in which the networks spend most of their time.

To see what an operation computes, read `reference.py`, which is plain JAX. The other files only
serve speed. `fused.py` sends each call to a C++ kernel on a CPU, to `gpu.py` on a GPU, or else to
the reference. A "fused" kernel does the work of several JAX operations in one pass over memory.
"""

from covey.kernels.fused import (
    adam,
    add_norm,
    attention,
    convolution,
    dense,
    gru,
    join,
    lru,
    lstm,
    mingru,
)
from covey.kernels.library import bfloat16_products, implementation, is_fused

__all__ = [
    "adam",
    "add_norm",
    "attention",
    "bfloat16_products",
    "convolution",
    "dense",
    "gru",
    "implementation",
    "is_fused",
    "join",
    "lru",
    "lstm",
    "mingru",
]
