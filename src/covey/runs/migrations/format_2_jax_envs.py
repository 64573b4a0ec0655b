"""How formats 1 and 2 read environments written in JAX."""

from covey.core.settings import JsonDict, overlay


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Set what makes the run's environment behave as it did in training.

    What no setting can say follows from `env.format`: see the adapters' `in_format_2`.
    """
    env = tree.get("env", {})
    is_coin_game = str(env.get("id")).lower() == "jaxmarl:coin_game"
    if is_coin_game and env.get("team_reward", "declared") == "declared":
        # Its two players were opponents, even with shared_rewards.
        return overlay(tree, {"env": {"team_reward": "opposed"}})
    return tree
