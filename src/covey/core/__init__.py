"""Shared records, and the mathematics as small pure functions."""
