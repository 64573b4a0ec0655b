"""From format 2 to format 3."""

from covey.config.experiment import Experiment
from covey.core.settings import JsonDict, overlay, with_values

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
    """Set what makes the run's environment behave as it did in training.

    What no other setting can say follows from `env.format`, which the adapters read.
    """
    tree = overlay({"env": {"format": 2}}, tree)
    env = tree["env"]
    is_coin_game = str(env.get("id")).lower() == "jaxmarl:coin_game"
    if is_coin_game and env.get("team_reward", "declared") == "declared":
        # Its two players were opponents, even with shared_rewards.
        return overlay(tree, {"env": {"team_reward": "opposed"}})
    return tree


def as_identified(experiment: Experiment) -> Experiment:
    """Return the settings in the form from which format 2 made the identifiers that pools hold."""
    values = dict(_LEFT_OUT_OF_IDENTIFIERS)
    field = type(experiment.algo).model_fields.get("entropy_weight")
    if field and field.default is None and dict(experiment.algo)["entropy_weight"] == 0.01:
        values["algo.entropy_weight"] = None  # 0.01 was the default, and defaults are left out.
    return with_values(experiment, values)
