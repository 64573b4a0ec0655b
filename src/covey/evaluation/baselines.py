"""What a run's scores are read against: random play, and its own policies before they learned."""

import math
from typing import NamedTuple

from covey.evaluation.summary import seed_means
from covey.rollouts.protocol import EpisodeStats

FEWEST = 4
"""Fewer episodes than this say too little of how far luck moves a score."""


class Baselines(NamedTuple):
    """Scores by the names that an evaluation gives them.

    Attributes:
        random: The means of random play, over `episodes` episodes.
        deviation: Their standard deviations, from one episode to another.
        untrained: Each seed's means, at step 0.
    """

    episodes: int
    random: dict[str, float]
    deviation: dict[str, float]
    untrained: dict[str, list[float]]

    @staticmethod
    def of(random: EpisodeStats, untrained: EpisodeStats) -> "Baselines":
        random = {name: x for name, x in random.items() if x.ndim == 2}
        return Baselines(
            max((x.size for x in random.values()), default=0),
            {name: float(x.mean(dtype=float)) for name, x in random.items()},
            {name: float(x.std(dtype=float)) for name, x in random.items()},
            {name: x.tolist() for name, x in seed_means(untrained).items() if x.ndim == 1},
        )

    def error(self, name: str) -> float:
        """Return the standard error of random play's score."""
        return self.deviation[name] / math.sqrt(self.episodes)

    def beaten(self, name: str, score: float, episodes: int, sign: int) -> bool | None:
        """Whether a mean of `episodes` is ahead of random play by two standard errors, if known."""
        if name not in self.random or min(self.episodes, episodes) < FEWEST:
            return None
        error = self.deviation[name] * math.sqrt(1 / self.episodes + 1 / episodes)
        return sign * (score - self.random[name]) > 2 * error
