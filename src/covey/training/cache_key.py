"""The key under which a run's compiled programs are cached for later processes."""

from covey import kernels
from covey.config.experiment import Experiment
from covey.envs.config import OBJECT_ID
from covey.envs.task import Task
from covey.rollouts.task_key import task_key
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
