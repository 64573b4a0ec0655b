"""The statistics of Agarwal et al. (2021), with intervals that hold for few seeds.

The unit is a seed, never an episode. That paper's bootstrap is not used for the intervals: from
three seeds, no resampling can cover the truth more than 75% of the time.

SciPy is imported inside the functions, because it is slow to import and training does not need it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

SeedScores = Float[np.ndarray, "*point seed"]
"""A score for each seed. The scores of a learning curve have a leading axis for its points."""


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. The ends are None if there are too few seeds."""

    value: Any
    low: Any = None
    high: Any = None

    @property
    def margin(self) -> Any:
        """Half the width of the interval, which is the number that follows a ±."""
        return None if self.low is None else (self.high - self.low) / 2


def mean(*tasks: SeedScores) -> Estimate:
    """Return the mean over seeds and then over tasks, with Student's interval."""
    value = np.mean([task.mean(-1) for task in tasks], axis=0)
    seed_counts = [task.shape[-1] for task in tasks]
    if min(seed_counts) < 2:
        return Estimate(value)
    variances = [task.var(-1, ddof=1) / task.shape[-1] for task in tasks]
    margin = _margin_of_sum(variances, [count - 1 for count in seed_counts]) / len(tasks)
    return Estimate(value, value - margin, value + margin)


def margin_of_error(scores: SeedScores) -> float:
    """Return the margin of error of the mean of two or more seeds, by Student's 95% interval."""
    return mean(np.asarray(scores, float)).margin


def interquartile_mean(tasks: Sequence[SeedScores]) -> Estimate:
    """Return the mean of the middle half of all tasks' scores.

    A change in one score moves this mean by at most that change divided by the number of scores
    that are kept. So Student's interval for the sum of the scores, divided by that number, holds.
    It is wider than it needs to be.
    """
    ordered = np.sort(np.concatenate(tasks, axis=-1))
    quarter = ordered.shape[-1] // 4
    middle = ordered[..., quarter : ordered.shape[-1] - quarter]
    value = middle.mean(-1)
    seed_counts = [task.shape[-1] for task in tasks]
    if min(seed_counts) < 2:
        return Estimate(value)
    variances = [task.shape[-1] * task.var(-1, ddof=1) for task in tasks]
    margin = _margin_of_sum(variances, [count - 1 for count in seed_counts]) / middle.shape[-1]
    return Estimate(value, value - margin, value + margin)


def performance_profile(
    tasks: Sequence[Float[np.ndarray, " seed"]], thresholds: Float[np.ndarray, " point"]
) -> Estimate:
    """Return the probability that a seed scores above each threshold, on a random task."""
    shares = np.mean([(task > thresholds[:, None]).mean(-1) for task in tasks], axis=0)
    return _clopper_pearson(shares, min(map(len, tasks)), len(tasks))


def probability_of_improvement(
    x_tasks: Sequence[Float[np.ndarray, " seed"]], y_tasks: Sequence[Float[np.ndarray, " seed"]]
) -> Estimate:
    """Return the probability that a seed of method X beats a seed of method Y on a random task.

    A tie counts as half a win. The estimate varies no more than it would if each seed met only one
    seed of the other method. So the Clopper-Pearson interval for that many matches holds. It is
    wider than it needs to be.
    """
    # A task's lead is X's share of wins minus its share of losses, over all pairs of seeds.
    leads = [np.sign(x[:, None] - y).mean() for x, y in zip(x_tasks, y_tasks, strict=True)]
    probability = (np.mean(leads) + 1) / 2
    return _clopper_pearson(probability, min(map(len, [*x_tasks, *y_tasks])), len(x_tasks))


def clear_best(methods: Mapping[str, SeedScores]) -> str | None:
    """Return the method that beats every other by Welch's test at p < 0.05, if there is one."""
    if len(methods) < 2 or min(map(len, methods.values())) < 2:
        return None
    best, *others = sorted(methods, key=lambda name: -methods[name].mean())
    # The mean of a and -b is half of a - b, so its interval excludes 0 just when Welch's does.
    half_leads = (mean(methods[best], -methods[other]) for other in others)
    return best if all(lead.low > 0 for lead in half_leads) else None


def _clopper_pearson(probability: Any, seeds: int, tasks: int) -> Estimate:
    """Return a share of successes with its 95% interval, given one trial for each seed and task."""
    from scipy.special import betaincinv

    if seeds < 2:
        return Estimate(probability)
    wins = probability * seeds * tasks
    losses = (1 - probability) * seeds * tasks
    low = np.where(wins > 0, betaincinv(wins, losses + 1, 0.025), 0.0)
    high = np.where(losses > 0, betaincinv(wins + 1, losses, 0.975), 1.0)
    return Estimate(probability, low[()], high[()])


def _margin_of_sum(variances: Sequence[Any], degrees_of_freedom: Sequence[float]) -> Any:
    """Return Student's 95% margin for a sum of independent terms with these variances.

    The sum's degrees of freedom come from the Welch-Satterthwaite equation.
    """
    from scipy.special import stdtrit

    total = np.sum(variances, axis=0)
    shares = [variance / np.where(total > 0, total, 1) for variance in variances]
    terms = zip(shares, degrees_of_freedom, strict=True)
    inverse_degrees = sum(share**2 / degrees for share, degrees in terms)
    degrees_of_sum = 1 / np.where(total > 0, inverse_degrees, 1)
    return stdtrit(degrees_of_sum, 0.975) * np.sqrt(total)
