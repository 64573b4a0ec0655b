"""The scores that a run is compared with: random play's, and its untrained policies'."""

import math
from typing import NamedTuple

from covey.evaluation.summary import seed_means
from covey.rollouts.protocol import EpisodeStats

MIN_EPISODES = 4
"""With fewer episodes than this, a score's standard deviation cannot be estimated."""


class Baselines(NamedTuple):
    """Scores by the names that an evaluation gives them.

    Attributes:
        random: The means of random play, over `episodes` episodes.
        deviation: The standard deviations of random play's scores, over episodes.
        untrained: Each seed's means, at step 0.
    """

    episodes: int
    random: dict[str, float]
    deviation: dict[str, float]
    untrained: dict[str, list[float]]

    @staticmethod
    def of(random: EpisodeStats, untrained: EpisodeStats) -> "Baselines":
        """Summarise the episodes. Statistics with a value for each agent are left out."""
        random = {name: values for name, values in random.items() if values.ndim == 2}
        untrained_means = seed_means(untrained)
        return Baselines(
            episodes=max((values.size for values in random.values()), default=0),
            random={name: float(values.mean(dtype=float)) for name, values in random.items()},
            deviation={name: float(values.std(dtype=float)) for name, values in random.items()},
            untrained={
                name: means.tolist() for name, means in untrained_means.items() if means.ndim == 1
            },
        )

    def error(self, name: str) -> float:
        """Return the standard error of random play's score."""
        return self.deviation[name] / math.sqrt(self.episodes)

    def beaten(self, name: str, score: float, episodes: int, sign: int) -> bool | None:
        """Return whether `score` beats random play by two standard errors, or None if unknown.

        Args:
            episodes: The number of episodes that `score` is the mean of.
            sign: 1 if more is better, and -1 if less is.
        """
        if name not in self.random or min(self.episodes, episodes) < MIN_EPISODES:
            return None
        error = self.deviation[name] * math.sqrt(1 / self.episodes + 1 / episodes)
        return sign * (score - self.random[name]) > 2 * error
