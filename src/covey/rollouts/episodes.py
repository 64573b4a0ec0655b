"""Statistics of whole episodes, from rollouts in which episodes begin and end at any step.

Each step is reduced to one vector, its `step_totals`: the number 1, the team's reward, each agent's
reward, and each of the environment's metrics. Summed over an episode, these give its length, its
returns and its metrics' totals.

A metric NAME is reported in four ways: NAME is its value at the last step, NAME/mean is its mean
over the episode, and NAME/last_tenth and NAME/last_quarter are its means over the episode's end.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from covey.core.errors import InputError, suggest
from covey.core.groups import Groups
from covey.core.rollout import Outcome
from covey.maths.loops import linear_scan

# These are positions in a vector of `step_totals`.
LENGTH = 0
TEAM_REWARD = 1
FIRST_AGENT_REWARD = 2

TAILS = {"last_tenth": 10, "last_quarter": 4}
"""The ends of an episode over which metrics are averaged, each with the divisor of its length."""
RATES = ("win_rate", "draw_rate", "loss_rate")
OUTCOMES = ("return", "opponent_return", *RATES)
"""The scores of a game against an opponent."""


class EpisodeAccumulator(NamedTuple):
    """The running totals of the episode under way in each parallel environment.

    Attributes:
        totals: The sum of the episode's `step_totals` so far.
        recent: The metrics of the latest steps, as many as a quarter of the longest episode.
    """

    totals: Float[Array, "env total"]
    recent: Float[Array, "time env metric"]

    @staticmethod
    def empty(envs: int, agents: int, metrics: int, horizon: int) -> "EpisodeAccumulator":
        recent = jnp.zeros((math.ceil(horizon / min(TAILS.values())), envs, metrics))
        return EpisodeAccumulator(jnp.zeros((envs, FIRST_AGENT_REWARD + agents + metrics)), recent)

    def add(
        self,
        steps: Float[Array, "time env total"],
        ended: Bool[Array, "time env"],
        names: list[str],
    ) -> tuple["EpisodeAccumulator", dict[str, Float[Array, "time env ..."]]]:
        """Add consecutive steps. Return the accumulator, and each step's statistics so far.

        Where `ended` is set, the statistics are those of a whole episode.

        Args:
            steps: The `step_totals` of each step.
            names: The names of the environment's metrics.
        """
        same_episode = jnp.concatenate([jnp.ones_like(ended[:1]), ~ended[:-1]])[..., None]
        totals = linear_scan(same_episode.astype(steps.dtype), steps, self.totals)
        unfinished_totals = jnp.where(ended[-1, :, None], 0, totals[-1])

        first_metric = steps.shape[-1] - len(names)
        length = totals[..., LENGTH]
        metrics = steps[..., first_metric:]
        history = jnp.concatenate([self.recent, metrics])
        by_suffix = {"": metrics, "/mean": totals[..., first_metric:] / length[..., None]}
        for tail, divisor in TAILS.items():
            by_suffix[f"/{tail}"] = _tail_mean(history, length, divisor)

        stats = {
            "return": totals[..., TEAM_REWARD],
            "episode_length": length,
            "agent_returns": totals[..., FIRST_AGENT_REWARD:first_metric],
        }
        for index, name in enumerate(names):
            for suffix, values in by_suffix.items():
                stats[name + suffix] = values[..., index]
        return EpisodeAccumulator(unfinished_totals, history[len(steps) :]), stats


def whole_episodes(
    steps: Float[np.ndarray, "time env total"], names: list[str]
) -> dict[str, Float[np.ndarray, "env ..."]]:
    """Return the statistics of `EpisodeAccumulator.add`, computed with NumPy.

    `steps` holds one episode for each environment, padded with zeros after its end.
    """
    totals = steps.sum(0)
    first_metric = steps.shape[-1] - len(names)
    length = np.maximum(totals[:, LENGTH], 1)
    steps_left = totals[:, LENGTH] - np.arange(len(steps))[:, None]
    # Each statistic of a metric is its mean over a window of the episode's last steps.
    windows = {"": 1, "/mean": length}
    for tail, divisor in TAILS.items():
        windows[f"/{tail}"] = np.ceil(length / divisor)

    stats = {"return": totals[:, TEAM_REWARD], "episode_length": totals[:, LENGTH]}
    for index, name in enumerate(names, first_metric):
        for suffix, window in windows.items():
            stats[name + suffix] = (steps[..., index] * (steps_left <= window)).sum(0) / window
    stats["agent_returns"] = totals[:, FIRST_AGENT_REWARD:first_metric]
    return stats


def group_returns(groups: Groups, agent_returns: Float[Any, "*batch agent"]) -> dict[str, Any]:
    """Return the mean over each group's seats, except for a group that plays against itself."""
    return {
        f"{name}/return": agent_returns[..., np.array(group.seat_indices)].mean(-1)
        for name, group in groups.items()
        if group.team_reward != "opposed"
    }


def outcomes(
    agent_returns: Float[np.ndarray, "seed episode agent"],
    scored: Bool[np.ndarray, "episode agent"],
) -> dict[str, Float[np.ndarray, "seed episode"]]:
    """Return the `OUTCOMES` of the `scored` seats, which win if their mean return is the higher."""
    ours = agent_returns.mean(-1, np.float64, where=scored)
    theirs = agent_returns.mean(-1, np.float64, where=~scored)
    is_draw = np.isclose(ours, theirs, rtol=1e-6, atol=0)
    return {
        "return": ours,
        "opponent_return": theirs,
        "win_rate": ~is_draw & (ours > theirs),
        "draw_rate": is_draw,
        "loss_rate": ~is_draw & (ours < theirs),
    }


def check_measured(metric: str, metrics: list[str], others: Sequence[str] = ()) -> None:
    """Raise an error unless `metric` is a statistic of an episode, or one of `others`."""
    suffixes = ["", "/mean"] + [f"/{tail}" for tail in TAILS]
    of_metrics = [name + suffix for name in metrics for suffix in suffixes]
    known = ["return", "episode_length", *of_metrics, *others]
    if metric not in known:
        raise InputError(
            f"eval.metric: nothing called '{metric}' is measured. {suggest(metric, known)} "
            f"If it is a key of the environment's info, add env.metrics={metric}."
        )


def step_totals(outcome: Outcome) -> Float[Array, "*batch total"]:
    """Return what each step adds to its episode's totals.

    If a wrapper has changed the rewards for learning, the original ones, `outcome.scores`, count.
    """
    team_reward = outcome.team_reward[..., None]
    scores = [team_reward, outcome.reward] if outcome.scores is None else [outcome.scores]
    metrics = [outcome.metrics[name][..., None] for name in sorted(outcome.metrics)]
    return jnp.concatenate([jnp.ones_like(team_reward), *scores, *metrics], axis=-1)


def _tail_mean(
    history: Float[Array, "history env metric"], length: Float[Array, "time env"], divisor: int
) -> Float[Array, "time env metric"]:
    """Return the mean over the last ⌈length / divisor⌉ steps, at each of the newest steps."""
    steps, envs = length.shape
    cumulative = jnp.cumsum(history, axis=0)
    window = (length.astype(int) + divisor - 1) // divisor
    before_window = jnp.arange(len(history) - steps, len(history))[:, None] - window
    sum_before = cumulative[before_window, jnp.arange(envs)]
    return (cumulative[-steps:] - sum_before) / window[..., None]
