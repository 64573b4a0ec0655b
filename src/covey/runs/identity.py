"""Identifiers that tell trained agents apart, wherever their folders lie."""

import hashlib
import json

from covey.config.experiment import Experiment
from covey.core.settings import Settings
from covey.runs.migrations.format_2 import as_identified

_INCIDENTAL = {"total_steps", "seeds", "shards", "eval", "log"}


def policy_ids(experiment: Experiment) -> list[str]:
    """Return an identifier for each seed: a hash of the settings that decide what it learns.

    A run stores these, so they stay the same when it is moved, copied, resumed or migrated.
    """
    experiment = as_identified(experiment)
    algo = experiment.algo
    settings = experiment.model_dump(mode="json", exclude=_INCIDENTAL, exclude_defaults=True)
    for name, group in algo:  # A group's defaults are its class's own.
        if isinstance(group, Settings) and "algo" in settings:
            settings["algo"][name] = group.model_dump(mode="json", exclude_defaults=True)
            if group == type(group).model_construct():
                del settings["algo"][name]
    texts = (
        json.dumps([algo.name, settings, seed], sort_keys=True) for seed in range(experiment.seeds)
    )
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
