"""Policy ids, which tell trained policies apart wherever their folders lie."""

import hashlib
import json

from covey.config.experiment import Experiment
from covey.core.settings import IgnoredBy, JsonDict, Settings, marked
from covey.runs.migrations.format_2 import as_identified, with_old_modules


def policy_ids(experiment: Experiment) -> list[str]:
    """Return an id for each seed: a hash of the settings that decide what the seed learns.

    A run stores its ids, so they stay the same when it is moved, copied, resumed or migrated.
    """
    algorithm = with_old_modules(experiment.algo.name)
    settings = with_old_modules(_hashed_settings(as_identified(experiment)))
    ids = []
    for seed in range(experiment.seeds):
        text = json.dumps([algorithm, settings, seed], sort_keys=True)
        ids.append(hashlib.sha256(text.encode()).hexdigest()[:16])
    return ids


def _hashed_settings(experiment: Experiment) -> JsonDict:
    """Leave out the settings at their defaults, so that adding a setting to covey changes no id."""
    ignored = marked(experiment, IgnoredBy.POLICY_ID)
    settings = experiment.model_dump(mode="json", exclude=ignored, exclude_defaults=True)
    if "algo" not in settings:
        return settings
    # A section such as `algo.network` is compared with the defaults of the section's class, and
    # not with any other defaults that the algorithm gives it.
    for name, section in experiment.algo:
        if not isinstance(section, Settings):
            continue
        if section == type(section).model_construct():
            settings["algo"].pop(name, None)
        else:
            settings["algo"][name] = section.model_dump(mode="json", exclude_defaults=True)
    return settings
