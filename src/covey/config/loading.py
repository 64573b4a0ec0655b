"""Builds an `Experiment` from a preset or a YAML file, `key=value` overrides and keywords.

Each source becomes a tree of nested dictionaries. The trees are merged in that order, and the
result is validated once. This module also writes an experiment back as YAML.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pydantic import ValidationError

from covey.config import yaml_text
from covey.config.experiment import Experiment
from covey.config.hints import explain_unknown
from covey.config.old_defaults import left_out
from covey.config.registry import ALGORITHMS, dump_config, name_of, suggest_algorithm
from covey.core.errors import InputError, reporting_file_errors
from covey.core.settings import (
    JsonDict,
    Settings,
    StoredRunOnly,
    differences,
    explain_validation_error,
    flatten,
    marked,
    overlay,
    with_values,
)
from covey.core.unquoted import read_unquoted
from covey.envs.config import OBJECT_ID, PYTHON_SUITES, EnvConfig, merge_varied, parse_env_id
from covey.evaluation.config import DEFAULT_SHARE, EvalConfig, lift_share_limit
from covey.learning.config import LearnerConfig

if TYPE_CHECKING:
    from covey.envs.protocol import Env
    from covey.learning.base import Algorithm

PRESETS = Path(__file__).parent / "presets"
PYTHON_ENV_EPISODES = 16
"""The default `eval.episodes` for Python environments, where evaluation could outlast training."""

Recipe: TypeAlias = "str | Path | Experiment | type[Algorithm]"
"""A preset, py:MODULE:NAME, a YAML file, an experiment, or an algorithm's class."""
EnvArgument: TypeAlias = "Env | str | JsonDict | None"
"""An environment or its factory, an `env.id`, or changes to the `env` settings."""


class _Source(NamedTuple):
    """The settings that a preset or a file gives, before any overrides.

    Attributes:
        tree: All the settings.
        inherited: The settings that the user did not write, such as a built-in preset's.
    """

    tree: JsonDict
    inherited: JsonDict


def load_experiment(
    source: Recipe, overrides: Sequence[str] = (), /, **settings: Any
) -> Experiment:
    """Return the settings of a preset, file, experiment or algorithm, with changes.

    The `key=value` overrides are applied first, and then the keywords:

        load_experiment("qmix/spread", ["algo.lr=1e-3"], seeds=4, algo={"gamma": 0.9})
    """
    experiment, chosen = read_experiment(source, overrides, settings)
    for name, requirement in unused_settings(experiment, chosen).items():
        warnings.warn(f"{name} has no effect: it needs {requirement}.", stacklevel=1)
    return experiment


def read_experiment(
    source: Recipe, overrides: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Experiment, set[str]]:
    """Return the experiment, and the names of the settings that the user chose, not a preset."""
    tree, inherited = _read_recipe(source)
    typed = parse_overrides(overrides)
    keywords = nest(settings)
    if _env_id(typed) is None:
        # Merging the two first keeps typed options for an environment that a keyword names.
        tree = merge(tree, overlay(typed, keywords))
    else:
        tree = merge(merge(tree, typed), keywords)

    experiment = validate(tree)
    suite = experiment.env.id.lower().partition(":")[0]
    if suite in PYTHON_SUITES:
        evaluation = experiment.eval.with_default_episodes(PYTHON_ENV_EPISODES)
        experiment = with_values(experiment, {"eval": evaluation})

    # A file or a keyword may spell out every setting, so only its changes count as chosen.
    chosen = set(flatten(typed))
    before = flatten(read_unquoted(inherited))
    after = flatten(read_unquoted(tree))
    for name in _non_default_settings(experiment):
        if repr(after.get(name)) != repr(before.get(name)):
            chosen.add(name)
    return experiment, chosen


