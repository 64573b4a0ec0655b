"""Choosing the collector for a task."""

from covey.envs.python.env import PythonTask
from covey.envs.task import Task
from covey.rollouts.jax_collector import JaxCollector
from covey.rollouts.protocol import Collector
from covey.rollouts.python_collector import PythonCollector


def runs_in_workers(task: Task) -> bool:
    """Say whether worker processes step a task, so that each step and environment has a cost."""
    return isinstance(task, PythonTask)


def make_collector(task: Task) -> Collector:
    return PythonCollector(task) if isinstance(task, PythonTask) else JaxCollector(task)
