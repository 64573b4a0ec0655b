"""From format 2 to format 3."""

from covey.config.experiment import Experiment
from covey.core.settings import JsonDict, overlay, with_values
from covey.runs.migrations import format_2_jax_envs, format_2_python_envs

_LEFT_OUT_OF_IDENTIFIERS: JsonDict = {
    "algo.self_play_entropy": 0.2,
    "algo.rescale_rewards": True,
    "algo.encode_state": True,
    "algo.network.scale_actions": True,
    "algo.pool.network.scale_actions": True,
    "env.parts": {},
    "env.host.masks": "anywhere",
    "env.sides": True,
    "env.turns": True,
}
"""The defaults of the settings that format 1 lacked."""


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Give each setting that format 2 lacked the value with which the run was trained."""
    tree = overlay({"env": {"format": 2}}, tree)
    tree = format_2_jax_envs.upgrade_settings(tree, record)
    return format_2_python_envs.upgrade_settings(tree, record)


def as_identified(experiment: Experiment) -> Experiment:
    """Return the settings in the form from which format 2 made the identifiers that pools hold."""
    values = dict(_LEFT_OUT_OF_IDENTIFIERS)
    field = type(experiment.algo).model_fields.get("entropy_weight")
    if field and field.default is None and dict(experiment.algo)["entropy_weight"] == 0.01:
        values["algo.entropy_weight"] = None  # 0.01 was the default, and defaults are left out.
    return with_values(experiment, values)
