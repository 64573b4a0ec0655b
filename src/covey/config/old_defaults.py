"""The defaults that an algorithm's settings had in run formats 1 and 2, where they differ now.

A run's config.yaml lists all its settings, so it needs only those that were added since. But policy
ids leave out the settings that were at their defaults, a group's algorithm stores only its changes,
and a study that goes on must know what a setting meant when it was left out.
"""

import inspect

from covey.algorithms.ppo.config import PPOConfig
from covey.algorithms.q_learning.config import QConfig, TransfQMixConfig
from covey.algorithms.sac.config import SACConfig
from covey.core.settings import JsonDict, flatten
from covey.learning.config import LearnerConfig

MARK = "has_old_defaults"
"""The key with which a migration marks a group's `algo` as written under these defaults."""

ADDED: JsonDict = {"network.grid_channels": (16, 32, 64)}
"""The settings that every algorithm has gained, each with the value that acts as before."""
ADDED_TO_POOL: JsonDict = {f"pool.{name}": value for name, value in ADDED.items()}
ADDED_TO_Q_LEARNING: JsonDict = {"standardise_values": False, "mixer.softmax_weights": False}

_CHANGED_IN_Q_LEARNING: JsonDict = {
    "gamma": 0.95,
    "lr": 1e-3,
    "batch_size": 32,
    "updates": 1,
    "target_period": 100,
    "epsilon_decay": 0.2,
}
_CHANGED: dict[type[LearnerConfig], JsonDict] = {
    PPOConfig: {
        "gamma": 0.99,
        "lr": 1e-3,
        "gae_lambda": 0.95,
        "value_clip": 0.2,
        "network.layer_norm": False,
    },
    TransfQMixConfig: _CHANGED_IN_Q_LEARNING | {"optimiser": "adam"},
    QConfig: _CHANGED_IN_Q_LEARNING | {"network.layer_norm": False},
    SACConfig: {"gamma": 0.98},
    LearnerConfig: {"gamma": 0.99},
}


def old_defaults(config_class: type[LearnerConfig]) -> JsonDict:
    """Return the old defaults by their dotted names. A subclass's own defaults have not changed."""
    base = next(base for base in _CHANGED if issubclass(config_class, base))
    redefined: set[str] = set()
    for subclass in config_class.__mro__:
        if subclass is base:
            break
        redefined.update(inspect.get_annotations(subclass))

    defaults = dict(ADDED)
    if issubclass(base, QConfig):
        defaults |= ADDED_TO_Q_LEARNING
    for name, value in _CHANGED[base].items():
        if name.partition(".")[0] not in redefined:
            defaults[name] = value
    return defaults


def left_out(config: LearnerConfig) -> JsonDict:
    """Return the old defaults of the settings that neither the user nor a preset has given."""
    given = flatten(config.model_dump(exclude_unset=True))
    return {name: old for name, old in old_defaults(type(config)).items() if name not in given}
