"""How many episodes an evaluation may play, where steps are dear.

It goes by steps, never by the clock, so that a run can be repeated.
"""

from dataclasses import dataclass

from covey.rollouts.baselines import FEWEST
from covey.rollouts.evaluation import FINAL_ROUNDS
from covey.rollouts.protocol import EpisodeStats


@dataclass
class Allowance:
    """Half of a seed's `steps` accrue as it trains. The final and best policies share the rest.

    Attributes:
        episodes: The most in one evaluation.
        length: The longest that an evaluation's episodes have been, on average; 0 before any.
        size: The episodes in the first evaluation. All play those, so that they can be compared.
    """

    steps: float
    episodes: int
    spent: float = 0
    length: float = 0
    size: float = 0

    def record(self) -> dict[str, float]:
        """What a checkpoint keeps."""
        return {"spent": self.spent, "length": self.length, "size": self.size}

    def charge(self, stats: EpisodeStats) -> None:
        lengths = stats["episode_length"]
        self.spent += lengths.sum(1).mean()
        self.length = max(self.length, lengths.mean())

    def for_baselines(self) -> int:
        """For each of random play and the untrained policy. Together they get a tenth."""
        count = self._buys(self.steps / 20, self.episodes)
        return count if count >= min(FEWEST, self.episodes) else 0

    def for_check(self, progress: float, *, needed: bool) -> int:
        """When `progress` of the run is done. It is 0 to put off one that is not `needed`,
        until it can have a few episodes, or luck would pick the best."""
        count = self._buys(self.steps * progress / 2 - self.spent, self.episodes)
        if self.size:
            return int(self.size) * (needed or count >= self.size)
        if count >= (fewest := min(FEWEST, self.episodes)):
            return count
        return needed * max(self._buys((self.steps - self.spent) / 3, fewest), 1)

    def for_score(self) -> int:
        """For each of the final and the best policy."""
        return max(self._buys((self.steps - self.spent) / 2, FINAL_ROUNDS * self.episodes), 1)

    def _buys(self, steps: float, most: int) -> int:
        return min(int(steps / max(self.length, 1)), most)
