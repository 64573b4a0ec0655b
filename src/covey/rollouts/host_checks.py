"""What PettingZoo and Gymnasium environments leave unsaid, and the signs of a wrong guess."""

import warnings
from collections.abc import Iterator
from itertools import compress

import jax
import numpy as np

from covey.core.rollout import Rollout
from covey.core.spec import EnvSpec, Image
from covey.core.step import Observation
from covey.envs.host.env import HostTask
from covey.envs.host.vector_env import StepBuffer

DIM = 32
"""Real pictures have pixels at least this bright."""


def check_horizon(task: HostTask, longest: int) -> None:
    if not task.horizon_known and longest >= task.spec.horizon:
        _warn(
            f"Episodes are being truncated at {task.spec.horizon} steps, as this environment "
            "declares no limit. Choose one with env.max_steps."
        )


def check_rollout(task: HostTask, rollout: Rollout, team: str | None) -> None:
    """Neither library says how rewards make the team's. `team` names a learner that needs it."""
    seen, reward, spec = rollout.timestep, rollout.outcome.reward, task.spec
    opposed = (reward.max(-1) > 0) & (reward.min(-1) < 0)
    if task.rule == "declared" and spec.team_reward and team and opposed.any():
        _warn(
            f"{team} learns from the sum of the agents' rewards, but one agent has gained as "
            "another lost. If they are opposed, use iql or ppo. If they are a team, set "
            "env.team_reward=sum."
        )
    for doubt in picture_doubts(spec, seen.observation):
        _warn(doubt)


def check_metrics(task: HostTask, records: StepBuffer) -> None:
    """A key may come only at an episode's end, so none is missed before one has ended."""
    if (keys := task.env.reading.metrics) and (records["terminated"] | records["truncated"]).any():
        for key in compress(keys, np.isnan(records["metrics"]).all((0, 1))):
            _warn(
                f"env.metrics: no info has held '{key}' yet, so it counts as 0. "
                "`covey check` lists the keys."
            )


def picture_doubts(spec: EnvSpec, observation: Observation) -> Iterator[str]:
    for layout, part in zip(*map(jax.tree.leaves, (spec.observation, observation)), strict=True):
        if not isinstance(layout, Image) or part[(0,) * (part.ndim - 3)].max() >= DIM:
            continue
        if not (brightest := part.max()):
            yield (
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )
        elif brightest < DIM:
            yield (
                f"An observation is read as pixels from 0 to 255, but all its values are under "
                f"{DIM}. If they are codes, set env.parts.NAME=symbols; or =grid, if they are "
                "amounts. `covey check` gives the name."
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # From one place, so that Python shows each only once.
