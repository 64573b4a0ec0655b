"""The settings under `env`, and the values that `env.id` can take. This module needs no JAX."""

import math
import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from covey.core.errors import InputError, suggest
from covey.core.settings import (
    Count,
    IgnoredBy,
    JsonDict,
    Listed,
    Positive,
    Settings,
    StoredRunOnly,
    Word,
    built_in_or_factory,
    flatten,
    unused_unless,
)
from covey.core.spec import EnvSpec
from covey.envs.variation import VariedOption

BUILT_IN = {
    "spread": "covey.envs.spread:make",
    "spread-continuous": "covey.envs.spread:make_continuous",
    "warehouse": "covey.envs.warehouse:make",
    "kitchen": "covey.envs.kitchen:make",
    "lever": "covey.envs.games.lever:make",
    "cee": "covey.envs.games.cee:make",
    "syncsight": "covey.envs.games.syncsight:make",
    "kuhn": "covey.envs.games.kuhn:make",
}
"""The name of each built-in task, and the function that makes it."""
JAX_SUITES = {
    "jaxmarl": "jaxmarl",
    "smax": "jaxmarl",
    "jumanji": "jumanji",
    "xland": "xland",
    "gymnax": "gymnax",
    "pgx": "pgx",
}
PYTHON_SUITES = {"gym": "pettingzoo", "pettingzoo": "pettingzoo", "atari": "atari", "ale": "atari"}
SUITES = JAX_SUITES | PYTHON_SUITES
"""The prefix of each suite in `env.id`, and the extra of covey's package that installs it."""
OBJECT_ID = "object"
"""The `env.id` of a run whose environment was passed from Python."""

_PART_KINDS = ("drop", "vector", "table", "image", "grid", "planes", "text", "symbols")
_SYMBOLS_WITH_COUNTS = r"symbols:[1-9]\d{0,3}(,[1-9]\d{0,3})*"  # For example, symbols:11,6,3.


