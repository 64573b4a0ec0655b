"""The migration from format 2 to format 3."""

from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import nest
from covey.config.old_defaults import ADDED, ADDED_TO_POOL, ADDED_TO_Q_LEARNING, MARK
from covey.config.registry import ALGORITHMS
from covey.core.groups import GroupConfig
from covey.core.policy_reference import stored_policy
from covey.core.settings import JsonDict, overlay, with_values, without

_OLD_REFERENCES = {
    "iql": "py:covey.learning.q:QLearning",
    "vdn": "py:covey.algorithms.mixing:VDN",
    "qmix": "py:covey.algorithms.mixing:QMIX",
    "transfqmix": "py:covey.algorithms.mixing:TransfQMix",
    "ppo": "py:covey.learning.ppo:PPO",
    "mat": "py:covey.algorithms.sequence.learner:MAT",
    "sable": "py:covey.algorithms.sequence.learner:Sable",
}
"""How a run of format 2 could name each algorithm whose class has since moved."""
_MOVED = {old: f"py:{ALGORITHMS[name][0]}" for name, old in _OLD_REFERENCES.items()}

_DEFAULTS_ADDED_IN_2: JsonDict = {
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
"""The defaults of the settings that format 1 lacked. Policy ids ignore these settings."""
_NETWORK_DEFAULTS = {"communication": "none", "message_width": 32, "factory": None, "options": {}}
_ADDED_TO_NETWORKS: JsonDict = {
    f"{section}.{name}": value
    for section in ("network", "pool.network")
    for name, value in _NETWORK_DEFAULTS.items()
}
"""Later settings, which a frozen group stores even at these defaults. Policy ids ignore them."""
_ADDED_TO_BLOCKS: JsonDict = {
    "blocks.feedforward": True,
    "blocks.normalise_outputs": False,
    "blocks.step_encoding": True,
}
"""The same for MAT and Sable."""


def upgrade_settings(tree: JsonDict, record: JsonDict) -> JsonDict:
    """Set what makes the run's environment behave as it did in training.

    The adapters read `env.format` for the differences that no other setting can express.
    """
    tree = overlay({"env": {"format": 2}}, tree)
    env = tree["env"]
    is_coin_game = str(env.get("id")).lower() == "jaxmarl:coin_game"
    if is_coin_game and env.get("team_reward", "declared") == "declared":
        # Its two players were opponents, even with shared_rewards.
        return overlay(tree, {"env": {"team_reward": "opposed"}})
    return tree


def upgrade_algorithms(tree: JsonDict) -> JsonDict:
    """Keep the run's algorithm, and each group's, from taking the defaults of format 3."""
    groups = {}
    for name, group in (tree.get("groups") or {}).items():
        algo = group.get("algo") or {}
        if stored_policy(group.get("play", "learn")):  # A frozen group stores all its settings.
            groups[name] = {"algo": _with_added_settings(algo)}
        elif "name" in algo:
            groups[name] = {"algo": {MARK: True}}
    return overlay(tree, {"algo": _with_added_settings(tree["algo"]), "groups": groups})


def _with_added_settings(algo: JsonDict) -> JsonDict:
    """Add the settings that format 2 lacked to a complete list of an algorithm's settings."""
    added = dict(ADDED)
    # A user's algorithm may not be trusted, so only its settings can show what it is built on.
    if algo.keys() >= {"double_q", "mixer"}:
        added |= ADDED_TO_Q_LEARNING
    pool = algo.get("pool")
    if isinstance(pool, dict) and pool.get("network"):
        added |= ADDED_TO_POOL
    return overlay(nest(added), algo)


def with_present_modules(tree: Any) -> Any:
    """Rename each reference to one of covey's algorithms whose class has moved."""
    return _replace_text(tree, _MOVED)


def with_old_modules(tree: Any) -> Any:
    """Undo `with_present_modules`, because policy ids were made from the old names."""
    return _replace_text(tree, {new: old for old, new in _MOVED.items()})


def as_identified(experiment: Experiment) -> Experiment:
    """Return the settings in the form from which format 2 made its policy ids.

    A policy id leaves out the settings that are at their defaults, so resetting one hides it.
    """
    values = dict(_DEFAULTS_ADDED_IN_2)
    field = type(experiment.algo).model_fields.get("entropy_weight")
    if field and field.default is None and dict(experiment.algo)["entropy_weight"] == 0.01:
        values["algo.entropy_weight"] = None  # The default was 0.01 in format 2.
    values["groups"] = {
        name: group.model_copy(update={"algo": _without_added_settings(group)})
        for name, group in experiment.groups.items()
    }
    return with_values(experiment, values)


def _without_added_settings(group: GroupConfig) -> JsonDict:
    """Undo what `upgrade_algorithms` adds to a group's algorithm."""
    if group.learns:
        return without(group.algo, {MARK: True})
    added = ADDED | ADDED_TO_Q_LEARNING | ADDED_TO_POOL | _ADDED_TO_NETWORKS | _ADDED_TO_BLOCKS
    return without(group.algo, added)


def _replace_text(tree: Any, replacements: dict[str, str]) -> Any:
    if isinstance(tree, dict):
        return {key: _replace_text(value, replacements) for key, value in tree.items()}
    if isinstance(tree, str):
        return replacements.get(tree, tree)
    return tree
