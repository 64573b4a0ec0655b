"""Reads run folders of earlier formats. Nothing is changed on disk.

A migration is chosen by the stored version, never by which keys are present. It fills in only what
the run does not say, so it does no harm to settings that have been upgraded already. A checkpoint
has its own version, because a resumed run can hold checkpoints of two formats.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.config.experiment import Experiment
from covey.config.old_defaults import old_defaults
from covey.core.settings import JsonDict, StoredRunOnly, default_of, dotted, marked, with_values
from covey.maths.arrays import Arrays
from covey.runs.migrations import format_1, format_2

FORMAT = 3

_SHAPE_WEIGHTS = {
    "network.grid_channels",
    "network.layer_norm",
    "standardise_values",
    "mixer.softmax_weights",
}
"""The settings under `algo` that have new defaults, and that decide what weights mean."""


def upgrade_settings(tree: JsonDict, record: JsonDict, to: int = FORMAT) -> JsonDict:
    """Return a run's config.yaml as format `to` has it. `record` is the run's run.json."""
    if record["format"] < 2 <= to:
        tree = format_1.upgrade_settings(tree, record)
    if record["format"] < 3:  # Without this, a missing setting would take today's default.
        tree = format_2.upgrade_algorithms(tree)
    if record["format"] < 3 <= to:
        tree = format_2.upgrade_settings(tree, record)
    return format_2.with_present_modules(tree)  # Settings of any format must be importable.


def upgrade_checkpoint(arrays: Arrays, template: Mapping[str, Any]) -> Arrays:
    """Return a checkpoint's arrays in the present format. `template` has a new state's shapes."""
    if arrays.pop("format", 1) < 2:
        arrays = format_1.upgrade_checkpoint(arrays, template)
    return arrays


def upgrade_checkpoint_folder(path: Path) -> None:
    """Make a checkpoint that has no index readable. `path` must be a temporary view of it."""
    format_1.add_index(path)


def upgrade_weights(arrays: Arrays, template: Mapping[str, Any]) -> Arrays:
    """Return stored weights in the present format. `template` has the shapes that they must fit.

    A file of weights has no version, so its shapes show whether it needs an upgrade.
    """
    return format_1.widen_statistics(arrays, template)


def keep_old_behaviour(experiment: Experiment, source: Experiment) -> Experiment:
    """Give a run that starts from `source`'s weights the `StoredRunOnly` settings of `source`.

    The weights then mean what they meant in training. The settings under `env` are kept only for
    the same environment. A source of an earlier format also overrides new defaults that would not
    fit its weights.
    """
    names = marked(experiment, StoredRunOnly)
    if source.env.format < 3:
        config_class = type(experiment.algo)
        values = dict(dotted(experiment.algo))
        for name in _SHAPE_WEIGHTS & old_defaults(config_class).keys():
            if values[name] == default_of(config_class, name):
                names.add(f"algo.{name}")
    if source.env.id != experiment.env.id:
        names = {name for name in names if not name.startswith("env.")}
    elif source.env.format < 3 and experiment.env.team_reward == "declared":
        names.add("env.team_reward")  # Format 2 has only this setting to say who is an opponent.
    kept = {name: value for name, value in dotted(source) if name in names}
    return with_values(experiment, kept)


def last_log_setting(tree: JsonDict, record: JsonDict) -> str:
    """Return the name on the last line of config.yaml. A file without it was cut short."""
    if record["format"] == 1 and "host" not in tree["env"]:  # The earliest runs had no trackers.
        return "checkpoint_seconds"
    return "project"
