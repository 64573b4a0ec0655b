"""What PettingZoo and Gymnasium environments leave unsaid, and the signs of a wrong guess."""

import warnings

import jax

from covey.core.rollout import Rollout
from covey.core.spec import Image
from covey.envs.host.env import HostTask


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
    for layout, part in zip(
        *map(jax.tree.leaves, (spec.observation, seen.observation)), strict=True
    ):
        if isinstance(layout, Image) and not part.any():
            _warn(
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # From one place, so that Python shows each only once.