def validate(tree: JsonDict, *, check_trust: Callable[[Any], None] | None = None) -> Experiment:
    """Turn a tree of settings into an `Experiment`, or raise an `InputError`.

    Args:
        check_trust: A stored run's trust check. It receives the algorithm's name before
            any module is imported for that name.
    """
    try:
        return Experiment.model_validate(tree, context=check_trust)
    except ValidationError as error:
        unknown = [problem for problem in error.errors() if problem["type"] == "extra_forbidden"]
        message = explain_unknown(unknown[0], tree) if unknown else explain_validation_error(error)
        raise InputError(message) from error
    except UnicodeEncodeError as error:  # Pydantic cannot quote such a character in its report.
        raise InputError(f"{error.object!a:.200} holds a character that is not text.") from error


def check_without_jax(source: str, overrides: Sequence[str]) -> None:
    """Raise the errors that can be found without importing JAX or any of the user's code."""
    tree = merge(_read_source(source).tree, parse_overrides(overrides))
    algorithm = tree["algo"].get("name") if isinstance(tree.get("algo"), dict) else None
    if str(algorithm).lower().startswith("py:"):
        return
    env_id = validate(tree).env.id
    if env_id != OBJECT_ID:
        parse_env_id(env_id)


def check_changes(old: Experiment, new: Experiment, command: str, *allowed: str) -> None:
    """Raise an error if a setting changed that matches no `allowed` pattern, such as `env.*`."""
    for name, _, _ in differences(old, new):
        if not any(fnmatch(name, pattern) for pattern in allowed):
            raise InputError(f"{name}: {command} can only change {', '.join(allowed)}.")


def unused_settings(experiment: Experiment, names: Iterable[str]) -> dict[str, str]:
    """Return the settings among `names` that have no effect, each with what it would need."""
    patterns = experiment.idle()
    return {
        name: requirement
        for name in sorted(names)
        for pattern, requirement in patterns.items()
        if fnmatch(name, pattern)
    }


def _non_default_settings(
    settings: Settings, prefix: str = "", defaults: Any = None
) -> Iterator[str]:
    """Yield the dotted names of the settings that are not at their defaults.

    `defaults` is the default of this section in its parent, which may differ from the class's.
    """
    for name, field in type(settings).model_fields.items():
        default = getattr(defaults, name) if type(defaults) is type(settings) else field.default
        value = getattr(settings, name)
        if isinstance(value, Settings):
            yield from _non_default_settings(value, f"{prefix}{name}.", default)
        elif value != default:
            yield prefix + name


# Reading each source as a tree.


def preset_names() -> list[str]:
    """Return each algorithm followed by its presets for particular tasks, and then any aliases."""
    names = []
    for algorithm in ALGORITHMS:
        names.append(algorithm)
        names += sorted(f"{algorithm}/{path.stem}" for path in (PRESETS / algorithm).glob("*.yaml"))
    aliases = {path.stem for path in PRESETS.glob("*.yaml")} - set(names)
    return names + sorted(aliases)


def main_name(preset: str) -> str:
    """Return the preset for which a task's preset is only another name, or else that preset."""
    tree = read_yaml(PRESETS / f"{preset}.yaml")
    return tree["preset"] if tree.keys() == {"preset"} else preset


def _read_recipe(source: Recipe) -> _Source:
    if isinstance(source, Experiment):
        # What was left out stays left out, so that an old run can still supply its own default.
        tree = source.model_dump(exclude={"algo": nest(dict.fromkeys(left_out(source.algo), True))})
        return _Source(tree, inherited=tree)
    if isinstance(source, type):
        return _read_source(name_of(source))
    if hasattr(source, "make_learner"):
        raise InputError(
            f"Pass the class {type(source).__name__} itself: covey makes its instances."
        )
    return _read_source(str(source))


