"""The hot operations of the networks."""

from covey.kernels.reference import dense, gru, lstm, mingru

__all__ = ["dense", "gru", "lstm", "mingru"]
