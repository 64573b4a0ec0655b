"""The mathematics, and helpers for trees of arrays, as small pure functions."""
