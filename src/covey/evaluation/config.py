"""The settings of evaluation."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.core.groups import PlayerName
from covey.core.settings import Count, Listed, Positive, Settings, Word

SHARE = 0.2
MOST_EPISODES = 1_000_000
DEPENDENT_DEFAULTS = ("points", "episodes", "share", "mode")
"""These defaults depend on other settings, or decide them. A printed config has `auto` for each."""
LESS_IS_BETTER = re.compile(r"exploitability|(.+/)?(loss_rate|opponent_return)")


def as_asked(settings: Any) -> Any:
    """Lift the limit of `share` from settings that choose the points or episodes, and not it."""
    if isinstance(settings, dict) and without_auto(settings).keys() & {"points", "episodes"}:
        return {"share": None} | without_auto(settings)
    return settings


def without_auto(settings: Any) -> Any:
    """Leave out each setting that is given as `auto`, so that it gets its default."""
    if not isinstance(settings, dict):
        return settings
    return {
        name: value
        for name, value in settings.items()
        if name not in DEPENDENT_DEFAULTS or str(value).lower() != "auto"
    }


class EvalConfig(Settings):
    points: Count = 20
    """Evaluations in a run, evenly spaced. The last is at its end. auto is 20."""
    episodes: Annotated[Count, Field(le=MOST_EPISODES)] = 128
    """Episodes in each. The final and the absolute score take ten times as many.

    auto is 128, or 16 for the ids of PettingZoo, Gymnasium and Atari.
    """
    share: Positive | None = SHARE
    """PettingZoo and Gymnasium: play fewer, to keep to this share of the training steps.

    auto is 0.2; or null, for no limit, if you set points or episodes.
    """
    metric: str = "return"
    """What picks the best policy: return, or one of the environment's metrics."""
    mode: Annotated[Literal["max", "min"], Word] = "max"
    """max if more is better. auto is min for exploitability, loss_rate and opponent_return."""
    greedy: bool = False
    """PPO: take the likeliest action, not a sample. Q-learning is always scored greedily."""
    against: Annotated[tuple[PlayerName, ...], Listed, Field(min_length=1, max_length=1000)] = (
        "random",
    )
    """Opponents to score against: random, py:MODULE:FUNCTION or a run. The first picks the best."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        given = as_asked(without_auto(given))
        if isinstance(given, dict) and LESS_IS_BETTER.fullmatch(str(given.get("metric"))):
            return {"mode": "min"} | given
        return given

    def automatic(self) -> set[str]:
        """Return the settings that were left to their defaults, where those depend on others."""
        names = set(DEPENDENT_DEFAULTS) - self.model_fields_set
        if self.share == (SHARE if {"points", "episodes"} <= names else None):
            names.add("share")
        return names

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1
