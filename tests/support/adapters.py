"""Adapting and playing one Python environment, with no workers."""

from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box

from covey.envs.python.adapter import Adapter, describe
from covey.envs.python.making import build
from covey.envs.python.protocol import AdapterOptions

ONE, TWO = Box(0, 1, (1,)), spaces.Discrete(2)


def adapt(env, image_size=None, **changes):
    """Return an adapter for `env`, whose spec has these `changes`."""
    env = build(lambda: env, {}) if isinstance(env, gymnasium.Env) else env
    options = AdapterOptions(image_size, changes.pop("parts", {}))
    spec = describe(env, options)
    return Adapter(env, replace(spec, **{"horizon": spec.horizon or 99} | changes), options)


def play(adapter, actions=0):
    """Play one episode with constant actions. Return its records, starting with the reset's."""
    spec = adapter.spec
    records = [adapter.reset(0).copy()]
    while not adapter.ended:
        records.append(adapter.step(np.full((spec.agents, *spec.actions.shape), actions)).copy())
    return np.stack(records)
