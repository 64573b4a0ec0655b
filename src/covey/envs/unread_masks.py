"""Warnings about action masks that covey does not read. Workers import this, so it uses no JAX."""

import re
from collections.abc import Iterable


def unread_masks(names: Iterable[str]) -> list[str]:
    """Return a warning for each key of `info`, or part of the observation, that suggests a mask."""
    return [
        f"'{name}' is not read as a mask of actions. If it is one, make a wrapper return it "
        "as info['action_mask'], with a 0 or 1 for each action."
        for name in sorted(names)
        if re.search("mask|legal|avail", name, re.IGNORECASE)
    ]