def _without_repeats(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _parse_parts(value: Any) -> Any:
    """Return `env.parts` as a flat dictionary from each part's dotted name to its kind."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        return value  # Pydantic reports the wrong type.
    kinds = {}
    for name, typed_kind in flatten(value).items():
        kind = str(typed_kind).lower().replace(" ", "")
        if kind not in _PART_KINDS and not re.fullmatch(_SYMBOLS_WITH_COUNTS, kind):
            hint = suggest(kind, [*_PART_KINDS, "symbols:COUNT"])
            raise InputError(f"env.parts.{name}: a part cannot be read as '{kind}'. {hint}")
        kinds[name] = kind
    return kinds


def _without_nulls(entries: Any) -> Any:
    """Leave out the entries of `env.randomise` or `env.curriculum` that are null."""
    if not isinstance(entries, dict):
        return {} if entries is None else entries
    return {name: entry for name, entry in entries.items() if entry is not None}


def _read_randomised(name: str, entry: Any) -> VariedOption:
    if isinstance(entry, dict) and entry.keys() == {"choices"}:
        if isinstance(entry["choices"], list | tuple) and entry["choices"]:
            return VariedOption(name, "choices", tuple(entry["choices"]))
    elif (ends := _read_ends(entry, "low", "high")) and ends[0] <= ends[1]:
        return VariedOption(name, "range", ends)
    raise InputError(
        f"env.randomise.{name}: should be {{low: A, high: B}} with numbers A ≤ B, or "
        f"{{choices: [A, B]}}, not {entry!r:.200}."
    )


def _read_curriculum(name: str, entry: Any) -> VariedOption:
    if ends := _read_ends(entry, "start", "end"):
        return VariedOption(name, "curriculum", ends)
    raise InputError(
        f"env.curriculum.{name}: should be {{start: A, end: B}} with two numbers, "
        f"not {entry!r:.200}."
    )


def _read_ends(entry: Any, *keys: str) -> tuple[Any, ...]:
    """Return the numbers of an entry that has just these keys, or () for any other entry."""
    if not isinstance(entry, dict) or entry.keys() != set(keys):
        return ()
    ends = tuple(entry[key] for key in keys)
    for end in ends:
        is_int32 = type(end) is int and abs(end) < 2**31 - 1
        if not is_int32 and not (isinstance(end, float) and math.isfinite(end)):
            return ()
    return ends


def merge_varied(base: JsonDict, changes: JsonDict) -> JsonDict:
    """Drop from a tree of settings the varied options that `changes` remove, or give anew."""
    if not isinstance(base.get("env"), dict) or not isinstance(changes.get("env"), dict):
        return base
    env = dict(base["env"])
    for section in ("randomise", "curriculum"):
        old = env.get(section)
        new = changes["env"].get(section, {})
        if new is None:
            env.pop(section, None)
        elif isinstance(old, dict) and isinstance(new, dict):
            env[section] = {
                name: entry
                for name, entry in old.items()
                if name not in new or _have_a_common_key(entry, new[name])
            }
    return base | {"env": env}


def _have_a_common_key(first: Any, second: Any) -> bool:
    return isinstance(first, dict) and isinstance(second, dict) and bool(first.keys() & second)


class PythonEnvConfig(Settings):
    """The settings that apply only to Python environments: Gymnasium's and PettingZoo's."""

    workers: Annotated[
        Annotated[Count, Field(le=4096)] | None, IgnoredBy.LABELS, IgnoredBy.REUSE
    ] = None
    """The number of processes that step the Python environments. The default is one per core."""
    timeout: Annotated[Positive, IgnoredBy.LABELS, IgnoredBy.REUSE] = 30.0
    """The number of seconds that a step or a reset may take before it counts as hung."""
    image_size: Count | None = None
    """Images are shrunk so that neither side has more than this many pixels."""
    masks: Annotated[Literal["anywhere", "action_mask", "none"], Word] = "anywhere"
    """Where to look for masks of legal actions: anywhere, only under action_mask, or none."""
    agents: Count | None = None
    """The number of agents in a Gymnasium environment. By default, covey detects it."""


class EnvConfig(Settings):
    """The settings that choose the environment and say how covey reads it."""

    id: str = "spread"
    """The environment: a built-in task, SUITE:NAME or py:MODULE:FACTORY. See `covey list`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The options that are passed to the environment when it is made, such as its size."""
    randomise: Annotated[JsonDict, BeforeValidator(_without_nulls)] = Field(default_factory=dict)
    """The options to draw for each episode, as OPTION: {low: A, high: B} or {choices: [A, B]}."""
    curriculum: Annotated[JsonDict, BeforeValidator(_without_nulls)] = Field(default_factory=dict)
    """The options that move in a straight line over training, as OPTION: {start: A, end: B}."""
    evaluate_randomised: bool = False
    """Evaluation also draws the options in env.randomise. If false, it plays env.options."""
    other_play: bool = False
    """Each agent plays under its own random relabelling, from the environment's symmetries."""
    max_steps: Count | None = None
    """Episodes are truncated after this many steps, unless the environment ends them sooner."""
    team_reward: Annotated[Literal["declared", "shared", "sum", "opposed"], Word] = "declared"
    """How the agents' rewards make the team's reward: declared, shared, sum or opposed.

    `declared` follows the environment. `shared` means that all agents get the same reward, which
    counts once. `sum` adds the agents' rewards. `opposed` means that the agents compete.
    """
    sides: bool = True
    """Opposed agents train in groups or by self-play. If false, they maximise their total."""
    turns: Annotated[bool, StoredRunOnly] = True
    """In a turn-based game, discount once per move of an agent, instead of once per step.

    This is false only in stored runs that were trained with a discount on every step.
    """
    episodes_per_trial: Annotated[Count, Field(le=1000)] = 1
    """The number of episodes in a meta-RL trial. Memory and return run on through a trial."""
    wrappers: Annotated[tuple[Annotated[str, Word, built_in_or_factory()], ...], Listed] = ()
    """The functions or classes that wrap the environment, as py:MODULE:FACTORY, innermost first."""
    parts: Annotated[dict[str, str], BeforeValidator(_parse_parts)] = Field(default_factory=dict)
    """How to read each part of the observation, as in {image: symbols, mission: drop}.

    The kinds are vector, table, image, grid, planes, symbols, text and drop. `covey check` prints
    the names of the parts.
    """
    global_state: bool = True
    """Use the environment's global state, if it has one. If false, join all the observations."""
    metrics: Annotated[tuple[str, ...], Listed, AfterValidator(_without_repeats)] = ()
    """The keys of the environment's `info` to log as metrics. eval.metric can name one of them."""
    host: PythonEnvConfig = PythonEnvConfig()
    entities: bool = False
    """Observe a table with one row per entity, instead of a vector. A transformer turns this on."""
    format: Annotated[int, Field(ge=2, le=3), StoredRunOnly, IgnoredBy.LABELS] = 3
    """The run format whose rules are used to read the environment. covey fills this in."""

    _trained_as_team: bool = PrivateAttr(default=False)

    @model_validator(mode="after")
    def _check_varied_options(self) -> Self:
        self.varied_options()
        for name in self.randomise.keys() & self.curriculum.keys():
            raise InputError(f"env.curriculum.{name}: env.randomise has it too. Leave one out.")
        return self

    def varied_options(self) -> list[VariedOption]:
        """Return the options under `randomise` and `curriculum`, each in the order of names."""
        randomised = [_read_randomised(*item) for item in sorted(self.randomise.items())]
        return randomised + [_read_curriculum(*item) for item in sorted(self.curriculum.items())]

    @property
    def uses_format_2_rules(self) -> bool:
        """True for a run stored in format 1 or 2, whose environment must be read as it was then."""
        return self.format < 3

    @property
    def team_reward_resolved(self) -> bool:
        """True if a setting or a stored run already says whether the agents are opposed.

        A run of format 2 always does: if its agents were opponents, its settings say so.
        """
        return self.team_reward != "declared" or self._trained_as_team or self.uses_format_2_rules

    @property
    def may_be_python_env(self) -> bool:
        """True unless `id` names a task that is known to be written in JAX."""
        prefix = self.id.lower().partition(":")[0]
        return prefix in PYTHON_SUITES or prefix in ("py", OBJECT_ID)

    def as_trained(self, spec: EnvSpec) -> "EnvConfig":
        """Return settings that treat the agents as a team if a stored run's `spec` did.

        covey detects whether the agents of a Python environment are opposed. A stored run keeps
        the answer with which it was trained.
        """
        config = self.model_copy()
        is_multi_agent_python_env = spec.cuts_agents  # No other kind truncates a single agent.
        if is_multi_agent_python_env and self.team_reward == "declared" and self.sides:
            config._trained_as_team = not spec.opposed
        return config

    def idle(self) -> dict[str, str]:
        return unused_unless(
            self.may_be_python_env, "a PettingZoo or Gymnasium environment", "host.*"
        ) | unused_unless(self.randomise, "env.randomise", "evaluate_randomised")


def parse_env_id(env_id: str) -> tuple[str, str]:
    """Split an `env.id` at its first colon, or raise an error if the part before it is unknown.

    The first part is returned in lower case. It is a built-in task, a suite or "py".
    """
    prefix, _, name = env_id.partition(":")
    prefix = prefix.lower()
    if prefix in SUITES or prefix == "py" or (prefix in BUILT_IN and not name):
        return prefix, name
    # Gymnasium's ids can have a colon too, as in minigrid:MiniGrid-Empty-5x5-v0.
    if re.fullmatch(r"[^:]+-v\d+", name) and not get_close_matches(prefix, SUITES, cutoff=0.75):
        raise InputError(f"env.id: unknown environment '{env_id}'. Did you mean 'gym:{env_id}'?")
    suites = (f"{suite}:{name or 'NAME'}" for suite in SUITES)
    known = [*BUILT_IN, *suites, f"py:{name or 'MODULE:FACTORY'}"]
    raise InputError(f"env.id: unknown environment '{env_id}'. {suggest(env_id, known)}")
