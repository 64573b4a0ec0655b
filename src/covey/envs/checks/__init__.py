"""Checks that an environment keeps the protocol, and that agents can learn in it."""
