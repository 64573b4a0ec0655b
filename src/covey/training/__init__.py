"""The loop. It names no algorithm and no kind of environment."""
