"""The settings of evaluation."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.core.groups import PlayerName
from covey.core.settings import Count, IgnoredBy, Listed, Positive, Settings, Word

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
    """The settings of evaluation, which lie under `eval.`.

    Only `greedy` changes how a policy plays, so only `greedy` can appear in a report's labels.
    """

    points: Annotated[Count, IgnoredBy.LABELS] = 20
    """The number of evenly spaced evaluations in a run. The last is at its end. auto is 20."""
    episodes: Annotated[Count, Field(le=MOST_EPISODES), IgnoredBy.LABELS] = 128
    """The number of episodes in each evaluation.

    The final score and the best policy's (absolute) score take ten times as many.
    auto is 128, or 16 for the ids of PettingZoo, Gymnasium and Atari.
    """
    share: Annotated[Positive | None, IgnoredBy.LABELS] = SHARE
    """For Python environments, the limit on evaluation steps as a share of the training steps.

    covey plays fewer episodes to stay within the limit. null means no limit.
    auto is 0.2, or null if you set points or episodes.
    """
    metric: Annotated[str, IgnoredBy.LABELS] = "return"
    """The score that picks the best policy: return, or one of the environment's metrics."""
    mode: Annotated[Literal["max", "min"], Word, IgnoredBy.LABELS] = "max"
    """max if a higher metric is better, or min if a lower one is.

    auto is min for exploitability, loss_rate and opponent_return, and max otherwise.
    """
    greedy: bool = False
    """Whether a stochastic policy, such as PPO's, takes its likeliest action instead of sampling.

    Q-learning is always evaluated greedily.
    """
    against: Annotated[
        tuple[PlayerName, ...], Listed, Field(min_length=1, max_length=1000), IgnoredBy.LABELS
    ] = ("random",)
    """The opponents to evaluate against. Each is random, py:MODULE:FUNCTION or a run folder.

    The score against the first opponent picks the best policy.
    """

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
