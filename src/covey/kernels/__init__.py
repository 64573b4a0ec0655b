"""The hot operations of the networks: fused kernels on a CPU, and plain JAX elsewhere."""

from covey.kernels.fused import dense, gru, lstm, mingru
from covey.kernels.library import implementation

__all__ = ["dense", "gru", "implementation", "lstm", "mingru"]
