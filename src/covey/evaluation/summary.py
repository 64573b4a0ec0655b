"""Summarising an evaluation's episodes as the scores that are logged and reported."""

from collections.abc import Collection, Iterable

import numpy as np
from jaxtyping import Float

from covey.core.groups import Groups
from covey.core.settings import JsonDict
from covey.evaluation.matchups import Matchup
from covey.rollouts.episodes import OUTCOMES, RATES
from covey.rollouts.protocol import EpisodeStats


def seed_means(stats: EpisodeStats) -> dict[str, Float[np.ndarray, "seed ..."]]:
    """Return each seed's means over its episodes. They are NaN for a seed that played none."""
    return {
        name: np.ma.filled(values, 0).sum(1, dtype=np.float64) / _episode_counts(values)
        for name, values in stats.items()
    }


def _episode_counts(values: Float[np.ndarray, "seed episode ..."]) -> Float[np.ndarray, "seed ..."]:
    counts = np.ma.count(values, axis=1)
    return np.where(counts > 0, counts, np.nan)


def summarise(stats: EpisodeStats, failed: Collection[int] = ()) -> JsonDict:
    """Return an evaluation's report. Its standard error is over seeds, never over episodes.

    A seed that `failed` has None for each score, and no mean counts it. "episodes" is the fewest
    that any seed played.
    """
    means = seed_means(stats)
    healthy = np.array([seed not in failed for seed in range(len(means["return"]))])
    overall = {name: values[healthy].mean(0).tolist() for name, values in means.items()}
    by_seed = {
        name: np.where(healthy, values, np.array(None)).tolist()
        for name, values in means.items()
        if values.ndim == 1
    }
    metrics = [name for name in by_seed if name not in ("return", "episode_length")]

    returns = means["return"][healthy]
    standard_error = None
    if len(returns) > 1:
        standard_error = (returns.std(ddof=1) / np.sqrt(len(returns))).item()
    episodes = np.ma.count(stats["return"], axis=1).tolist()
    summary = {
        "return": overall["return"],
        "returns": by_seed["return"],
        "standard_error": standard_error,
        "episode_length": overall["episode_length"],
        "episode_lengths": by_seed["episode_length"],
        "episodes": min(episodes),
        "agent_returns": overall["agent_returns"],
        "metrics": {name: overall[name] for name in metrics},
        "metrics_by_seed": {name: by_seed[name] for name in metrics},
        "failed_seeds": sorted(failed),
    }
    if min(episodes) < max(episodes):
        summary["episodes_by_seed"] = episodes
    return summary


def add_group_scores(summary: JsonDict, groups: Groups, matchups: Iterable[Matchup]) -> JsonDict:
    """Return the summary with its scores also sorted by group, under "groups".

    The win, draw and loss rates at the top are against the first opponent, averaged over the
    groups that learn.
    """
    if not groups:
        return summary
    means = summary["metrics"]
    by_group: JsonDict = {}
    for name, group in groups.items():
        by_group[name] = {
            "seats": list(group.seat_indices),
            "self_play": group.team_reward == "opposed",
            "return": means.get(f"{name}/return"),
            "returns": summary["metrics_by_seed"].get(f"{name}/return"),
            "against": {},
        }
    against_first = []
    for matchup in matchups:
        if matchup.group is None:
            continue
        scores = {name: means[matchup.prefix + name] for name in OUTCOMES}
        against = by_group[matchup.group]["against"]
        if not against:
            against_first.append(scores)
        against[matchup.opponent] = scores
    rates = {}
    if against_first:
        for rate in RATES:
            rates[rate] = np.mean([scores[rate] for scores in against_first]).item()
    return summary | rates | {"groups": by_group}


def scores_by_seed(summary: JsonDict) -> dict[str, list[float | None]]:
    """Return each seed's scores in a summary, by the names that `eval.metric` can give."""
    scores = {"return": summary["returns"]} | summary.get("metrics_by_seed", {})
    if "episode_lengths" in summary:
        scores["episode_length"] = summary["episode_lengths"]
    return scores
