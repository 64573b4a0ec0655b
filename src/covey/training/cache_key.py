"""The key under which a run's compiled programs are cached for later processes."""

from covey import kernels
from covey.config.experiment import Experiment
from covey.core.settings import IgnoredBy, marked
from covey.envs.config import OBJECT_ID
from covey.envs.task import Task
from covey.rollouts.collectors import describe_for_cache
from covey.runs.code import references


def cache_key(experiment: Experiment, task: Task) -> str | None:
    """Return text that identifies all that a run's programs depend on, besides installed code.

    Return None for a run that names the user's own code, which may read anything. `seed` and
    `total_steps` are left out because they are arguments, and `log` because no program reads it.
    """
    if references(experiment) or experiment.env.id == OBJECT_ID:
        return None
    settings = experiment.model_dump(exclude=marked(experiment, IgnoredBy.CACHE_KEY))
    return f"{settings} {describe_for_cache(task)} {kernels.implementation()}"
