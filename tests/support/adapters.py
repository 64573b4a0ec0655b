"""Adapting and playing one Python environment, with no workers."""

from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box

from covey.envs.python.adapter import Adapter, describe
from covey.envs.python.adapter_options import AdapterOptions
from covey.envs.python.making import build

ONE, TWO = Box(0, 1, (1,)), spaces.Discrete(2)


def adapt(env, image_size=None, **changes):
    env = build(lambda: env, {}) if isinstance(env, gymnasium.Env) else env
    spec = describe(env, reading := AdapterOptions(image_size, changes.pop("parts", {})))
    return Adapter(env, replace(spec, **{"horizon": spec.horizon or 99} | changes), reading)


def play(adapter, actions=0):
    """An episode's records, the reset's first."""
    spec, records = adapter.spec, [adapter.reset(0).copy()]
    while not adapter.ended:
        records.append(adapter.step(np.full((spec.agents, *spec.actions.shape), actions)).copy())
    return np.stack(records)
