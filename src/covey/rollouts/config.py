"""The settings of evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.core.groups import PlayerName
from covey.core.settings import Count, Listed, Positive, Settings, Word

SHARE = 0.2
MOST_EPISODES = 1_000_000


def as_asked(settings: Any) -> Any:
    """Whoever says how much to evaluate gets that much, as does a run stored with no `share`."""
    asked = isinstance(settings, dict) and settings.keys() & {"points", "episodes"}
    return {"share": None} | settings if asked else settings


class EvalConfig(Settings):
    points: Count = 20
    """Evaluations in a run, evenly spaced. The last is at its end."""
    episodes: Annotated[Count, Field(le=MOST_EPISODES)] = 128
    """Episodes in each. The final and the absolute score take ten times as many."""
    share: Positive | None = SHARE
    """PettingZoo and Gymnasium: play fewer, to keep to this share of the training steps.

    It is null, for no limit, if you set points or episodes and not this.
    """
    metric: str = "return"
    """What picks the best policy: return, or one of the environment's metrics."""
    mode: Annotated[Literal["max", "min"], Word] = "max"
    """max if more of it is better, min if less is."""
    greedy: bool = False
    """PPO: take the likeliest action, not a sample. Q-learning is always scored greedily."""
    against: Annotated[tuple[PlayerName, ...], Listed, Field(min_length=1, max_length=1000)] = (
        "random",
    )
    """Opponents to score against: random, py:MODULE:FUNCTION or a run. The first picks the best."""

    _as_asked = model_validator(mode="before")(staticmethod(as_asked))

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1
