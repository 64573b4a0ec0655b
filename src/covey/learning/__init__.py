"""The parts that all algorithms share: their base classes, the optimiser and replay buffers."""
