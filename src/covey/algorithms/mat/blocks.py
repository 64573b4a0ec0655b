"""The blocks of the encoder and the decoder.

A "mixer" here is the layer that mixes the agents' tokens: `Attention` or `Retention`. It has
nothing to do with QMIX's mixer.
"""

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
Mix = Callable[[Any, Any, Embedded, Embedded], tuple[Any, Embedded]]
"""`mix(mixer, state, tokens, source)` runs a mixer in its parallel form or its decoding form."""


class LayerNorm(eqx.Module):
    """A residual connection and a layer norm: it normalises the sum of its two arguments."""

    scale: Float[Array, " width"]
    shift: Float[Array, " width"]

    def __init__(self, width: int) -> None:
        self.scale = jnp.ones(width)
        self.shift = jnp.zeros(width)

    def __call__(self, x: Embedded, y: Embedded) -> Embedded:
        return add_norm(x, y, self.scale, self.shift)


def rms_norm(x: Embedded) -> Embedded:
    """Divide by the root mean square, and subtract no mean (Zhang and Sennrich 2019)."""
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


class RMSNorm(eqx.Module):
    """A residual connection and an RMS norm, with a learned scale."""

    scale: Float[Array, " width"]

    def __init__(self, width: int) -> None:
        self.scale = jnp.ones(width)

    def __call__(self, x: Embedded, y: Embedded) -> Embedded:
        return rms_norm(x + y) * self.scale


class Feedforward(eqx.Module):
    """Two dense layers with a GELU between them, or a SwiGLU (Shazeer 2020) if `gated` is true.

    If `normalised` is true, an RMS norm precedes the second layer.
    """

    up: Dense
    down: Dense
    gate: Dense | None
    normalised: bool = eqx.field(static=True)

    def __init__(
        self,
        width: int,
        outputs: int,
        key: PRNGKeyArray,
        gain: float,
        *,
        gated: bool = False,
        normalised: bool = False,
    ) -> None:
        keys = jax.random.split(key, 3)
        self.up = Dense(width, width, keys[0], gain=2**0.5)
        self.down = Dense(width, outputs, keys[1], gain=gain)
        self.gate = Dense(width, width, keys[2]) if gated else None
        self.normalised = normalised

    def __call__(self, x: Embedded) -> Embedded:
        if self.gate is None:
            hidden = jax.nn.gelu(self.up(x))
        else:
            hidden = self.up(x) * jax.nn.swish(self.gate(x))
        if self.normalised:
            hidden = rms_norm(hidden)
        return self.down(hidden)


class BlockType(NamedTuple):
    """The layers that a block is built from. MAT's and Sable's networks differ only in these."""

    mixer: type[Attention] | type[Retention]
    norm: type[LayerNorm] | type[RMSNorm]
    gated_feedforward: bool


MAT_BLOCKS = BlockType(Attention, LayerNorm, gated_feedforward=False)
SABLE_BLOCKS = BlockType(Retention, RMSNorm, gated_feedforward=True)


class TeamBlock(eqx.Module):
    """A transformer block over the agents' tokens.

    An encoder's block has self-attention and then a feedforward network. A decoder's block has
    cross-attention between the two. In Sable, retention takes the place of each attention.

    Attributes:
        mixers: The self-attention, followed in a decoder's block by the cross-attention.
        norms: A norm for each mixer, followed by one for the feedforward network, if any.
        feedforward: The feedforward network, or None if the settings leave it out.
    """

    mixers: list[Any]
    norms: list[Any]
    feedforward: Feedforward | None

    def __init__(
        self, block_type: BlockType, config: Any, key: PRNGKeyArray, *, is_decoder: bool
    ) -> None:
        mixer_count = 2 if is_decoder else 1
        width = config.width
        feedforward_key, *mixer_keys = jax.random.split(key, mixer_count + 1)
        self.mixers = [block_type.mixer(config, mixer_key) for mixer_key in mixer_keys]
        self.norms = [block_type.norm(width) for _ in self.mixers]
        self.feedforward = None
        if config.feedforward:
            self.norms.append(block_type.norm(width))
            self.feedforward = Feedforward(
                width, width, feedforward_key, gain=0.1, gated=block_type.gated_feedforward
            )

    def __call__(
        self, mix: Mix, states: list[Any], tokens: Embedded, encoded: Embedded | None
    ) -> tuple[list[Any], Embedded]:
        """Return each mixer's next state, and the new tokens. Only a decoder is given `encoded`."""
        state, mixed = mix(self.mixers[0], states[0], tokens, tokens)
        tokens = self.norms[0](tokens, mixed)
        next_states = [state]
        if encoded is not None:
            # As in MAT's paper, the encoded observations are the queries and the residual, and the
            # actions' tokens are the keys and the values.
            state, mixed = mix(self.mixers[1], states[1], encoded, tokens)
            tokens = self.norms[1](encoded, mixed)
            next_states.append(state)
        if self.feedforward is not None:
            tokens = self.norms[-1](tokens, self.feedforward(tokens))
        return next_states, tokens


def run_blocks(
    blocks: list[TeamBlock],
    mix: Mix,
    states: list[Any],
    tokens: Embedded,
    encoded: Embedded | None = None,
) -> tuple[list[Any], Embedded]:
    """Pass the tokens through each block in turn. Return the blocks' next states and the tokens."""
    next_states = []
    for block, block_states in zip(blocks, states, strict=True):
        block_states, tokens = block(mix, block_states, tokens, encoded)
        next_states.append(block_states)
    return next_states, tokens


def initial_states(blocks: list[TeamBlock], envs: int) -> list[list[Any]]:
    """Return the state of every mixer of every block at the start of an episode."""
    return [[mixer.initial(envs) for mixer in block.mixers] for block in blocks]


def map_mixers(
    function: Callable[[Any, Any], Any], blocks: list[TeamBlock], states: list[list[Any]]
) -> list[list[Any]]:
    """Return `function(mixer, state)` for every mixer of every block."""
    return [
        [function(mixer, state) for mixer, state in zip(block.mixers, block_states, strict=True)]
        for block, block_states in zip(blocks, states, strict=True)
    ]
