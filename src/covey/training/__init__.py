"""Experiments, the training loop, devices, evaluation and the run folder."""
