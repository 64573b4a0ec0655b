"""What PettingZoo and Gymnasium environments leave unsaid, and the signs of a wrong guess."""

import warnings

import jax
import numpy as np

from covey.core.errors import InputError
from covey.core.rollout import Percept
from covey.core.spec import Image
from covey.envs.host.env import HostTask
from covey.envs.host.pool import Records
from covey.learners.q import QConfig
from covey.training.experiment import Experiment


def check_replay(experiment: Experiment, task: HostTask) -> None:
    whole = isinstance(experiment.algo, QConfig) and experiment.algo.replay.kind == "episodes"
    if whole and _unlimited(experiment, task):
        raise InputError(
            "env.max_steps: a replay of whole episodes must know how long they can be, and this "
            "environment does not say. Set it, or set algo.replay.kind=windows."
        )


def check_horizon(experiment: Experiment, task: HostTask, longest: int) -> None:
    if _unlimited(experiment, task) and longest >= task.spec.horizon:
        _warn(
            f"Episodes are being truncated at {task.spec.horizon} steps, as this environment "
            "declares no limit. Choose one with env.max_steps."
        )


def check_rewards(experiment: Experiment, task: HostTask, before: Records, after: Records) -> None:
    """Neither library says how rewards make the team's, so watch for signs of a wrong rule."""
    rule, name, reward = experiment.env.team_reward, experiment.algo.name, after["reward"]
    differ = before["alive"] & ~np.isclose(reward, after["team_reward"][..., None])
    opposed = (reward.max(-1) > 0) & (reward.min(-1) < 0)
    if rule == "shared" and differ.any():
        _warn(
            "env.team_reward is 'shared', but the agents' rewards differ, and only the first "
            "agent's is counted. Use 'sum' to count them all."
        )
    guessed = rule == "declared" and task.spec.team_reward
    if guessed and name not in ("iql", "ppo") and opposed.any():
        _warn(
            f"{name} learns from the sum of the agents' rewards, but one agent has gained as "
            "another lost. If they are opposed, use iql or ppo. If they are a team, set "
            "env.team_reward=sum."
        )


def check_pictures(task: HostTask, percept: Percept) -> None:
    layouts, parts = map(jax.tree.leaves, (task.spec.observation, percept.observation))
    for layout, seen in zip(layouts, parts, strict=True):
        if isinstance(layout, Image) and not seen.any():
            _warn(
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )


def _unlimited(experiment: Experiment, task: HostTask) -> bool:
    return not (task.env.limit or experiment.env.max_steps)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # From one place, so that Python shows each only once.
