"""Telling one trained agent from another, wherever its folder lies."""

import hashlib
import json

from covey.core.settings import Settings
from covey.runs.migrations import ADDED_IN_2
from covey.runs.run import Run

_INCIDENTAL = {"total_steps", "seeds", "shards", "eval", "log"}


def policy_id(run: Run, seed: int) -> str:
    """An identifier of one seed of a run, the same after its folder is moved, copied or resumed.

    It is a hash of the settings that decide what the seed learns. Those at their defaults are
    left out, so that a setting added by a later release changes nothing.
    """
    algo = run.experiment.algo
    # These are off in runs of format 1, whose identities were taken before they existed.
    algo = algo.model_copy(update={name: True for name in ADDED_IN_2 if hasattr(algo, name)})
    settings = run.experiment.model_copy(update={"algo": algo}).model_dump(
        mode="json", exclude=_INCIDENTAL, exclude_defaults=True
    )
    for name, group in algo:  # A group's defaults are its class's own.
        if isinstance(group, Settings) and "algo" in settings:
            settings["algo"][name] = group.model_dump(mode="json", exclude_defaults=True)
            if group == type(group).model_construct():
                del settings["algo"][name]
    text = json.dumps([algo.name, settings, int(seed)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
