"""From presets, YAML files and `key=value` overrides to an `Experiment`."""

from __future__ import annotations

import functools
import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import ValidationError

from covey.config import yaml_text as text
from covey.config.experiment import Experiment
from covey.config.hints import explain_unknown
from covey.config.registry import ALGORITHMS, dump_config, name_of, suggest_algorithm
from covey.core.errors import InputError, about_file
from covey.core.settings import (
    JsonDict,
    Settings,
    differences,
    explain,
    flatten,
    overlay,
    with_values,
)
from covey.core.unquoted import read_unquoted
from covey.envs.config import OBJECT_ID, PYTHON_SUITES, EnvConfig, read_id
from covey.evaluation.config import SHARE, EvalConfig, as_asked
from covey.learning.config import LearnerConfig

if TYPE_CHECKING:
    from covey.envs.protocol import Env
    from covey.learning.base import Algorithm

PRESETS = Path(__file__).parent / "presets"
HOST_EPISODES = 16
"""The default `eval.episodes` in suites where evaluating could otherwise outlast training."""

Recipe: TypeAlias = "str | Path | Experiment | type[Algorithm]"
"""A preset, py:MODULE:NAME, a YAML file, an experiment, or an algorithm's class."""
EnvArgument: TypeAlias = "Env | str | JsonDict | None"
"""An environment or its factory, an `env.id`, or changes to the `env` settings."""


def preset_names() -> list[str]:
    """Each algorithm, followed by its presets for particular tasks; then other names for some."""
    names = [
        name
        for algo in ALGORITHMS
        for name in (algo, *sorted(f"{algo}/{p.stem}" for p in (PRESETS / algo).glob("*.yaml")))
    ]
    return names + sorted({path.stem for path in PRESETS.glob("*.yaml")} - {*names})


def load_experiment(
    source: Recipe, overrides: Sequence[str] = (), /, **settings: Any
) -> Experiment:
    """A preset, file, experiment or algorithm, changed by `key=value` overrides and keywords.

    load_experiment("qmix/spread", ["algo.lr=1e-3"], seeds=4, algo={"gamma": 0.9})
    """
    experiment, chosen = read_experiment(source, overrides, settings)
    for name, need in idle_settings(experiment, chosen).items():
        warnings.warn(f"{name} has no effect: it needs {need}.", stacklevel=1)
    return experiment


def read_experiment(
    source: Recipe, overrides: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Experiment, set[str]]:
    """The experiment, and the names of the settings that the user chose, not a preset."""
    if hasattr(source, "make_learner") and not isinstance(source, type):
        raise InputError(
            f"Pass the class {type(source).__name__} itself: covey makes its instances."
        )
    source = name_of(source) if isinstance(source, type) else source
    given = isinstance(source, Experiment)
    tree, preset = (source.model_dump(),) * 2 if given else _read_source(str(source))  # type: ignore[union-attr]
    typed, keywords = parse_overrides(overrides), nest(settings)
    named = set(flatten(typed))
    if _env_id(typed) is None:  # Their options are then for the environment that a keyword names.
        typed, keywords = {}, overlay(typed, keywords)
    tree = merge(merge(tree, typed), keywords)
    experiment = validate(tree)
    is_host = experiment.env.id.lower().partition(":")[0] in PYTHON_SUITES
    if is_host and "episodes" in experiment.eval.automatic():
        values = dict(experiment.eval) | {"episodes": HOST_EPISODES}
        fewer = EvalConfig.model_construct(experiment.eval.model_fields_set, **values)
        experiment = with_values(experiment, {"eval": fewer})
    # A file or a keyword may spell out every setting, so only what it changes counts.
    usual, own = flatten(read_unquoted(preset)), flatten(read_unquoted(tree))
    named |= {name for name in _changed(experiment) if repr(own.get(name)) != repr(usual.get(name))}
    return experiment, named


def refuse_early(source: str, overrides: Sequence[str]) -> None:
    """Refuse what can be refused without importing JAX, or any code of the user's."""
    tree = merge(_read_source(source)[0], parse_overrides(overrides))
    name = tree["algo"].get("name") if isinstance(tree.get("algo"), dict) else None
    if not str(name).lower().startswith("py:") and (env := validate(tree).env.id) != OBJECT_ID:
        read_id(env)


