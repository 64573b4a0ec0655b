"""What to tell someone who names a setting that does not exist."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from covey.config.experiment import Experiment
from covey.config.registry import ALGORITHMS, find_config
from covey.core.errors import suggest
from covey.core.groups import GroupConfig
from covey.core.settings import dotted
from covey.envs.config import EnvConfig
from covey.learning.config import LearnerConfig, PolicySource


def explain_unknown(problem: Mapping[str, Any], tree: Mapping[str, Any]) -> str:
    """The message for pydantic's `problem` with the settings in `tree`."""
    name, value = ".".join(map(str, problem["loc"])), problem["input"]
    if "members" in problem["loc"][:-1]:
        hint = suggest(key := str(problem["loc"][-1]), PolicySource.model_fields)
        return f"algo.pool.members: a list of folders or of members, which have no '{key}'. {hint}"
    if problem["loc"][0] == "groups":
        key = str(problem["loc"][-1])
        inner = any(f"algo.{key}" in _names(find_config(algo)) for algo in ALGORITHMS)
        hint = suggest(key, [f"algo.{key}"] if inner else GroupConfig.model_fields)
        return f"{name}: a group has no such setting. {hint}"
    while isinstance(value, dict) and value:
        part, value = next(iter(value.items()))
        name += f".{part}"
    if owners := [algo for algo in ALGORITHMS if name in _names(find_config(algo))]:
        return f"{name}: this is a setting of {', '.join(owners)} only. Drop it, or its preset."
    algo = tree["algo"] if isinstance(tree.get("algo"), dict) else {}
    known = _names(find_config(str(algo.get("name", "qmix"))))
    known = [key for key, _ in dotted(Experiment()) if not key.startswith("algo.")] + known
    return f"{name}: unknown setting. {_nearest_setting(name, known)}"


def _names(kind: type[LearnerConfig]) -> list[str]:
    return [name for name, _ in dotted(kind.model_construct(), "algo.")]


def _nearest_setting(name: str, known: list[str]) -> str:
    """Prefer the same word in another group, then a near spelling, then an environment's option."""
    group, _, word = name.lower().rpartition(".")
    elsewhere = [
        key for key in known if key.startswith(group) and key.endswith((f".{word}", f"_{word}"))
    ]
    if elsewhere and name.lower() != "env.agents":  # That is an option far more often.
        return f"Did you mean '{min(elsewhere, key=len)}'?"
    if group == "env" and not get_close_matches(word, EnvConfig.model_fields, cutoff=0.8):
        return f"Did you mean 'env.options.{word}'?"
    hint = suggest(name, known)
    return "`covey config PRESET` lists the settings." if hint.startswith("Choose") else hint
