"""The statistics of Agarwal et al. (2021). The unit is a seed, never an episode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

RESAMPLES = 2000

SeedScores = Float[np.ndarray, "*point seed"]


class Estimate(NamedTuple):
    """A figure and its 95% bootstrap interval. With a single seed there is no interval."""

    value: Any
    low: Any = None
    high: Any = None


def mean(*tasks: SeedScores) -> Estimate:
    """The mean over seeds, and then over tasks."""
    return _estimate(lambda *parts: np.mean([part.mean(-1) for part in parts], axis=0), tasks)


def interquartile_mean(tasks: Sequence[SeedScores]) -> Estimate:
    """The mean of the middle half of all tasks' scores."""
    from scipy import stats  # Slow to import, and not needed to start training.

    return _estimate(lambda *parts: stats.trim_mean(np.concatenate(parts, -1), 0.25, -1), tasks)


def probability_of_improvement(
    ours: Sequence[SeedScores], theirs: Sequence[SeedScores]
) -> Estimate:
    """The chance that a seed of ours beats one of theirs on a random task. A tie counts half."""

    def on_task(x: SeedScores, y: SeedScores) -> Any:
        return (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2

    def chance(*parts: SeedScores) -> Any:
        return np.mean(list(map(on_task, parts[: len(ours)], parts[len(ours) :])), axis=0)

    return _estimate(chance, [*ours, *theirs])


def reach(scores: SeedScores) -> float:
    """Half the width of Student's 95% interval. Unlike a bootstrap's, it holds for few seeds."""
    from scipy import stats

    return stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)


def clear_best(methods: Mapping[str, SeedScores]) -> str | None:
    """The method that beats each of the others by Welch's test at p < 0.05, if there is one."""
    from scipy import stats

    if len(methods) < 2 or min(map(len, methods.values())) < 2:
        return None
    best, *others = sorted(methods, key=lambda name: -methods[name].mean())
    summary = {name: (x.mean(), x.std(ddof=1), len(x)) for name, x in methods.items()}
    tests = (stats.ttest_ind_from_stats(*summary[best], *summary[x], False) for x in others)
    with np.errstate(divide="ignore", invalid="ignore"):  # Where all seeds agree.
        return best if all(test.pvalue < 0.05 for test in tests) else None


def _estimate(statistic: Callable[..., Any], strata: Sequence[SeedScores]) -> Estimate:
    """A stratified percentile bootstrap: each stratum's seeds are resampled among themselves."""
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(statistic(*strata))
    from scipy import stats

    result = stats.bootstrap(
        strata,
        lambda *parts, axis: statistic(*parts),
        n_resamples=RESAMPLES,
        batch=100,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(statistic(*strata), *result.confidence_interval)
