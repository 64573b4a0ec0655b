"""Statistics of whole episodes, from rollouts that begin and end anywhere in them."""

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

TAILS = {"last_tenth": 10, "last_quarter": 4}
RATES = ("win_rate", "draw_rate", "loss_rate")
OUTCOMES = ("return", "opponent_return", *RATES)


class EpisodeAccumulator(NamedTuple):
    """What must be remembered of the episodes under way.

    Attributes:
        totals: Sums so far of: 1, the team's reward, each agent's reward, each metric.
        recent: The metrics of the latest steps, as many as a quarter of the longest episode.
    """

    totals: Float[Array, "env total"]
    recent: Float[Array, "time env metric"]

    @staticmethod
    def empty(envs: int, agents: int, metrics: int, horizon: int) -> "EpisodeAccumulator":
        recent = jnp.zeros((math.ceil(horizon / min(TAILS.values())), envs, metrics))
        return EpisodeAccumulator(jnp.zeros((envs, 2 + agents + metrics)), recent)

    def add(
        self,
        steps: Float[Array, "time env total"],
        ended: Bool[Array, "time env"],
        names: list[str],
    ) -> tuple["EpisodeAccumulator", dict[str, Float[Array, "time env ..."]]]:
        """For each step, given its `measures`: its episode's statistics so far."""
        goes_on = jnp.concatenate([jnp.ones_like(ended[:1]), ~ended[:-1]])[..., None]
        totals = linear_scan(goes_on.astype(steps.dtype), steps, self.totals)
        carried = jnp.where(ended[-1, :, None], 0, totals[-1])
        split = steps.shape[-1] - len(names)
        length, metrics = totals[..., 0], steps[..., split:]
        history = jnp.concatenate([self.recent, metrics])
        views = {"": metrics, "/mean": totals[..., split:] / length[..., None]}
        views |= {f"/{name}": _tail_mean(history, length, part) for name, part in TAILS.items()}

        stats = {"return": totals[..., 1], "episode_length": length}
        stats["agent_returns"] = totals[..., 2:split]
        for i, name in enumerate(names):
            stats |= {name + suffix: view[..., i] for suffix, view in views.items()}
        return EpisodeAccumulator(carried, history[len(steps) :]), stats


def whole_episodes(
    steps: Float[np.ndarray, "time env total"], names: list[str]
) -> dict[str, Float[np.ndarray, "env ..."]]:
    """The same statistics on the host, of one episode in each copy, with zeros after its end."""
    totals, split = steps.sum(0), steps.shape[-1] - len(names)
    length, to_go = np.maximum(totals[:, 0], 1), totals[:, 0] - np.arange(len(steps))[:, None]
    stats = {"return": totals[:, 1], "episode_length": totals[:, 0]}
    counts = {"": 1, "/mean": length} | {f"/{k}": np.ceil(length / n) for k, n in TAILS.items()}
    for i, name in enumerate(names, split):
        stats |= {name + k: (steps[..., i] * (to_go <= n)).sum(0) / n for k, n in counts.items()}
    return stats | {"agent_returns": totals[:, 2:split]}


def group_returns(groups: Groups, agent_returns: Float[Any, "*batch agent"]) -> dict[str, Any]:
    """The mean over each group's seats, unless they play against each other."""
    sides = {name: group for name, group in groups.items() if group.team_reward != "opposed"}
    return {
        f"{k}/return": agent_returns[..., np.array(x.places)].mean(-1) for k, x in sides.items()
    }


def outcomes(
    agent_returns: Float[np.ndarray, "seed episode agent"], own: Bool[np.ndarray, "episode agent"]
) -> dict[str, Float[np.ndarray, "seed episode"]]:
    """Of the seats that are `own`. They win if their mean return is above that of the others."""
    ours, theirs = (agent_returns.mean(-1, np.float64, where=x) for x in (own, ~own))
    level = np.isclose(ours, theirs, rtol=1e-6, atol=0)
    results = ours, theirs, ~level & (ours > theirs), level, ~level & (ours < theirs)
    return dict(zip(OUTCOMES, results, strict=True))


def check_measured(metric: str, metrics: list[str], others: Sequence[str] = ()) -> None:
    """`metric` must be a statistic of an episode. A bare name is its value at the last step."""
    views = ["", "/mean", *(f"/{tail}" for tail in TAILS)]
    known = ["return", "episode_length", *(name + view for name in metrics for view in views)]
    if metric not in (known := [*known, *others]):
        raise InputError(
            f"eval.metric: nothing called '{metric}' is measured. {suggest(metric, known)} "
            f"If it is a key of the environment's info, add env.metrics={metric}."
        )


def measures(outcome: Outcome) -> Float[Array, "*batch total"]:
    """What each step adds to `EpisodeAccumulator.totals`."""
    team_reward = outcome.team_reward[..., None]
    scores = [team_reward, outcome.reward] if outcome.scores is None else [outcome.scores]
    metrics = [outcome.metrics[name][..., None] for name in sorted(outcome.metrics)]
    return jnp.concatenate([jnp.ones_like(team_reward), *scores, *metrics], axis=-1)


def _tail_mean(
    history: Float[Array, "history env metric"], length: Float[Array, "time env"], part: int
) -> Float[Array, "time env metric"]:
    """The mean over the last ⌈length / part⌉ steps, for each of the history's last `time` steps."""
    running = jnp.cumsum(history, axis=0)
    count = (length.astype(int) + part - 1) // part
    before = jnp.arange(len(history) - len(length), len(history))[:, None] - count
    earlier = running[before, jnp.arange(length.shape[1])]
    return (running[-len(length) :] - earlier) / count[..., None]