def idle_settings(experiment: Experiment, names: Iterable[str]) -> dict[str, str]:
    """Those of `names` that have no effect in the experiment, and what each would need."""
    idle = experiment.idle()
    return {name: idle[x] for name in sorted(names) for x in idle if fnmatch(name, x)}


def split_env(env: EnvArgument) -> tuple[JsonDict, Env | None]:
    """An `env=` argument as changes to the settings, and the object if it is one."""
    if env is None:
        return {}, None
    if isinstance(env, str | dict):
        return {"env": {"id": env} if isinstance(env, str) else env}, None
    return {"env": {"id": OBJECT_ID}}, env


def parse_overrides(overrides: Sequence[str]) -> JsonDict:
    tree: JsonDict = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = override.partition("=")
        if not key or not equals:
            raise InputError(f"'{override}' is not a setting. Write key=value, as in seeds=3.")
        *groups, name = _parts(re.sub(r"\[(.*?)]", r".\1", key))
        try:
            change = {name: text.parse_value(value)}
        except ValueError as error:
            raise InputError(
                f"{key}: cannot read '{override}'. Check brackets and quotes."
            ) from error
        tree = overlay(tree, functools.reduce(lambda x, group: {group: x}, groups[::-1], change))
    return tree


def read_yaml(path: Path) -> JsonDict:
    """A file's settings."""
    return nest(read_tree(path))


def read_tree(path: Path) -> JsonDict:
    """A file's lines of `key: value`, with its keys as they are written."""
    with about_file(path), path.open("rb") as file:
        content = file.read(text.MAX_BYTES + 1)
    try:
        tree = text.parse(content)
    except ValueError as error:
        raise InputError(f"{path}: cannot be read as YAML settings: {error}") from error
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: expected lines of `key: value`.")
    return tree or {}


def to_yaml(experiment: Experiment) -> str:
    return text.dump(_savable(experiment))


def as_saved(experiment: Experiment) -> Experiment:
    """The experiment as config.yaml will give it back, so that a resumed run is the same run."""
    saved = to_yaml(experiment).encode()
    try:
        tree = text.parse(saved)
    except ValueError as error:
        raise InputError(
            "These settings are too many for a config.yaml. Use a smaller pool, or fewer options."
        ) from error
    return validate(tree)


def merge(base: JsonDict, changes: JsonDict) -> JsonDict:
    """`changes` laid over `base`. Naming another environment drops what suited only the old one."""
    old, new = _env_id(base) or EnvConfig().id, _env_id(changes)
    if new not in (None, old) and isinstance(base.get("env"), dict):
        base = base | {"env": base["env"] | {"options": {}, "parts": {}, "metrics": ()}}
        base["env"].pop("format", None)
        if base.get("groups") and base["env"].get("team_reward") == "opposed":  # As a run left it.
            base = base | {"groups": {}, "env": base["env"] | {"team_reward": "declared"}}
    if "eval" in changes and flatten(base).get("eval.share", SHARE) == SHARE:
        changes = changes | {"eval": as_asked(changes["eval"])}
    return overlay(base, changes)


def validate(tree: JsonDict, *, vet: Callable[[Any], None] | None = None) -> Experiment:
    """A stored run's settings come with `vet`, which is shown their algorithm's name first."""
    try:
        return Experiment.model_validate(tree, context=vet)
    except ValidationError as error:
        unknown = [e for e in error.errors() if e["type"] == "extra_forbidden"]
        message = explain_unknown(unknown[0], tree) if unknown else explain(error)
        raise InputError(message) from error
    except UnicodeEncodeError as error:  # Pydantic cannot quote it in a refusal.
        raise InputError(f"{error.object!a:.200} holds a character that is not text.") from error


def look_up(tree: JsonDict, name: str) -> Any:
    """The value that has this dotted name."""
    return functools.reduce(operator.getitem, name.split("."), tree)


def commented_yaml(settings: Settings, indent: str = "") -> str:
    """Every setting as YAML, under a comment that gives its meaning."""
    lines, values = [], _savable(settings)
    if isinstance(settings, EvalConfig):
        values |= dict.fromkeys(settings.automatic(), "auto")
    for name in type(settings).model_fields:
        if isinstance(group := getattr(settings, name), Settings):
            lines += [f"{indent}{name}:", commented_yaml(group, indent + "  ")]
        else:
            lines += [f"{indent}# {line}" for line in meaning(settings, name).splitlines()]
            lines.append(f"{indent}{name}: {text.dump(values[name], one_line=True)}")
    return "\n".join(lines)


