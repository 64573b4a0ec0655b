"""How many episodes each seed's evaluations may play, in an environment whose steps are slow.

The budget goes by steps, never by the clock, so that a run can be repeated.
"""

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from covey.evaluation.baselines import FEWEST
from covey.evaluation.evaluator import FINAL_BATCHES
from covey.rollouts.protocol import EpisodeStats

FEWEST_FINAL = 10
"""A final score rests on at least this many episodes, whatever they cost."""

EpisodeCounts = Int[np.ndarray, " seed"]


class EvaluationBudget:
    """Half of a seed's `steps` accrue as it trains. Its final and best policies share the rest.

    Attributes:
        spent: The steps that each seed's evaluations have played.
        length: The longest mean episode of any of a seed's evaluations, or 0 before the first.
        size: The episodes in a seed's first check. Later checks play the same, to be comparable.
    """

    def __init__(
        self,
        steps: float,
        episodes: int,
        seeds: int,
        *,
        multiple: int = 1,
        pooled: bool = False,
        spent: ArrayLike = 0,
        length: ArrayLike = 0,
        size: ArrayLike = 0,
    ) -> None:
        """`spent`, `length` and `size` are what `record` gave to a checkpoint.

        Args:
            episodes: The most in one check.
            multiple: Counts are multiples of this, so that each seat is played equally often.
            pooled: Keep to formats 1 and 2, which charged every seed the mean and had no floor.
        """
        self._steps = steps
        self._multiple = multiple
        self._pooled = pooled
        self._most = self._rounded_up(episodes)
        self._fewest = self._rounded_up(min(FEWEST, episodes))
        self.spent = np.full(seeds, spent, np.float64)
        self.length = np.full(seeds, length, np.float64)
        self.size = np.full(seeds, size, np.int64)

    def record(self) -> dict[str, Float[np.ndarray, " seed"]]:
        """Return what a checkpoint keeps."""
        return {"spent": self.spent, "length": self.length, "size": self.size}

    def charge(self, stats: EpisodeStats) -> None:
        """Charge each seed for the episodes that it played, which are those not masked."""
        lengths = stats["episode_length"]
        steps = np.ma.filled(lengths, 0).sum(1, dtype=np.float64)
        if self._pooled:
            steps = steps.mean()
        self.spent = self.spent + steps
        self.length = np.maximum(self.length, steps / np.ma.count(lengths, axis=1).clip(1))

    def for_baselines(self) -> EpisodeCounts:
        """Return the episodes for each of random and untrained play, which together get a tenth."""
        counts = self._affordable(self._steps / 20, self._most)
        return np.where(counts >= self._fewest, counts, 0)

    def for_check(self, progress: float, *, needed: bool) -> EpisodeCounts:
        """Return the episodes of a check, when `progress` of the run is done.

        A check that is not `needed` gets 0 until the seed can afford enough to see past luck.
        """
        counts = self._affordable(self._steps * progress / 2 - self.spent, self._most)
        first = np.where(counts >= self._fewest, counts, self._fewest)
        sizes = np.where(self.size > 0, self.size, first)
        if not needed:
            return np.where(counts >= sizes, sizes, 0)
        if self._pooled:
            left = self._affordable((self._steps - self.spent) / 3, self._fewest).clip(1)
            return np.where((self.size == 0) & (counts < sizes), left, sizes)
        return sizes

    def for_score(self) -> EpisodeCounts:
        """Return the episodes for each of the final and the best policy."""
        counts = self._affordable((self._steps - self.spent) / 2, FINAL_BATCHES * self._most)
        return counts.clip(1 if self._pooled else self._rounded_up(FEWEST_FINAL))

    def _affordable(self, steps: ArrayLike, most: int) -> EpisodeCounts:
        counts = np.clip(steps / self.length.clip(1), 0, most).astype(np.int64)
        return counts - counts % self._multiple

    def _rounded_up(self, count: int) -> int:
        return count + -count % self._multiple
