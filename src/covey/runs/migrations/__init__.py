"""The format of run folders, and how those of earlier formats are read. None is changed on disk.

A migration is chosen by the stored version, never by which keys are present. It only fills in what
the run does not say, so it does no harm to settings that have been upgraded already. A checkpoint
has a version of its own, because a resumed run holds checkpoints of two formats.
"""

from collections.abc import Mapping
from typing import Any

from covey.core.settings import JsonDict
from covey.maths.arrays import Arrays
from covey.runs.migrations import format_1, format_2

FORMAT = 3


def upgrade_settings(tree: JsonDict, record: JsonDict, to: int = FORMAT) -> JsonDict:
    """Return config.yaml as format `to` has it. `record` is the run's run.json."""
    if record["format"] < 2 <= to:
        tree = format_1.upgrade_settings(tree, record)
    if record["format"] < 3 <= to:
        tree = format_2.upgrade_settings(tree, record)
    return tree


def last_log_setting(tree: JsonDict, record: JsonDict) -> str:
    """Return the name on the last line of config.yaml, whose absence shows a file cut short."""
    if record["format"] == 1 and "host" not in tree["env"]:  # The earliest runs had no trackers.
        return "checkpoint_seconds"
    return "project"


def upgrade_checkpoint(arrays: Arrays, like: Mapping[str, Any]) -> Arrays:
    """Return a checkpoint's arrays as the present format has them. `like` holds a new state's."""
    if arrays.pop("format", 1) < 2:
        arrays = format_1.upgrade_checkpoint(arrays, like)
    return arrays
