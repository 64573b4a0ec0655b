"""The settings of evaluation."""

from typing import Annotated, Literal

from covey.core.settings import Count, Settings, Word


class EvalConfig(Settings):
    points: Count = 20
    """Evaluations in a run, evenly spaced. The last is at its end."""
    episodes: Count = 128
    """Episodes in each. The final and the absolute score take ten times as many."""
    metric: str = "return"
    """What picks the best policy: return, or one of the environment's metrics."""
    mode: Annotated[Literal["max", "min"], Word] = "max"
    """max if more of it is better, min if less is."""
    greedy: bool = False
    """PPO: take the likeliest action, not a sample. Q-learning is always scored greedily."""

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1
