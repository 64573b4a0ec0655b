"""Parallel Python environments that worker processes step together, and reading their records."""

from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from covey.core.errors import EnvError
from covey.core.rollout import Outcome, TimeStep
from covey.core.spec import Continuous, EnvSpec
from covey.core.system import cores
from covey.envs.parts import metric_name
from covey.envs.python.env import BUILD_TIMEOUT_FACTOR, PythonTask
from covey.envs.python.processes import Workers
from covey.envs.python.protocol import (
    EPISODE_START,
    LAST_STEP,
    observation_fields,
    shared_records,
)

Records = Any
"""A structured NumPy array of `record_type`, whose last axis runs over the environments."""

CLOSE_TIMEOUT = 5
"""The most seconds that an environment's `close()` may take."""


class VectorEnv:
    """The training process's handle on `num_envs` parallel environments.

    An environment's episodes depend on its seed and its actions, and not on which worker holds it.

    Args:
        label: What an error message calls an environment, before its index.
        rendered: Whether to make the environments with `render_mode="rgb_array"`.
        allows_nan_rewards: Whether a NaN reward is passed on, instead of raising an error.
    """

    def __init__(
        self,
        task: PythonTask,
        num_envs: int,
        label: str = "Environment",
        *,
        rendered: bool = False,
        allows_nan_rewards: bool = False,
    ) -> None:
        config = task.env.config
        self._task = task
        self._rendered = rendered
        self._allows_nan_rewards = allows_nan_rewards
        self._timeout = config.timeout
        self._indices = np.arange(num_envs)
        self._built = np.zeros(num_envs, bool)
        self._workers = Workers(min(config.workers or cores(), num_envs), label)
        self._record_type = task.record_type
        self._shared = shared_records(self._workers.records, self._record_type, num_envs)

    def reset(
        self, seeds: Int[np.ndarray, " env"], wanted: Bool[np.ndarray, " env"] | None = None
    ) -> Records:
        """Begin an episode in each `wanted` environment, or in all of them.

        An environment's seed also fixes the seeds of the episodes that `step` begins later.
        """
        indices = self._indices if wanted is None else self._indices[wanted]
        unbuilt = indices[~self._built[indices]]
        if unbuilt.size:
            self._build(unbuilt)
        self._workers.ask("reset", indices, seeds.tolist(), timeout=self._timeout)
        return self._read(EPISODE_START)

    def step(self, actions: Shaped[np.ndarray, "env agent ..."]) -> tuple[Records, Records]:
        """Step every environment, and reset those whose episodes end.

        Returns:
            The results of the step, and the records to act on next. The two differ only where an
            episode has ended: the first has its last observation, and the second the new start.
        """
        self._workers.ask("step_and_reset", self._indices, actions, timeout=self._timeout)
        results = self._read(LAST_STEP)
        ended = results["terminated"] | results["truncated"]
        return results, self._read(np.where(ended, EPISODE_START, LAST_STEP))

    def step_some(
        self, actions: Shaped[np.ndarray, "env agent ..."], playing: Bool[np.ndarray, " env"]
    ) -> Records:
        """Step only the environments that are `playing`, and begin no new episodes."""
        self._workers.ask("step", self._indices[playing], actions, timeout=self._timeout)
        return self._read(LAST_STEP)

    def set_progress(self, progress: float) -> None:
        """Begin later episodes at this point of the curricula, from 0 to 1."""
        self._workers.ask("set_progress", self._indices, None, progress, timeout=self._timeout)

    def render(self) -> np.ndarray:
        """Return a picture of the first environment."""
        return self._workers.ask("render", self._indices[:1], None, timeout=self._timeout)

    def state_and_options(self, index: int) -> tuple[np.ndarray, dict[str, Any]]:
        """Return one environment's attribute `state`, and the options of its episode."""
        indices = self._indices[[index]]
        return self._workers.ask("state_and_options", indices, None, timeout=self._timeout)

    def info_keys(self) -> set[str]:
        """Return the keys of `info` that the first worker has seen since this was first called."""
        return self._workers.ask("info_keys", self._indices[:1], None, timeout=self._timeout)

    def close(self) -> None:
        """Give the environments a moment to close, and then end their processes."""
        built = self._indices[self._built]
        if self._workers.stop.alive and built.size:
            with suppress(EnvError):
                self._workers.ask("close", built, None, timeout=min(self._timeout, CLOSE_TIMEOUT))
        self._workers.stop()

    def _build(self, indices: Int[np.ndarray, " index"]) -> None:
        self._built[indices] = True
        self._workers.ask(
            "build",
            indices,
            None,
            self._task.env.recipe,
            self._task.env.adapter_options,
            self._task.spec,
            len(self._indices),
            self._rendered,
            self._allows_nan_rewards,
            self._task.variation,
            timeout=BUILD_TIMEOUT_FACTOR * self._timeout,
        )

    def _read(self, which: int | Int[np.ndarray, " env"]) -> Records:
        """Copy each environment's `LAST_STEP` or `EPISODE_START` record out of shared memory."""
        return self._shared[which, self._indices].view(self._record_type)[:, 0]


def timestep_of(spec: EnvSpec, records: Records) -> TimeStep:
    """Return what the agents see in `records`, as contiguous arrays."""
    parts = {name: records[field].copy() for name, field in observation_fields(spec).items()}
    return TimeStep(
        observation=parts or records["observation"].copy(),
        state=None if spec.state is None else records["state"].copy(),
        legal=None if isinstance(spec.actions, Continuous) else records["legal"].copy(),
        alive=records["alive"].copy(),
        previous_action=records["action"].copy(),
        previous_reward=records["reward"].copy(),
        first=records["first"].copy(),
        cut=records["cut"].copy() if spec.cuts_agents else None,
        waiting=records["waiting"].copy() if spec.turns else None,
    )


def outcome_of(task: PythonTask, records: Records) -> Outcome:
    """Return the outcomes of the steps that produced `records`."""
    return Outcome(
        successor=timestep_of(task.spec, records),
        reward=records["reward"].copy(),
        team_reward=records["team_reward"].copy(),
        terminated=records["terminated"].copy(),
        truncated=records["truncated"].copy(),
        metrics=metrics_of(task, records),
        scores=records["scores"].copy() if task.env.adapter_options.reads_raw_rewards else None,
    )


def scores_of(task: PythonTask, records: Records) -> Float[np.ndarray, "env score"]:
    """Return the team's reward and then each agent's, as they were before any wrapper."""
    if task.env.adapter_options.reads_raw_rewards:
        return records["scores"]
    return np.column_stack([records["team_reward"], records["reward"]])


def metrics_of(task: PythonTask, records: Records) -> dict[str, Any]:
    """Return the values of `env.metrics` by name. A key that no info has held counts as 0."""
    return {
        metric_name(key): np.nan_to_num(records["metrics"][..., column])
        for column, key in enumerate(task.env.adapter_options.metrics)
    }
