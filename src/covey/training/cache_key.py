"""The key under which a run's compiled programs are cached for later processes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from covey import kernels
from covey.config.experiment import Experiment
from covey.devices.fingerprints import fingerprint
from covey.envs.config import OBJECT_ID
from covey.envs.python.env import PythonTask
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.runs.code import references


def cache_key(experiment: Experiment, task: Task) -> str | None:
    """Describe all that a run's programs close over, besides installed code.

    Return None for a run that names the user's own code, which may read anything. `seed` and
    `total_steps` are left out because they are arguments, and `log` because no program reads it.
    """
    if references(experiment) or experiment.env.id == OBJECT_ID:
        return None
    settings = experiment.model_dump(exclude={"seed", "total_steps", "log"})
    return f"{settings} {task_key(task)} {kernels.implementation()}"


def task_key(task: Task) -> str:
    """Identify a task by what it computes, since a suite can read files, variables or downloads."""
    declared = f"{task.spec} {task.horizon_known} {task.vetted}"
    if isinstance(task, PythonTask):  # Its code runs in workers, so programs see only its records.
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
