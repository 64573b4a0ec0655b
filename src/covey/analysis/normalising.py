"""Putting tasks on one scale: 0 is random play, and 1 the best final score of any seed."""

import warnings

import numpy as np

from covey.analysis.comparison import Seed
from covey.analysis.metrics import Comparison
from covey.analysis.statistics import SeedScores

_CLEAR_LEAD = 3
"""The best seed must lead by this many standard errors, or the scale would only magnify luck."""


def normalise(
    comparison: Comparison, scores: dict[str, SeedScores]
) -> dict[str, SeedScores] | None:
    """Scale each method's final `scores`. Return None if the runs do not say what 0 is."""
    key = comparison.metric.key
    sign = comparison.metric.sign
    seeds = [seed for pool in comparison.methods.values() for seed in pool]
    finals = np.concatenate(list(scores.values()))
    best = sign * np.max(sign * finals)
    baseline = _random_play(seeds, key)
    if baseline is None:
        baseline = _typical(seeds, key, trained=False)
        stand_in = "the untrained policies' score" if baseline else "the first evaluations' score"
        warnings.warn(
            f"Random play has no {comparison.metric.name} on {comparison.title}, so {stand_in} "
            "stands in for it in the normalised scores.",
            stacklevel=1,
        )
    start = baseline or _typical(seeds, key, trained=True)
    if start is None:
        return None
    zero, error = start
    if sign * (best - zero) > _CLEAR_LEAD * error:
        return {method: (own - zero) / (best - zero) for method, own in scores.items()}
    if baseline:  # No seed is clearly better than one that has learned nothing.
        return {method: np.zeros_like(own) for method, own in scores.items()}
    if np.all(finals == best):
        return {method: np.ones_like(own) for method, own in scores.items()}
    return None


def _random_play(seeds: list[Seed], key: str) -> tuple[float, float] | None:
    """Return random play's score and its standard error, if any run measured them."""
    known = [(seed.random[key], seed.random_error[key]) for seed in seeds if key in seed.random]
    return tuple(np.mean(known, axis=0)) if known else None


def _typical(seeds: list[Seed], key: str, *, trained: bool) -> tuple[float, float] | None:
    """Return the median score at step 0, or at the first evaluation after it, and its error.

    Both are medians, so that one seed that has collapsed moves neither.
    """
    firsts = []
    for seed in seeds:
        steps, values = seed.series(key)
        firsts.extend(values[(steps > 0) == trained][:1])
    if not firsts:
        return None
    middle = np.median(firsts)
    deviation = 1.5 * np.median(np.abs(np.array(firsts) - middle))
    return middle, deviation / np.sqrt(len(firsts))