def _read_source(source: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> _Source:
    """Read a preset or a file. A file's settings are laid over those of the `preset` it names.

    Args:
        folder: The folder in which a relative path begins.
        seen: The files that led to this one, to detect a circle.
    """
    name = source.lower()
    if name.startswith("py:") or (name in ALGORITHMS and not (PRESETS / f"{name}.yaml").exists()):
        only_name = {"algo": {"name": source}}
        return _Source(only_name, inherited=only_name)

    built_in = name in preset_names()
    path = PRESETS / f"{name}.yaml" if built_in else folder / os.path.expanduser(source)
    if not os.path.isfile(path) or path.suffix == ".py":
        if path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: no such file.")
        raise InputError(f"Unknown preset '{source}'. {suggest_algorithm(source, preset_names())}")
    if path.resolve() in seen:
        raise InputError(f"{path}: its `preset` leads back to itself.")
    tree = read_yaml(path)
    if not tree:
        raise InputError(f"{path} holds no settings. `covey config PRESET` prints a whole file.")

    inherited: JsonDict = {}
    parent_name = tree.pop("preset", None)
    if parent_name is not None:
        parent = _read_source(str(parent_name), path.parent, (*seen, path.resolve()))
        tree = merge(parent.tree, tree)
        inherited = parent.inherited
    if built_in:  # The user did not choose a preset's evaluations, so those keep their limit.
        tree = overlay(tree, {"eval": {"share": DEFAULT_SHARE}})
        inherited = tree
    return _Source(tree, inherited)


def read_yaml(path: Path) -> JsonDict:
    """Return a file's settings as a tree, with any dotted keys expanded."""
    return nest(read_tree(path))


def read_tree(path: Path) -> JsonDict:
    """Return a YAML file's dictionary, with its keys as they are written."""
    with reporting_file_errors(path), path.open("rb") as file:
        content = file.read(yaml_text.MAX_BYTES + 1)
    try:
        tree = yaml_text.parse(content)
    except ValueError as error:
        raise InputError(f"{path}: cannot be read as YAML settings: {error}") from error
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: expected lines of `key: value`.")
    return tree or {}


def parse_overrides(overrides: Sequence[str]) -> JsonDict:
    """Return `key=value` overrides as a tree. A later override wins."""
    if isinstance(overrides, str):
        overrides = [overrides]
    tree: JsonDict = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not key or not equals:
            raise InputError(f"'{override}' is not a setting. Write key=value, as in seeds=3.")
        parts = _split_key(re.sub(r"\[(.*?)]", r".\1", key))  # a[b] means a.b.
        try:
            value = yaml_text.parse_value(text)
        except ValueError as error:
            raise InputError(
                f"{key}: cannot read '{override}'. Check brackets and quotes."
            ) from error
        tree = overlay(tree, _under(parts, value))
    return tree


def nest(settings: Mapping[Any, Any], depth: int = 0) -> JsonDict:
    """Return settings as a tree, expanding dotted keys and turning config objects into trees.

    The keys inside an environment's options are left as they are.
    """
    tree: JsonDict = {}
    for key, value in settings.items():
        parts = _split_key(str(key), depth)
        if isinstance(value, LearnerConfig):
            value = dump_config(value)
        elif isinstance(value, Settings):
            value = value.model_dump()
        if isinstance(value, dict) and "options" not in parts:
            value = nest(value, depth + len(parts))
        tree = overlay(tree, _under(parts, value))
    return tree


def split_env(env: EnvArgument) -> tuple[JsonDict, Env | None]:
    """Split an `env=` argument into changes to the settings, and the environment object, if any."""
    if env is None:
        return {}, None
    if isinstance(env, str):
        return {"env": {"id": env}}, None
    if isinstance(env, dict):
        return {"env": env}, None
    return {"env": {"id": OBJECT_ID}}, env


def look_up(tree: JsonDict, name: str) -> Any:
    """Return the value that has this dotted name."""
    value = tree
    for part in name.split("."):
        value = value[part]
    return value


def _split_key(key: str, depth: int = 0) -> list[str]:
    parts = key.split(".")
    if depth + len(parts) > yaml_text.MAX_DEPTH:
        raise InputError(f"{key:.60}: a setting is not nested over {yaml_text.MAX_DEPTH} deep.")
    return parts


def _under(parts: list[str], value: Any) -> JsonDict:
    """Return {"a": {"b": value}} for the parts ["a", "b"]."""
    for part in reversed(parts):
        value = {part: value}
    return value


# Merging trees.


def merge(base: JsonDict, changes: JsonDict) -> JsonDict:
    """Lay `changes` over `base`, and drop the settings of `base` that the changes make obsolete."""
    old_env = _env_id(base) or EnvConfig().id
    new_env = _env_id(changes)
    if new_env not in (None, old_env) and isinstance(base.get("env"), dict):
        base = _without_env_specifics(base)
    has_default_limit = flatten(base).get("eval.share", DEFAULT_SHARE) == DEFAULT_SHARE
    if "eval" in changes and has_default_limit:
        changes = changes | {"eval": lift_share_limit(changes["eval"])}
    return overlay(merge_varied(base, changes), changes)


def _without_env_specifics(tree: JsonDict) -> JsonDict:
    """Drop the settings that suit only the environment which `tree` names."""
    emptied: JsonDict = {name: {} for name in ("options", "parts", "randomise", "curriculum")}
    env = tree["env"] | emptied | {"metrics": ()}
    env.pop("format", None)
    if tree.get("groups") and env.get("team_reward") == "opposed":
        # A run filled in these two settings from its environment's spec.
        return tree | {"groups": {}, "env": env | {"team_reward": "declared"}}
    return tree | {"env": env}


def _env_id(tree: JsonDict) -> str | None:
    env = tree.get("env")
    return str(env["id"]).lower() if isinstance(env, dict) and "id" in env else None


# Writing settings as YAML.


def to_yaml(experiment: Experiment) -> str:
    """Return the text of a run's config.yaml."""
    return yaml_text.dump(_savable(experiment))


def as_saved(experiment: Experiment) -> Experiment:
    """Return the experiment as config.yaml will give it back, so that a resume is the same run."""
    text = to_yaml(experiment).encode()
    try:
        tree = yaml_text.parse(text)
    except ValueError as error:
        raise InputError(
            "The settings are too large for a config.yaml. Use a smaller pool, or fewer options."
        ) from error
    return validate(tree)


def commented_yaml(settings: Settings, indent: str = "") -> str:
    """Return the settings as YAML, each under a comment that gives its meaning."""
    values = _savable(settings)
    if isinstance(settings, EvalConfig):
        values |= dict.fromkeys(settings.automatic(), "auto")
    lines = []
    for name in type(settings).model_fields:
        section = getattr(settings, name)
        if isinstance(section, Settings):
            lines += [f"{indent}{name}:", commented_yaml(section, indent + "  ")]
        elif name in values:
            lines += [f"{indent}# {line}".rstrip() for line in meaning(settings, name).splitlines()]
            lines.append(f"{indent}{name}: {yaml_text.dump(values[name], one_line=True)}")
    return "\n".join(lines)


def meaning(settings: Settings, name: str) -> str:
    """Return a setting's docstring. A setting that only changes a default inherits its parent's."""
    for config_class in type(settings).__mro__:
        field = getattr(config_class, "model_fields", {}).get(name)
        if field and field.description:
            return field.description
    return ""


def _savable(settings: Settings) -> JsonDict:
    """Return the settings as values that YAML can hold, and that their types read back.

    Dictionaries of options have no types to read them back, so they do not pass through JSON.
    """
    untyped = {name for name, value in settings if isinstance(value, Settings | dict)}
    dumped = settings.model_dump() | settings.model_dump(mode="json", exclude=untyped)
    hidden = marked(settings, StoredRunOnly)
    tree = {}
    for name, value in settings:
        if isinstance(value, Settings):
            tree[name] = _savable(value)
        elif name not in hidden or value != type(settings).model_fields[name].default:
            tree[name] = dumped[name]
    return tree
