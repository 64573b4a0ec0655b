"""Turns presets, files and overrides into the settings of an experiment, without importing JAX."""