def meaning(settings: Settings, name: str) -> str:
    """A setting's docstring, or that of the one which it declares again."""
    fields = (getattr(kind, "model_fields", {}).get(name) for kind in type(settings).__mro__)
    return next((x.description for x in fields if x and x.description), "")


def check_changes(old: Experiment, new: Experiment, who: str, *allowed: str) -> None:
    """Refuse a change to any setting but those that match a pattern such as `env.*`."""
    for name, _, _ in differences(old, new):
        if not any(fnmatch(name, each) for each in allowed):
            raise InputError(f"{name}: {who} can only change {', '.join(allowed)}.")


def _savable(settings: Settings) -> JsonDict:
    """Typed settings as plain values, which their types read back. Options stay as they are."""
    plain = settings.model_dump(
        mode="json", exclude={k for k, x in settings if isinstance(x, Settings | dict)}
    )
    plain = settings.model_dump() | plain
    return {k: _savable(x) if isinstance(x, Settings) else plain[k] for k, x in settings}


def _read_source(
    source: str, folder: Path = Path(), seen: tuple[Path, ...] = ()
) -> tuple[JsonDict, JsonDict]:
    """A preset's or a file's settings over those of its `preset`; and the built-in preset's."""
    name = source.lower()
    if name.startswith("py:") or (name in ALGORITHMS and not (PRESETS / f"{name}.yaml").exists()):
        return ({"algo": {"name": source}},) * 2
    built_in = name in preset_names()
    path = PRESETS / f"{name}.yaml" if built_in else folder / os.path.expanduser(source)
    if not os.path.isfile(path) or path.suffix == ".py":
        if path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: no such file.")
        raise InputError(f"Unknown preset '{source}'. {suggest_algorithm(source, preset_names())}")
    if path.resolve() in seen:
        raise InputError(f"{path}: its `preset` leads back to itself.")
    if not (tree := read_yaml(path)):
        raise InputError(f"{path} holds no settings. `covey config PRESET` prints a whole file.")
    base: tuple[JsonDict, JsonDict] = ({}, {})
    if (parent := tree.pop("preset", None)) is not None:
        base = _read_source(str(parent), path.parent, (*seen, path.resolve()))
        tree = merge(base[0], tree)
    if built_in:  # Its evaluations are not the user's choice, so they keep their limit.
        tree = overlay(tree, {"eval": {"share": SHARE}})
    return tree, tree if built_in else base[1]


def _changed(settings: Settings, prefix: str = "", usual: Any = None) -> Iterator[str]:
    """The dotted names of the settings that are not at their defaults.

    A group's defaults are those of the `usual` one in its place, which may not be its class's.
    """
    for name, field in type(settings).model_fields.items():
        default = getattr(usual, name) if type(usual) is type(settings) else field.default
        if isinstance(value := getattr(settings, name), Settings):
            yield from _changed(value, f"{prefix}{name}.", default)
        elif value != default:
            yield prefix + name


def _parts(key: str, depth: int = 0) -> list[str]:
    if depth + len(parts := key.split(".")) > text.MAX_DEPTH:
        raise InputError(f"{key:.60}: a setting is not nested over {text.MAX_DEPTH} deep.")
    return parts


def _env_id(tree: JsonDict) -> str | None:
    env = tree.get("env")
    return str(env["id"]).lower() if isinstance(env, dict) and "id" in env else None


def nest(settings: Mapping[Any, Any], depth: int = 0) -> JsonDict:
    """Expand dotted keys, except in an environment's options; turn config objects into settings."""
    tree: JsonDict = {}
    for key, value in settings.items():
        parts = _parts(str(key), depth)
        value = dump_config(value) if isinstance(value, LearnerConfig) else value
        value = value.model_dump() if isinstance(value, Settings) else value
        if isinstance(value, dict) and "options" not in parts:
            value = nest(value, depth + len(parts))
        for part in reversed(parts):
            value = {part: value}
        tree = overlay(tree, value)
    return tree
