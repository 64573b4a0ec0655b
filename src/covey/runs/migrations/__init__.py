"""Reads run folders of earlier formats. Nothing is changed on disk.

A migration is chosen by the stored version, never by which keys are present. It fills in only what
the run does not say, so it does no harm to settings that have been upgraded already. A checkpoint
has its own version, because a resumed run can hold checkpoints of two formats.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.config.experiment import Experiment
from covey.config.old_defaults import MARK, left_out
from covey.core.settings import JsonDict, StoredRunOnly, dotted, marked, with_values
from covey.maths.arrays import Arrays
from covey.runs.migrations import format_1, format_2

FORMAT = 3

_MEANING_OF_AGENTS = {"network.grid_channels", "network.layer_norm"}
"""The settings under `algo` with new defaults that decide what a policy's weights mean."""
_MEANING_OF_ALL = _MEANING_OF_AGENTS | {"standardise_values", "mixer.softmax_weights"}
"""The same for all of a learner's weights."""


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
    the same environment. A source of an earlier format also overrides the new defaults that would
    not fit its weights, unless the user has given those settings.
    """
    names = marked(experiment, StoredRunOnly)
    if source.env.format < 3:
        needed = _MEANING_OF_ALL if experiment.init_weights == "all" else _MEANING_OF_AGENTS
        names |= {f"algo.{name}" for name in needed & left_out(experiment.algo).keys()}
        experiment = _with_marks_of(source, experiment)
    if source.env.id != experiment.env.id:
        names = {name for name in names if not name.startswith("env.")}
    elif source.env.format < 3 and experiment.env.team_reward == "declared":
        names.add("env.team_reward")  # Format 2 has only this setting to say who is an opponent.
    kept = {name: value for name, value in dotted(source) if name in names}
    return with_values(experiment, kept)


def _with_marks_of(source: Experiment, experiment: Experiment) -> Experiment:
    """Give the old defaults to each group that had them in `source`."""
    groups = dict(experiment.groups)
    for name, group in experiment.groups.items():
        if group.learns and name in source.groups and MARK in source.groups[name].algo:
            groups[name] = group.model_copy(update={"algo": group.algo | {MARK: True}})
    return with_values(experiment, {"groups": groups})


def last_log_setting(tree: JsonDict, record: JsonDict) -> str:
    """Return the name on the last line of config.yaml. A file without it was cut short."""
    if record["format"] == 1 and "host" not in tree["env"]:  # The earliest runs had no trackers.
        return "checkpoint_seconds"
    return "project"
