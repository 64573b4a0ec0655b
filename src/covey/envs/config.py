"""The settings under `env`, and the names that `env.id` can have."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import Field

from covey.core.errors import InputError, suggest
from covey.core.settings import Count, Positive, Settings, Word, unless
from covey.core.spec import TeamReward

BUILT_IN = {"spread": "covey.envs.spread"}
BUILT_IN |= {name: f"covey.envs.games.{name}" for name in ("lever", "cee", "syncsight")}
"""Each built-in task, and the module that can `make` it."""
HOST_SUITES = {"gym": "pettingzoo", "pettingzoo": "pettingzoo", "atari": "atari"}
SUITES = {"jaxmarl": "jaxmarl", "smax": "jaxmarl", "jumanji": "jumanji", "xland": "xland"}
"""Each suite, and the extra that installs it."""
SUITES |= HOST_SUITES
OBJECT_ID = "object"
"""The `env.id` of a run whose environment was passed from Python."""


class HostConfig(Settings):
    workers: Count | None = None
    """PettingZoo and Gymnasium: processes that step the copies. By default, one for each core."""
    timeout: Positive = 30.0
    """Seconds that one step or reset may take before the environment counts as hung."""
    image_size: Count | None = None
    """Shrink pictures to at most this many pixels each way."""


class EnvConfig(Settings):
    id: str = "spread"
    """A built-in task, SUITE:NAME, or py:MODULE:FACTORY. `covey list` shows them."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The environment's own settings."""
    max_steps: Count | None = None
    """Truncate episodes that reach this many steps."""
    team_reward: Annotated[Literal["declared"] | TeamReward, Word] = "declared"
    """How rewards make the team's: as declared by the environment, shared, or sum."""
    episodes_per_trial: Annotated[Count, Field(le=1000)] = 1
    """Meta-RL: memory and return run on through this many episodes of one task."""
    host: HostConfig = HostConfig()
    entities: bool = False
    """Observe a row for each entity, in place of one vector. A transformer turns this on."""

    @property
    def self_contained(self) -> bool:
        """It is not an object, and reads no file of tasks."""
        return self.id != OBJECT_ID and not {"benchmark", "rulesets"} & self.options.keys()

    def idle(self) -> dict[str, str]:
        suite = self.id.lower().partition(":")[0]
        maybe_host = suite in (*HOST_SUITES, "py", OBJECT_ID)
        return unless(maybe_host, "a PettingZoo or Gymnasium environment", "host.*")


def read_id(env_id: str) -> tuple[str, str]:
    """A built-in task, a suite or "py", in lower case; and what follows its colon."""
    prefix, _, name = env_id.partition(":")
    if (prefix := prefix.lower()) in (*SUITES, "py") or (prefix in BUILT_IN and not name):
        return prefix, name
    if re.fullmatch(r"[^:]+-v\d+", name) and not get_close_matches(prefix, SUITES, cutoff=0.75):
        raise InputError(f"env.id: unknown environment '{env_id}'. Did you mean 'gym:{env_id}'?")
    suites = (f"{suite}:{name or 'NAME'}" for suite in SUITES)
    known = [*BUILT_IN, *suites, f"py:{name or 'MODULE:FACTORY'}"]
    raise InputError(f"env.id: unknown environment '{env_id}'. {suggest(env_id, known)}")
