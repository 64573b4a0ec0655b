"""Random play that returns every step, for the checks of an environment."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from covey.core.rollout import Outcome, TimeStep
from covey.envs.checks.conformance import check_protocol
from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import VectorEnv, outcome_of, timestep_of
from covey.envs.task import Task
from covey.maths.choice import uniform_action
from covey.rollouts.jax_collector import JaxCollector
from covey.rollouts.python_checks import check_metrics

STEPS = 16
"""The steps in one sample of a Python environment. A JAX environment takes four times as many."""
PYTHON_ENVS = 4
JAX_ENVS = 32
SAMPLES_BEFORE_TRAINING = 8


class Sample(NamedTuple):
    """Consecutive steps of parallel environments, with batch axes [time, env].

    Attributes:
        seconds: The time that the steps took.
        info: The keys that appeared in a Python environment's `info`.
    """

    timestep: TimeStep
    outcome: Outcome
    seconds: float
    info: set[str]

    @property
    def environments(self) -> int:
        return self.timestep.first.shape[1]


def check_compiled(task: Task) -> None:
    """Check that an environment in JAX keeps the protocol. Workers check a Python environment."""
    if not isinstance(task, PythonTask):
        check_protocol(task.env, steps=STEPS)


def samples(task: Task, *, first_twice: bool = False) -> Generator[Sample, None, None]:
    """Yield samples without end.

    With `first_twice`, play begins again from the same seeds after the first sample.
    """
    sample_counts = (1, 2**31) if first_twice else (2**31,)
    if isinstance(task, PythonTask):
        return _in_workers(task.without_state(), sample_counts)
    return _compiled(task, sample_counts)


def _in_workers(task: PythonTask, sample_counts: tuple[int, ...]) -> Generator[Sample, None, None]:
    """Yield samples of a Python environment, starting over after each of `sample_counts`."""
    spec = task.spec
    choose = jax.jit(lambda legal, noise: uniform_action(spec.actions, legal, noise))
    with closing(VectorEnv(task, PYTHON_ENVS)) as envs:
        for count in sample_counts:
            current = envs.reset(np.arange(PYTHON_ENVS))
            rng = np.random.default_rng(0)
            envs.info_keys()  # The worker collects the keys only once it has been asked.
            for _ in range(count):
                observed = []
                results = []
                seconds = 0.0
                for _ in range(STEPS):
                    noise = rng.random(current["action"].shape, np.float32)
                    actions = np.asarray(choose(timestep_of(spec, current).legal, noise))
                    observed.append(current)
                    began = time.perf_counter()
                    result, current = envs.step(actions)
                    seconds += time.perf_counter() - began
                    results.append(result)
                check_metrics(task, np.stack(results))
                timesteps = timestep_of(spec, np.stack(observed))
                outcomes = outcome_of(task, np.stack(results))
                yield Sample(timesteps, outcomes, seconds, envs.info_keys())


def _compiled(task: Task, sample_counts: tuple[int, ...]) -> Generator[Sample, None, None]:
    """Yield samples of a JAX environment, starting over after each of `sample_counts`."""
    collector = JaxCollector(task)

    def act(carry: None, timestep: TimeStep, noise: Any) -> tuple:
        return None, uniform_action(task.spec.actions, timestep.legal, noise), None

    def play(envs: Any, key: Any) -> tuple[Any, TimeStep, Outcome]:
        envs, rollout = collector.collect(envs, act, None, key, 4 * STEPS, None)
        return envs, rollout.timestep, rollout.outcome

    first = jax.jit(collector.init, static_argnums=1)(jax.random.key(0), JAX_ENVS)
    compiled = jax.jit(play).lower(first, jax.random.key(0)).compile()
    for count in sample_counts:
        envs = first
        for number in range(count):
            key = jax.random.key(number)
            began = time.perf_counter()
            envs, timesteps, outcomes = jax.block_until_ready(compiled(envs, key))
            seconds = time.perf_counter() - began
            yield Sample(jax.device_get(timesteps), jax.device_get(outcomes), seconds, set())
