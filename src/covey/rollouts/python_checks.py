"""The checks that need a Python environment's own records. `envs/checks/` has the others."""

import warnings
from itertools import compress

import numpy as np

from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import StepBuffer


def check_horizon(task: PythonTask, longest: int) -> None:
    if not task.horizon_known and longest >= task.spec.horizon:
        _warn(
            f"Episodes are being truncated at {task.spec.horizon} steps, as this environment "
            "declares no limit. Choose one with env.max_steps."
        )


def check_metrics(task: PythonTask, records: StepBuffer) -> None:
    """A key may come only at an episode's end, so none is missed before one has ended."""
    if (keys := task.env.reading.metrics) and (records["terminated"] | records["truncated"]).any():
        for key in compress(keys, np.isnan(records["metrics"]).all((0, 1))):
            _warn(
                f"env.metrics: no info has held '{key}' yet, so it counts as 0. "
                "`covey check` lists the keys."
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # From one place, so that Python shows each only once.
