"""Suggestions for a user who names a setting that does not exist."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from covey.config.experiment import Experiment
from covey.config.registry import ALGORITHMS, find_config
from covey.core.errors import suggest
from covey.core.groups import GroupConfig
from covey.core.settings import Settings, StoredRunOnly, dotted, marked
from covey.envs.config import EnvConfig
from covey.learning.config import PolicySource


def explain_unknown(problem: Mapping[str, Any], tree: Mapping[str, Any]) -> str:
    """Return the message for an unknown name in `tree`. `problem` is pydantic's report of it."""
    location = [str(part) for part in problem["loc"]]
    name = ".".join(location)
    key = location[-1]
    if "members" in location[:-1]:
        hint = suggest(key, PolicySource.model_fields)
        return f"algo.pool.members: a list of folders or of members, which have no '{key}'. {hint}"
    if location[0] == "groups":
        candidates = list(GroupConfig.model_fields)
        if _algorithms_with(f"algo.{key}"):
            candidates = [f"algo.{key}"]
        return f"{name}: a group has no such setting. {suggest(key, candidates)}"

    # Pydantic stops at the first unknown section, but the user typed the whole dotted name.
    value = problem["input"]
    while isinstance(value, dict) and value:
        part, value = next(iter(value.items()))
        name += f".{part}"
    if algorithms := _algorithms_with(name):
        return f"{name}: this is a setting of {', '.join(algorithms)} only. Drop it, or its preset."

    algo = tree["algo"] if isinstance(tree.get("algo"), dict) else {}
    known = [setting for setting in _names(Experiment()) if not setting.startswith("algo.")]
    known += _algorithm_settings(str(algo.get("name", "qmix")))
    return f"{name}: unknown setting. {_nearest_setting(name, known)}"


def _names(settings: Settings) -> list[str]:
    """Return the dotted names of the settings that may be suggested."""
    hidden = marked(settings, StoredRunOnly)
    return [name for name, _ in dotted(settings) if name not in hidden]


def _algorithm_settings(algorithm: str) -> list[str]:
    return [f"algo.{name}" for name in _names(find_config(algorithm).model_construct())]


def _algorithms_with(setting: str) -> list[str]:
    return [algorithm for algorithm in ALGORITHMS if setting in _algorithm_settings(algorithm)]


def _nearest_setting(name: str, known: list[str]) -> str:
    """Suggest the same word in another section, an environment's option, or a near spelling."""
    section, _, word = name.lower().rpartition(".")
    elsewhere = [
        key for key in known if key.startswith(section) and key.endswith((f".{word}", f"_{word}"))
    ]
    # env.agents means env.options.agents far more often than env.host.agents.
    if elsewhere and name.lower() != "env.agents":
        return f"Did you mean '{min(elsewhere, key=len)}'?"
    if section == "env":
        env_settings = EnvConfig.model_fields.keys() - marked(EnvConfig(), StoredRunOnly)
        if not get_close_matches(word, env_settings, cutoff=0.8):
            return f"Did you mean 'env.options.{word}'?"
    hint = suggest(name, known)
    if hint.startswith("Choose"):  # Nothing is near, and the whole list is too long to print.
        return "`covey config PRESET` lists the settings."
    return hint
