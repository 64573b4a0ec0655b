"""What a collector's programs depend on in a task, as a part of their cache key."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from covey.devices.fingerprints import fingerprint
from covey.envs.host.env import HostTask
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper


def task_key(task: Task) -> str:
    """Identify a task by what it computes, since a suite can read files, variables or downloads."""
    declared = f"{task.spec} {task.horizon_known} {task.vetted}"
    if isinstance(task, HostTask):  # Its code runs in workers, so programs see only its records.
        return f"{declared} {task.metric_names} {task.record_type}"
    variants = [task]
    scored = task.for_evaluation()
    if scored.env is not task.env:
        variants.append(scored)
    described = [(Wrapper(x.env).seats, fingerprint(partial(_first_step, x))) for x in variants]
    return f"{declared} {described}"


def _first_step(task: Task) -> Any:
    """Make every call that a collector makes of a task."""
    key = jax.random.key(0)
    state, timestep = task.reset(key)
    results: list[Any] = [timestep, task.step(key, state, timestep.previous_action)]
    if seats := Wrapper(task.env).seats:
        results.append(task.reset(key, {name: jnp.array(x) for name, x in seats.items()}))
    return results
