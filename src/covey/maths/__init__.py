"""The mathematics of RL, and helpers for pytrees of arrays, as small pure functions."""
