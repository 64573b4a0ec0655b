"""What depends on whether a task is written in JAX or is a Python environment."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from covey.devices.fingerprints import fingerprint
from covey.envs.python.env import PythonTask
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.rollouts.jax_collector import JaxCollector
from covey.rollouts.protocol import Collector
from covey.rollouts.python_collector import PythonCollector


def runs_in_workers(task: Task) -> bool:
    """Return whether worker processes step the task, so that every step played takes time."""
    return isinstance(task, PythonTask)


def make_collector(task: Task) -> Collector:
    return PythonCollector(task) if isinstance(task, PythonTask) else JaxCollector(task)


def describe_for_cache(task: Task) -> str:
    """Return text that identifies all that a collector's compiled programs take from the task.

    A JAX task is identified by what it computes and not by its name, because a suite may read
    files, environment variables or downloads.
    """
    declared = f"{task.spec} {task.horizon_known} {task.known_good}"
    if isinstance(task, PythonTask):  # Its code runs in workers, so programs see only its records.
        return f"{declared} {task.metric_names} {task.record_type}"
    variants = [task]
    for_evaluation = task.for_evaluation()
    if for_evaluation.env is not task.env or task.variation:
        variants.append(for_evaluation)
    computed = [
        (Wrapper(variant.env).seats, fingerprint(partial(_first_step, variant)))
        for variant in variants
    ]
    return f"{declared} {computed}"


def _first_step(task: Task) -> Any:
    """Make every call that a collector makes of a task."""
    key = jax.random.key(0)
    state, timestep = task.reset(key)
    results: list[Any] = [timestep, task.step(key, state, timestep.previous_action)]
    seats = Wrapper(task.env).seats
    if task.variation:
        for option in task.variation.options:
            seats.pop(option.name, None)  # No collector sets a varied option for a seat.
    if seats:
        results.append(task.reset(key, {name: jnp.array(value) for name, value in seats.items()}))
    return results
