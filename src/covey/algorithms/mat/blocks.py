"""The blocks of the encoder and the decoder, and the two kits that they are built from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.mat.attention import Attention, Retention
from covey.kernels import add_norm
from covey.networks.layers import Dense

Embedded = Float[Array, "*batch width"]


class LayerNorm(eqx.Module):
    """It takes two terms, and normalises their sum."""

    scale: Float[Array, " width"]
    shift: Float[Array, " width"]

    def __init__(self, width: int) -> None:
        self.scale, self.shift = jnp.ones(width), jnp.zeros(width)

    def __call__(self, x: Embedded, y: Embedded) -> Embedded:
        return add_norm(x, y, self.scale, self.shift)


class RMSNorm(eqx.Module):
    """The same, with nothing centred (Zhang and Sennrich 2019)."""

    scale: Float[Array, " width"]

    def __init__(self, width: int) -> None:
        self.scale = jnp.ones(width)

    def __call__(self, x: Embedded, y: Embedded) -> Embedded:
        x += y
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * self.scale


class Feedforward(eqx.Module):
    """Two layers, with a GELU between them; or if `gated`, a SwiGLU (Shazeer 2020)."""

    up: Dense
    down: Dense
    gate: Dense | None

    def __init__(
        self, width: int, outputs: int, key: PRNGKeyArray, gain: float, gated: bool = False
    ) -> None:
        keys = jax.random.split(key, 3)
        self.up = Dense(width, width, keys[0], gain=2**0.5)
        self.down = Dense(width, outputs, keys[1], gain=gain)
        self.gate = Dense(width, width, keys[2]) if gated else None

    def __call__(self, x: Embedded) -> Embedded:
        up = self.up(x)
        return self.down(up * jax.nn.swish(self.gate(x)) if self.gate else jax.nn.gelu(up))


class Kit(NamedTuple):
    """All that MAT and Sable differ in."""

    mixer: Any
    norm: Any
    gated: bool


ATTENTIVE, RETENTIVE = Kit(Attention, LayerNorm, False), Kit(Retention, RMSNorm, True)


class TeamBlock(eqx.Module):
    """Tokens read each other, and pass a feedforward network. In a decoder's block, the encoded
    observations read them in between, and take their place."""

    mixers: list[Any]
    norms: list[Any]
    feedforward: Feedforward

    def __init__(self, kit: Kit, config: Any, key: PRNGKeyArray, *, decodes: bool) -> None:
        key, *keys = jax.random.split(key, 2 + decodes)
        self.mixers = [kit.mixer(config, key) for key in keys]
        self.norms = [kit.norm(config.width) for _ in range(2 + decodes)]
        self.feedforward = Feedforward(config.width, config.width, key, 0.1, kit.gated)

    def __call__(
        self, mix: Callable, states: list[Any], x: Embedded, encoded: Embedded | None
    ) -> tuple[list[Any], Embedded]:
        """`mix(mixer, state, readers, source)` is one of the mixers' two forms."""
        later = []
        each = zip(self.mixers, states, (x, encoded), self.norms, strict=False)
        for mixer, state, readers, norm in each:
            state, read = mix(mixer, state, readers, x)
            x = norm(readers, read)
            later.append(state)
        return later, self.norms[-1](x, self.feedforward(x))


def through(
    blocks: list[TeamBlock],
    mix: Callable,
    states: list[Any],
    x: Embedded,
    encoded: Embedded | None = None,
) -> tuple[list[Any], Embedded]:
    later = []
    for block, state in zip(blocks, states, strict=True):
        state, x = block(mix, state, x, encoded)
        later.append(state)
    return later, x


def each_mixer(blocks: list[TeamBlock], function: Callable, states: Any = None) -> list[list[Any]]:
    """`function(mixer, state)`, for every mixer of every block."""
    return [
        [function(mixer, states and states[i][j]) for j, mixer in enumerate(block.mixers)]
        for i, block in enumerate(blocks)
    ]
