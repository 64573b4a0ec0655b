"""From presets, YAML files and `key=value` overrides to an `Experiment`."""

import functools
import json
import operator
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from covey.config.experiment import Experiment
from covey.config.hints import explain_unknown
from covey.config.registry import ALGORITHMS, dump_config, name_of
from covey.config.tasks import OBJECT_ID, EnvConfig
from covey.core.errors import InputError, suggest
from covey.core.settings import JsonDict, Settings, differences, explain, overlay
from covey.envs.host.env import HOST_SUITES
from covey.envs.protocol import Env
from covey.learning.config import LearnerConfig
from covey.learning.protocol import Algorithm

PRESETS = Path(__file__).parent / "presets"
MOST_BYTES, MOST_DEPTH = 200_000, 32
HOST_EPISODES = 16
"""The default `eval.episodes` in suites where evaluating could otherwise outlast training."""

Recipe = str | Path | Experiment | type[Algorithm]
"""A preset, py:MODULE:NAME, a YAML file, an experiment, or an algorithm's class."""
EnvArgument = Env | str | JsonDict | None
"""An environment or its factory, an `env.id`, or changes to the `env` settings."""


def preset_names() -> list[str]:
    """Each algorithm, followed by its tuned presets."""
    return [
        name
        for algo in ALGORITHMS
        for name in (algo, *sorted(f"{algo}/{p.stem}" for p in (PRESETS / algo).glob("*.yaml")))
    ]


def load_experiment(
    source: Recipe, overrides: Sequence[str] = (), /, **settings: Any
) -> Experiment:
    """A preset, file, experiment or algorithm, changed by `key=value` overrides and keywords.

    load_experiment("qmix/spread", ["algo.lr=1e-3"], seeds=4, algo={"gamma": 0.9})
    """
    source = name_of(source) if isinstance(source, type) else source
    tree = source.model_dump() if isinstance(source, Experiment) else _read_source(str(source))
    typed, keywords = parse_overrides(overrides), _nest(settings)
    if _env_id(typed) is None:  # Their options are then for the environment that a keyword names.
        typed, keywords = {}, overlay(typed, keywords)
    tree = merge(merge(tree, typed), keywords)
    experiment = validate(tree)
    if experiment.env.id.lower().partition(":")[0] in HOST_SUITES:
        return validate(overlay({"eval": {"episodes": HOST_EPISODES}}, tree))
    return experiment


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
        key, equals, _ = override.partition("=")
        if not key or not equals:
            raise InputError(f"'{override}' is not a setting. Write key=value, as in seeds=3.")
        try:
            parsed = OmegaConf.to_container(OmegaConf.from_dotlist([override.lstrip("+")]))
        except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
            raise InputError(
                f"{key}: cannot read '{override}'. Check brackets and quotes."
            ) from error
        tree = overlay(tree, parsed)
    return tree


def read_yaml(path: Path) -> JsonDict:
    """A file's settings. Nothing in them is interpolated: text stays text."""
    try:
        with path.open("rb") as file:
            _check_size(file.read(MOST_BYTES + 1))
            file.seek(0)
            tree = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, ValueError, RecursionError) as error:
        reason = " ".join(str(error).replace(f'in "{path}", ', "at ").split())
        raise InputError(f"{path}: cannot be read as YAML settings: {reason}") from error
    if not isinstance(tree, dict):
        raise InputError(f"{path}: expected lines of `key: value`.")
    return _nest(tree)


def to_yaml(experiment: Experiment) -> str:
    algo = experiment.algo.model_dump(mode="json", fallback=repr)
    algo["optimiser_options"] = experiment.algo.optimiser_options
    try:
        return OmegaConf.to_yaml(experiment.model_dump() | {"algo": algo})
    except OmegaConfBaseException as error:
        raise InputError(
            f"{error.full_key}: this value cannot be saved in config.yaml. "
            "Use plain numbers, text, lists and dictionaries."
        ) from error


