"""From format 2 to format 3."""

from covey.core.settings import JsonDict, overlay
from covey.runs.migrations import format_2_jax_envs, format_2_python_envs


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Give each setting that format 2 lacked the value with which the run was trained."""
    tree = overlay({"env": {"format": 2}}, tree)
    tree = format_2_jax_envs.upgrade_settings(tree, record)
    return format_2_python_envs.upgrade_settings(tree, record)
