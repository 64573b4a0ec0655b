"""Switching off Gymnasium's running normalisation of observations.

Its statistics belong to one copy of the environment and are lost with it, so a policy that was
trained on them cannot be reloaded. The policy standardises its inputs itself, by statistics that
are saved and exported with its weights.
"""

from typing import Any

import numpy as np
from gymnasium import wrappers

from covey.envs.python.layers import layers

REARRANGING = (
    wrappers.DelayObservation,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
)
"""These do the same to an observation whatever its scale."""


def switch_off_normalisers(env: Any, *, frozen_too: bool = False) -> None:
    """Make each running NormalizeObservation pass observations on, as well as any clip outside it.

    One whose statistics are frozen is a fixed function, and stays unless `frozen_too`.
    """
    outside: list[Any] = []
    for layer in layers(env):
        normalises = getattr(type(layer), "observation", None)
        is_normaliser = normalises is wrappers.NormalizeObservation.observation
        if is_normaliser and (frozen_too or layer.update_running_mean):
            for wrapper in [layer, *filter(_only_clips, outside)]:
                wrapper.observation = _as_floats
        outside.append(layer)


def is_switched_off(layer: Any) -> bool:
    return vars(layer).get("observation") is _as_floats


def _only_clips(layer: Any) -> bool:
    """Return whether a layer cuts off outliers, as is often done to normalised observations."""
    if type(layer) is not wrappers.TransformObservation:
        return False
    shape = layer.env.observation_space.shape
    if shape is None:
        return False
    usual = [np.full(shape, value, np.float32) for value in (-0.9, 0.1, 0.9)]
    huge = np.full(shape, 1e6, np.float32)
    keeps_usual = all(np.array_equal(layer.func(value.copy()), value) for value in usual)
    return keeps_usual and np.array_equal(layer.func(2 * huge), layer.func(huge))


def _as_floats(observation: Any) -> np.ndarray:
    return np.asarray(observation, np.float32)
