"""The settings of evaluation."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from covey.core.groups import PlayerName
from covey.core.settings import Count, IgnoredBy, JsonDict, Listed, Positive, Settings, Word

DEFAULT_SHARE = 0.2
MAX_EPISODES = 1_000_000
LESS_IS_BETTER = re.compile(r"exploitability|(.+/)?(loss_rate|opponent_return)")

_AUTO_SETTINGS = ("points", "episodes", "share", "mode")
"""The settings whose defaults depend on other settings, or decide other defaults.

`covey config` prints `auto` for each, so that the defaults still adapt when the file is edited.
"""


def lift_share_limit(values: Any) -> Any:
    """Set `share` to None in `eval` settings that choose `points` or `episodes`, but not `share`.

    A user who says how much to evaluate gets that much evaluation.
    """
    if not isinstance(values, dict):
        return values
    chosen = _without_auto(values)
    if "points" in chosen or "episodes" in chosen:
        return {"share": None} | chosen
    return values


def _without_auto(values: JsonDict) -> JsonDict:
    """Leave out each setting that is `auto`, so that it gets its default."""
    return {
        name: value
        for name, value in values.items()
        if name not in _AUTO_SETTINGS or str(value).lower() != "auto"
    }


class EvalConfig(Settings):
    """The settings of evaluation, which lie under `eval.`.

    Only `greedy` changes how a policy plays, so only `greedy` can appear in a report's labels.
    """

    points: Annotated[Count, IgnoredBy.LABELS] = 20
    """The number of evenly spaced evaluations in a run. The last is at its end. auto is 20."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES), IgnoredBy.LABELS] = 128
    """The number of episodes in each evaluation.

    The final score and the best policy's (absolute) score take ten times as many.
    auto is 128, or 16 for the ids of PettingZoo, Gymnasium and Atari.
    """
    share: Annotated[Positive | None, IgnoredBy.LABELS] = DEFAULT_SHARE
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

    In self-play, and when several groups learn, the return against the first opponent picks the
    best policy.
    """

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = lift_share_limit(_without_auto(values))
        if LESS_IS_BETTER.fullmatch(str(values.get("metric"))):
            return {"mode": "min"} | values
        return values

    def automatic(self) -> set[str]:
        """Return the names of the settings that are `auto`."""
        names = set(_AUTO_SETTINGS) - self.model_fields_set
        amount_is_automatic = "points" in names and "episodes" in names
        automatic_share = DEFAULT_SHARE if amount_is_automatic else None
        if self.share == automatic_share:
            names.add("share")
        return names

    def with_default_episodes(self, episodes: int) -> "EvalConfig":
        """Return the settings with another meaning of `episodes=auto`. The setting stays `auto`."""
        if "episodes" not in self.automatic():
            return self
        values = dict(self) | {"episodes": episodes}
        return EvalConfig.model_construct(self.model_fields_set, **values)

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that turns the metric into a score for which higher is better."""
        return 1 if self.mode == "max" else -1
