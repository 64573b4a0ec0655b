"""The warnings that need a Python environment's records. `envs/checks/` has the other checks."""

import warnings

import numpy as np

from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import Records


def check_horizon(task: PythonTask, longest_episode: int) -> None:
    """Warn if an episode ran into the default time limit, which nobody chose."""
    if not task.horizon_known and longest_episode >= task.spec.horizon:
        _warn(
            f"Episodes are being truncated at {task.spec.horizon} steps, as this environment "
            "declares no limit. Choose one with env.max_steps."
        )


def check_metrics(task: PythonTask, records: Records) -> None:
    """Warn of each key in `env.metrics` that no info has held, given records [time, env]."""
    keys = task.env.adapter_options.metrics
    if not keys:
        return
    # A key may appear only at the end of an episode, so none is missing until an episode has ended.
    if not (records["terminated"] | records["truncated"]).any():
        return
    for column, key in enumerate(keys):
        if np.isnan(records["metrics"][..., column]).all():
            _warn(
                f"env.metrics: no info has held '{key}' yet, so it counts as 0. "
                "`covey check` lists the keys."
            )


def _warn(message: str) -> None:
    # Every warning comes from this one line, so that Python shows each message only once.
    warnings.warn(message, stacklevel=1)
