"""How many episodes each seed's evaluations may play, in an environment whose steps are slow.

The budget goes by steps, never by the clock, so that a run can be repeated.
"""

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from covey.evaluation.baselines import MIN_EPISODES
from covey.evaluation.evaluator import FINAL_BATCHES
from covey.rollouts.protocol import EpisodeStats

MIN_FINAL_EPISODES = 10
"""A final score rests on at least this many episodes, whatever they cost."""

EpisodeCounts = Int[np.ndarray, " seed"]


class EvaluationBudget:
    """The environment steps that each seed may spend on evaluation.

    Half of the `steps` become available gradually during training, for the baselines and the
    periodic evaluations. The final and the best policy share whatever is left at the end.

    Attributes:
        spent: The steps that each seed's evaluations have played.
        length: The longest mean episode of any of a seed's evaluations, or 0 before the first.
        size: The episodes in a seed's first periodic evaluation. Later ones play the same
            episodes, so that their scores are comparable.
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
        """Start a budget, or restore one from the `spent`, `length` and `size` of a `record`.

        Args:
            episodes: The most episodes in one periodic evaluation.
            multiple: Counts are multiples of this, so that each seat is played equally often.
            pooled: Follow the rules of runs stored in formats 1 and 2. Every seed is then charged
                the mean over the seeds, and an evaluation may be as short as one episode.
        """
        self._steps = steps
        self._multiple = multiple
        self._pooled = pooled
        self._max_episodes = self._rounded_up(episodes)
        self._min_episodes = self._rounded_up(min(MIN_EPISODES, episodes))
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
        counts = self._affordable(self._steps / 20, self._max_episodes)
        return np.where(counts >= self._min_episodes, counts, 0)

    def for_periodic(self, progress: float, *, needed: bool) -> EpisodeCounts:
        """Return the episodes of a periodic evaluation, when `progress` of the run is done.

        Unless the evaluation is `needed`, a seed gets 0 until it can afford a full one.
        """
        affordable = self._affordable(self._steps * progress / 2 - self.spent, self._max_episodes)
        first_size = np.maximum(affordable, self._min_episodes)
        sizes = np.where(self.size > 0, self.size, first_size)
        if not needed:
            return np.where(affordable >= sizes, sizes, 0)
        if self._pooled:
            reduced = self._affordable((self._steps - self.spent) / 3, self._min_episodes).clip(1)
            return np.where((self.size == 0) & (affordable < sizes), reduced, sizes)
        return sizes

    def for_final(self) -> EpisodeCounts:
        """Return the episodes for each of the final and the best policy."""
        counts = self._affordable(
            (self._steps - self.spent) / 2, FINAL_BATCHES * self._max_episodes
        )
        return counts.clip(1 if self._pooled else self._rounded_up(MIN_FINAL_EPISODES))

    def _affordable(self, steps: ArrayLike, max_episodes: int) -> EpisodeCounts:
        """Return how many episodes these steps pay for, rounded down to a multiple."""
        counts = np.clip(steps / self.length.clip(1), 0, max_episodes).astype(np.int64)
        return counts - counts % self._multiple

    def _rounded_up(self, count: int) -> int:
        return count + -count % self._multiple
