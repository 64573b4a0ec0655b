"""Telling one trained agent from another, wherever its folder lies."""

import hashlib
import json

from covey.core.settings import JsonDict, Settings, with_values
from covey.runs.migrations.format_1 import ADDED_IN_2
from covey.runs.run import Run

_INCIDENTAL = {"total_steps", "seeds", "shards", "eval", "log"}
# Older runs get other values for these as they are opened. Their identities were taken without.
_GIVEN_TO_OLD_RUNS: JsonDict = {
    "algo.self_play_entropy": 0.2,
    "env.format": 3,
    "env.parts": {},
    "env.host.masks": "anywhere",
}
_GIVEN_TO_OLD_RUNS |= {"env.sides": True, "env.turns": True} | {
    f"algo.{name}": True
    for name in (*ADDED_IN_2, "network.scale_actions", "pool.network.scale_actions")
}


def policy_id(run: Run, seed: int) -> str:
    """An identifier of one seed of a run, the same after its folder is moved, copied or resumed.

    It is a hash of the settings that decide what the seed learns. Those at their defaults are
    left out, so that a setting added by a later release changes nothing.
    """
    experiment = with_values(run.experiment, _GIVEN_TO_OLD_RUNS)
    algo = experiment.algo
    settings = experiment.model_dump(mode="json", exclude=_INCIDENTAL, exclude_defaults=True)
    for name, group in algo:  # A group's defaults are its class's own.
        if isinstance(group, Settings) and "algo" in settings:
            settings["algo"][name] = group.model_dump(mode="json", exclude_defaults=True)
            if group == type(group).model_construct():
                del settings["algo"][name]
    text = json.dumps([algo.name, settings, int(seed)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
