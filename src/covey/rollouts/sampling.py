"""Random play that shows every step, for looking an environment over."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np

from covey.core.rollout import Outcome, TimeStep
from covey.core.spec import Continuous, EnvSpec
from covey.envs.conformance import check_env
from covey.envs.host.env import HostTask
from covey.envs.host.vector_env import VectorEnv, outcome_of, timestep_of
from covey.envs.suites.foreign import adapter_in
from covey.envs.task import Task
from covey.networks.scripted import RandomPolicy
from covey.rollouts.compiled import JaxCollector

STEPS = 16
HOST_COPIES, JAX_COPIES = 4, 32


class Sample(NamedTuple):
    """Consecutive steps of several copies, with batch axes [time, env].

    Attributes:
        seconds: What playing them took.
        info: The keys seen in `info`.
    """

    timestep: TimeStep
    outcome: Outcome
    seconds: float
    info: set[str]


def samples(task: Task) -> Iterator[Sample]:
    """One after another, without end. After the first, play begins again from the same seeds."""
    return _in_workers(task) if isinstance(task, HostTask) else _compiled(task)


def _in_workers(task: HostTask) -> Iterator[Sample]:
    with closing(VectorEnv(task, HOST_COPIES)) as envs:
        for count in (1, 2**62):
            now, chance = envs.reset(np.arange(HOST_COPIES)), np.random.default_rng(0)
            envs.info_keys()
            for _ in range(count):
                before, after, seconds = [], [], 0.0
                for _ in range(STEPS):
                    actions, began = _random(task.spec, now, chance), time.perf_counter()
                    before.append(now)
                    outcome, now = envs.step(actions)
                    seconds += time.perf_counter() - began
                    after.append(outcome)
                info = envs.info_keys()
                seen = timestep_of(task.spec, np.stack(before))
                yield Sample(seen, outcome_of(task, np.stack(after)), seconds, info)


def _random(spec: EnvSpec, records: Any, chance: np.random.Generator) -> np.ndarray:
    if isinstance(spec.actions, Continuous):
        units = chance.uniform(-1, 1, records["action"].shape).astype("float32")
        return spec.actions.stretch(units)
    return ((1 + chance.random(records["legal"].shape)) * records["legal"]).argmax(-1)


def _compiled(task: Task) -> Iterator[Sample]:
    check_env(task.env, steps=STEPS)
    collector, policy = JaxCollector(task), RandomPolicy(task.spec)

    def play(envs: Any, key: Any) -> tuple[Any, TimeStep, Outcome]:
        def act(*arguments: Any) -> tuple:
            return *policy.decide(*arguments), None

        envs, rollout = collector.collect(envs, act, None, key, 4 * STEPS, None)
        return envs, rollout.timestep, rollout.outcome

    first = jax.jit(collector.init, static_argnums=1)(jax.random.key(0), JAX_COPIES)
    compiled = jax.jit(play).lower(first, jax.random.key(0)).compile()
    info = set(adapter.info_keys() if (adapter := adapter_in(task.env)) else ())
    for count in (1, 2**31):
        envs = first
        for number in range(count):
            key, began = jax.random.key(number), time.perf_counter()
            envs, *played = jax.block_until_ready(compiled(envs, key))
            seconds = time.perf_counter() - began
            yield Sample(*jax.device_get(played), seconds, info)  # type: ignore[call-arg]
