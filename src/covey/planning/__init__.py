"""Turning settings and an environment into the plan of a run, once."""
