"""The settings under `env`, and the names that `env.id` can have."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from covey.core.errors import InputError, suggest
from covey.core.settings import (
    Count,
    Listed,
    Positive,
    Settings,
    Word,
    built_in_or_factory,
    flatten,
    unless,
)
from covey.core.spec import EnvSpec

BUILT_IN = {"spread": "covey.envs.spread:make"}
BUILT_IN |= {"spread-continuous": "covey.envs.spread:make_continuous"}
BUILT_IN |= {x: f"covey.envs.games.{x}:make" for x in ("lever", "cee", "syncsight", "kuhn")}
"""Each built-in task, and its factory."""
PYTHON_SUITES = {"gym": "pettingzoo", "pettingzoo": "pettingzoo", "atari": "atari"}
SUITES = {"jaxmarl": "jaxmarl", "smax": "jaxmarl", "jumanji": "jumanji", "xland": "xland"}
"""Each suite, and the extra that installs it."""
SUITES |= {"gymnax": "gymnax", "pgx": "pgx"} | PYTHON_SUITES
OBJECT_ID = "object"
"""The `env.id` of a run whose environment was passed from Python."""


_KINDS = "drop|vector|table|image|grid|planes|text|symbols"


def _once_each(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _as_kinds(given: Any) -> Any:
    kinds = flatten({} if given is None else given) if isinstance(given, dict | None) else given
    for name, kind in kinds.items() if isinstance(kinds, dict) else ():
        kinds[name] = kind = str(kind).lower().replace(" ", "")
        if not re.fullmatch(rf"{_KINDS}|symbols:[1-9]\d{{0,3}}(,[1-9]\d{{0,3}})*", kind):
            hint = suggest(kind, [*_KINDS.split("|"), "symbols:COUNT"])
            raise InputError(f"env.parts.{name}: a part cannot be read as '{kind}'. {hint}")
    return kinds


class HostConfig(Settings):
    workers: Annotated[Count, Field(le=4096)] | None = None
    """PettingZoo and Gymnasium: processes that step the copies. By default, one for each core."""
    timeout: Positive = 30.0
    """Seconds that one step or reset may take before the environment counts as hung."""
    image_size: Count | None = None
    """Shrink pictures to at most this many pixels each way."""
    masks: Annotated[Literal["anywhere", "action_mask", "none"], Word] = "anywhere"
    """Where to look for legal actions: anywhere, only under the key action_mask, or none."""
    agents: Count | None = None
    """Gymnasium: the number of agents behind its interface. By default, covey finds out."""


class EnvConfig(Settings):
    id: str = "spread"
    """A built-in task, SUITE:NAME, or py:MODULE:FACTORY. `covey list` shows them."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The environment's own settings."""
    max_steps: Count | None = None
    """Truncate episodes that reach this many steps."""
    team_reward: Annotated[Literal["declared", "shared", "sum", "opposed"], Word] = "declared"
    """How rewards make the team's: as declared by the environment, shared, sum, or opposed."""
    sides: bool = True
    """Opposed agents form groups, or play themselves. If off, one learner plays for their sum."""
    turns: bool = True
    """In a turn-based game, discount once for each of an agent's own moves, not for every step."""
    episodes_per_trial: Annotated[Count, Field(le=1000)] = 1
    """Meta-RL: memory and return run on through this many episodes of one task."""
    wrappers: Annotated[tuple[Annotated[str, Word, built_in_or_factory()], ...], Listed] = ()
    """py:MODULE:FACTORY, for each function or class that takes the environment and wraps it."""
    parts: Annotated[dict[str, str], BeforeValidator(_as_kinds)] = Field(default_factory=dict)
    """What a part of the observation is, as in {image: symbols, mission: drop}.

    Others are vector, table, image, grid, planes and text. `covey check` names the parts.
    """
    global_state: bool = True
    """Read its global state, if it has one. Otherwise the joined observations serve."""
    metrics: Annotated[tuple[str, ...], Listed, AfterValidator(_once_each)] = ()
    """Keys of `info` to log. eval.metric can name one."""
    host: HostConfig = HostConfig()
    entities: bool = False
    """Observe a row for each entity, in place of one vector. A transformer turns this on."""
    format: Annotated[int, Field(ge=2, le=3)] = 3
    """Filled in by covey: the run format by whose rules the environment is read."""

    _trained_as_team: bool = PrivateAttr(default=False)

    def as_trained(self, spec: EnvSpec) -> "EnvConfig":
        """Return these settings for a stored run, whose `spec` says how its agents were read."""
        config = self.model_copy()
        # Only a Python environment of several agents can cut one of them short.
        if spec.cuts_agents and self.team_reward == "declared" and self.sides:
            config._trained_as_team = not spec.opposed
        return config

    @property
    def team_reward_settled(self) -> bool:
        """A setting or a stored run says whether the agents are opposed.

        Runs of format 2 whose agents were taken for opponents have that among their settings.
        """
        return self.team_reward != "declared" or self._trained_as_team or self.format < 3

    def idle(self) -> dict[str, str]:
        suite = self.id.lower().partition(":")[0]
        maybe_host = suite in (*PYTHON_SUITES, "py", OBJECT_ID)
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
