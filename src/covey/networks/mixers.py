"""Mixers: from the agents' utilities to the values that are learned."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.settings import Count, Positive, Settings
from covey.networks.custom import CustomMixer
from covey.networks.layers import MLP, Dense

Utilities = Float[Array, "time env utility"]
State = Float[Array, "time env state"]
Mixer = Callable[[Utilities, State], Float[Array, "time env value"]]


class MixerConfig(Settings):
    width: Count = 32
    """QMIX: the width of the mixing layer."""
    hypernet_width: Count = 64
    """QMIX: the hidden width of the networks that make the mixing weights."""
    init_scale: Positive = 0.1
    """QMIX: the initial scale of those networks' last layers."""
    monotonic: bool = True
    """QMIX: keep the mixing weights positive. Turn off only for ablations."""
    factory: str | None = None
    """Your own team mixer, as py:MODULE:FACTORY. It replaces VDN's or QMIX's."""


class Independent(eqx.Module):
    """IQL (Tan 1993): each utility is a value of its own."""

    def __call__(self, utilities: Utilities, state: State) -> Utilities:
        return utilities


class Sum(eqx.Module):
    """VDN (Sunehag et al. 2018)."""

    def __call__(self, utilities: Utilities, state: State) -> Float[Array, "time env 1"]:
        return utilities.sum(-1, keepdims=True)


class QMix(eqx.Module):
    """QMIX (Rashid et al. 2018): elu(q·|W1| + b1)·|w2| + b2, with weights made from the state."""

    w1: MLP
    b1: Dense
    w2: MLP
    b2: MLP
    monotonic: bool = eqx.field(static=True)

    def __init__(self, config: MixerConfig, utilities: int, state: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        width, hidden, gain = config.width, [config.hypernet_width], config.init_scale
        self.w1 = MLP(state, hidden, keys[0], outputs=utilities * width, output_gain=gain)
        self.b1 = Dense(state, width, keys[1], gain=gain)
        self.w2 = MLP(state, hidden, keys[2], outputs=width, output_gain=gain)
        self.b2 = MLP(state, [width], keys[3], outputs=1, output_gain=gain)
        self.monotonic = config.monotonic

    def __call__(self, utilities: Utilities, state: State) -> Float[Array, "time env 1"]:
        w1, w2 = self.w1(state).reshape(*utilities.shape, -1), self.w2(state)
        if self.monotonic:
            w1, w2 = jnp.abs(w1), jnp.abs(w2)
        hidden = jax.nn.elu((utilities[..., None] * w1).sum(-2) + self.b1(state))
        return (hidden * w2).sum(-1, keepdims=True) + self.b2(state)


def make_mixer(
    algorithm: str, config: MixerConfig, utilities: int, state: int, key: PRNGKeyArray
) -> Mixer:
    if config.factory is not None:
        return CustomMixer(config.factory, utilities, state, key)
    if algorithm == "qmix":
        return QMix(config, utilities, state, key)
    return Independent() if algorithm == "iql" else Sum()
