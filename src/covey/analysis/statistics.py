"""The statistics of Agarwal et al. (2021), with intervals that hold for few seeds.

The unit is a seed, never an episode. That paper's bootstrap is not used for the intervals: from
three seeds, no resampling can cover the truth more than 75% of the time.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

SeedScores = Float[np.ndarray, "*point seed"]


class Estimate(NamedTuple):
    """A figure and its 95% interval, if there are enough seeds for one."""

    value: Any
    low: Any = None
    high: Any = None

    @property
    def margin(self) -> Any:
        """Half the interval's width, which is what follows a ±."""
        return None if self.low is None else (self.high - self.low) / 2


def mean(*tasks: SeedScores) -> Estimate:
    """Return the mean over seeds and then over tasks, with Student's interval."""
    value = np.mean([task.mean(-1) for task in tasks], axis=0)
    counts = [task.shape[-1] for task in tasks]
    if min(counts) < 2:
        return Estimate(value)
    variances = [task.var(-1, ddof=1) / task.shape[-1] for task in tasks]
    margin = _margin(variances, [count - 1 for count in counts]) / len(tasks)
    return Estimate(value, value - margin, value + margin)


def reach(scores: SeedScores) -> float:
    """Return half the width of Student's 95% interval for the mean of two or more seeds."""
    return mean(np.asarray(scores, float)).margin


def interquartile_mean(tasks: Sequence[Float[np.ndarray, " seed"]]) -> Estimate:
    """Return the mean of the middle half of all tasks' scores.

    No score can move it by more than its own change over the number of scores that are kept. So
    Student's interval for the sum, divided by that number, holds. It errs on the wide side.
    """
    ordered = np.sort(np.concatenate(tasks))
    cut = len(ordered) // 4
    middle = ordered[cut : len(ordered) - cut]
    value = middle.mean()
    if min(map(len, tasks)) < 2:
        return Estimate(value)
    variances = [len(task) * task.var(ddof=1) for task in tasks]
    margin = _margin(variances, [len(task) - 1 for task in tasks]) / len(middle)
    return Estimate(value, value - margin, value + margin)


def probability_of_improvement(
    ours: Sequence[Float[np.ndarray, " seed"]], theirs: Sequence[Float[np.ndarray, " seed"]]
) -> Estimate:
    """Return the chance that a seed of ours beats one of theirs on a random task. Ties count half.

    The estimate varies no more than it would if each seed met only one of the other side. So the
    Clopper-Pearson interval for that many matches holds, and errs on the wide side.
    """
    from scipy.special import betaincinv  # It is slow to import, and training does not need it.

    leads = [np.sign(x[:, None] - y).mean() for x, y in zip(ours, theirs, strict=True)]
    chance = (np.mean(leads) + 1) / 2
    seeds = min(map(len, [*ours, *theirs]))
    if seeds < 2:
        return Estimate(chance)
    wins = chance * seeds * len(ours)
    losses = (1 - chance) * seeds * len(ours)
    low = betaincinv(wins, losses + 1, 0.025) if wins else 0.0
    high = betaincinv(wins + 1, losses, 0.975) if losses else 1.0
    return Estimate(chance, low, high)


def clear_best(methods: Mapping[str, SeedScores]) -> str | None:
    """The method that beats each of the others by Welch's test at p < 0.05, if there is one."""
    if len(methods) < 2 or min(map(len, methods.values())) < 2:
        return None
    best, *others = sorted(methods, key=lambda name: -methods[name].mean())
    half_leads = (mean(methods[best], -methods[other]) for other in others)
    return best if all(lead.low > 0 for lead in half_leads) else None


def _margin(variances: Sequence[Any], freedoms: Sequence[float]) -> Any:
    """Return Student's 95% margin for a sum of independent terms, by Welch and Satterthwaite."""
    from scipy.special import stdtrit

    total = np.sum(variances, axis=0)
    shares = [variance / np.where(total > 0, total, 1) for variance in variances]
    spread = sum(share**2 / freedom for share, freedom in zip(shares, freedoms, strict=True))
    freedom = 1 / np.where(total > 0, spread, 1)
    return stdtrit(freedom, 0.975) * np.sqrt(total)
