"""Many copies of a PettingZoo or Gymnasium environment, stepped together by worker processes."""

from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from covey.core.errors import EnvError
from covey.core.rollout import Outcome, TimeStep
from covey.core.spec import Continuous, EnvSpec
from covey.core.system import cores
from covey.envs.parts import metric_name
from covey.envs.python.env import BUILDING, PythonTask
from covey.envs.python.processes import Workers
from covey.envs.python.records import observation_fields, shared_records

StepBuffer = Any
"""A NumPy array of `record_type`."""


class VectorEnv:
    """What a copy plays depends on its seed and its actions, not on which worker holds it."""

    def __init__(
        self,
        task: PythonTask,
        copies: int,
        label: str = "Copy",
        filmed: bool = False,
        seeds: int = 1,
    ) -> None:
        config = task.env.config
        self._all, self._patience = np.arange(copies), config.timeout
        self._workers = Workers(min(config.workers or cores(), copies), label)
        self._type = task.record_type
        self._shared = shared_records(self._workers.records, self._type, copies)
        self._tasks = [(task.env.recipe, task.env.reading, task.spec)] * copies
        self._building, self._built = (copies, filmed, seeds > 1), np.zeros(copies, bool)

    def reset(
        self, seeds: Int[np.ndarray, " copy"], wanted: Bool[np.ndarray, " copy"] | None = None
    ) -> StepBuffer:
        """Begin an episode in each `wanted` copy. Its seed also fixes those of the later ones."""
        copies = self._all if wanted is None else self._all[wanted]
        if (new := copies[~self._built[copies]]).size:
            patience, self._built[new] = BUILDING * self._patience, True
            self._workers.ask("build", new, self._tasks, *self._building, patience=patience)
        self._workers.ask("reset", copies, seeds.tolist(), patience=self._patience)
        return self._read(1)

    def step(self, actions: Shaped[np.ndarray, "copy agent ..."]) -> tuple[StepBuffer, StepBuffer]:
        """What followed, and what to act on next: the same, or a new start where one was due."""
        self._workers.ask("step", self._all, actions, True, patience=self._patience)
        after = self._read(0)
        return after, self._read((after["terminated"] | after["truncated"]).astype(int))

    def step_some(
        self, actions: Shaped[np.ndarray, "copy agent ..."], playing: Bool[np.ndarray, " copy"]
    ) -> StepBuffer:
        """Step only the copies that are `playing`, and begin no new episodes."""
        self._workers.ask("step", self._all[playing], actions, False, patience=self._patience)
        return self._read(0)

    def render(self) -> np.ndarray:
        """A picture of the first copy."""
        return self._workers.ask("render", self._all[:1], self._all, patience=self._patience)

    def info_keys(self) -> set[str]:
        """Those that the first worker has seen since it was first asked."""
        return self._workers.ask("info_keys", self._all[:1], self._all, patience=self._patience)

    def close(self) -> None:
        """Give the copies a moment to close, then end their processes."""
        if self._workers.stop.alive and (built := self._all[self._built]).size:
            with suppress(EnvError):
                self._workers.ask("close", built, self._all, patience=min(self._patience, 5))
        self._workers.stop()

    def _read(self, side: int | Int[np.ndarray, " copy"]) -> StepBuffer:
        return self._shared[side, self._all].view(self._type)[:, 0]


def timestep_of(spec: EnvSpec, records: StepBuffer) -> TimeStep:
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


def outcome_of(task: PythonTask, records: StepBuffer) -> Outcome:
    names = ("reward", "team_reward", "terminated", "truncated")
    fields = {name: records[name].copy() for name in names}
    if task.env.reading.own_rewards:
        fields["scores"] = records["scores"].copy()
    return Outcome(timestep_of(task.spec, records), metrics=metrics_of(task, records), **fields)


def scores_of(task: PythonTask, records: StepBuffer) -> Float[np.ndarray, "copy score"]:
    """Return the team's reward and then each agent's, in the environment's own units."""
    if task.env.reading.own_rewards:
        return records["scores"]
    return np.column_stack([records["team_reward"], records["reward"]])


def metrics_of(task: PythonTask, records: StepBuffer) -> dict[str, Any]:
    keys = enumerate(task.env.reading.metrics)
    return {metric_name(key): np.nan_to_num(records["metrics"][..., i]) for i, key in keys}
