"""The hot operations of the networks: fused kernels on a CPU, and plain JAX elsewhere."""

from covey.kernels.fused import adam, add_norm, attention, dense, gru, lstm, mingru
from covey.kernels.library import implementation

__all__ = ["adam", "add_norm", "attention", "dense", "gru", "implementation", "lstm", "mingru"]