def as_saved(experiment: Experiment) -> Experiment:
    """The experiment as config.yaml will give it back, so that a resumed run is the same run."""
    try:
        tree: Any = OmegaConf.to_container(OmegaConf.create(text := to_yaml(experiment)))
        _check_size(text.encode())
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(
            "These settings are too many for a config.yaml. Use a smaller pool, or fewer options."
        ) from error
    return validate(tree)


def merge(base: JsonDict, changes: JsonDict) -> JsonDict:
    """`changes` laid over `base`. Naming another environment drops the old one's options."""
    old, new = _env_id(base) or EnvConfig().id, _env_id(changes)
    if new not in (None, old) and isinstance(base.get("env"), dict):
        base = base | {"env": base["env"] | {"options": {}}}
    return overlay(base, changes)


def validate(tree: JsonDict, *, stored: bool = False) -> Experiment:
    try:
        return Experiment.model_validate(tree, context=stored)
    except ValidationError as error:
        unknown = [e for e in error.errors() if e["type"] == "extra_forbidden"]
        message = explain_unknown(unknown[0], tree) if unknown else explain(error)
        raise InputError(message) from error


def look_up(tree: JsonDict, name: str) -> Any:
    """The value that has this dotted name."""
    return functools.reduce(operator.getitem, name.split("."), tree)


def commented_yaml(settings: Settings, indent: str = "") -> str:
    """Every setting as YAML, under a comment that gives its meaning."""
    lines, values = [], settings.model_dump(mode="json")
    for name in type(settings).model_fields:
        if isinstance(group := getattr(settings, name), Settings):
            lines += [f"{indent}{name}:", commented_yaml(group, indent + "  ")]
        else:
            fields = (
                getattr(kind, "model_fields", {}).get(name) for kind in type(settings).__mro__
            )
            meaning = next((x.description for x in fields if x and x.description), "")
            lines += [f"{indent}# {line}" for line in meaning.splitlines()]
            lines.append(f"{indent}{name}: {json.dumps(values[name])}")
    return "\n".join(lines)


def check_changes(old: Experiment, new: Experiment, who: str, *allowed: str) -> None:
    """Refuse a change to any setting but those that match a pattern such as `env.*`."""
    for name, _, _ in differences(old, new):
        if not any(fnmatch(name, each) for each in allowed):
            raise InputError(f"{name}: {who} can only change {', '.join(allowed)}.")


def _check_size(content: bytes) -> None:
    """OmegaConf has its own limit, of 10,000 values once aliases are expanded."""
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES:,} bytes long")
    depth = 0
    with suppress(yaml.YAMLError):  # Loading will report it, with the file's name.
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise ValueError(f"it is nested over {MOST_DEPTH} deep")


def _read_source(source: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> JsonDict:
    """A preset's or a file's settings, over those of the `preset` that it names in turn."""
    if (name := source.lower()) in ALGORITHMS or name.startswith("py:"):
        return {"algo": {"name": source}}
    path = (
        PRESETS / f"{name}.yaml" if name in preset_names() else folder / os.path.expanduser(source)
    )
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: no such file.")
        raise InputError(f"Unknown preset '{source}'. {suggest(source, preset_names())}")
    if path.resolve() in seen:
        raise InputError(f"{path}: its `preset` leads back to itself.")
    tree = read_yaml(path)
    if (parent := tree.pop("preset", None)) is None:
        return tree
    return merge(_read_source(str(parent), path.parent, (*seen, path.resolve())), tree)


def _env_id(tree: JsonDict) -> str | None:
    env = tree.get("env")
    return str(env["id"]).lower() if isinstance(env, dict) and "id" in env else None


def _nest(settings: Mapping[Any, Any]) -> JsonDict:
    """Expand dotted keys, except in an environment's options; turn config objects into settings."""
    tree: JsonDict = {}
    for key, value in settings.items():
        parts = str(key).split(".")
        value = dump_config(value) if isinstance(value, LearnerConfig) else value
        value = value.model_dump() if isinstance(value, Settings) else value
        if isinstance(value, dict) and "options" not in parts:
            value = _nest(value)
        for part in reversed(parts):
            value = {part: value}
        tree = overlay(tree, value)
    return tree
