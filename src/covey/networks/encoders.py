"""Encoders, which turn one part of an observation into a flat vector of features."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from covey import kernels
from covey.core.spec import Bytes, Entities, Grid, Image, ObservationSpec, Vector
from covey.networks.custom import CustomEncoder
from covey.networks.layers import HIDDEN_GAIN, Dense

Encoder = Callable[[Float[Array, "row ..."]], Float[Array, "row feature"]]

IMAGE_CHANNELS = (16, 32, 32, 32)
SYMBOL_WIDTH = 16
"""The size of the embedding of each symbol in a grid's cell."""


def as_numbers(
    layout: ObservationSpec, x: Shaped[Array, "*batch item"]
) -> Float[Array, "*batch item"]:
    """Convert one part of an observation to float32.

    Pixels and bytes are scaled to [0, 1], and a grid's symbols become one-hot channels. Any other
    values stay as they are.
    """
    if isinstance(layout, Grid) and layout.symbols:
        symbols = x.astype(jnp.int32)
        planes = [
            jax.nn.one_hot(symbols[..., channel], count)
            for channel, count in enumerate(layout.symbols)
        ]
        return jnp.concatenate(planes, axis=-1)
    x = x.astype(jnp.float32)
    return x / 255 if isinstance(layout, Image | Bytes) else x


class Flatten(eqx.Module):
    """An encoder without weights, which only flattens its input."""

    def __call__(self, x: Float[Array, "row ..."]) -> Float[Array, "row feature"]:
        return x.reshape(len(x), -1)


class Convolution(eqx.Module):
    """An unpadded convolution and a ReLU, which is a dense layer applied to every patch."""

    dense: Dense
    window: tuple[int, int] = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __call__(
        self, x: Float[Array, "row height width input"], embedding: Dense | None = None
    ) -> Float[Array, "row new_height new_width output"]:
        """Convolve `x`, or `embedding(x)` if that linear layer is given."""
        bias = self.dense.bias
        weight = self.dense.weight.reshape(*self.window, -1, len(bias))
        if embedding is not None and x.shape[-1] > len(embedding.bias):
            x = embedding(x)
        elif embedding is not None:
            # Two linear maps make one, and it is less work to join them than to embed every cell.
            bias = bias + embedding.bias @ weight.sum((0, 1))
            weight = jnp.einsum("ie,yxeo->yxio", embedding.weight, weight)
        return kernels.convolution(x, weight, bias, stride=self.stride)


class ConvolutionStack(eqx.Module):
    """A convolutional encoder for grids or images, as in XLand-MiniGrid (Nikulin et al. 2023)."""

    embedding: Dense | None
    convolutions: tuple[Convolution, ...]

    def __init__(
        self,
        layout: Grid | Image,
        key: PRNGKeyArray,
        *,
        channels: Sequence[int],
        window: int,
        stride: int,
    ) -> None:
        embedding_key, *keys = jax.random.split(key, len(channels) + 1)
        height, width, depth = layout.shape
        self.embedding = None
        if isinstance(layout, Grid) and layout.symbols:
            depth = SYMBOL_WIDTH * len(layout.symbols)
            self.embedding = Dense(sum(layout.symbols), depth, embedding_key)
        convolutions = []
        for outputs, layer_key in zip(channels, keys, strict=True):
            rows = min(window, height)
            columns = min(window, width)
            inputs = rows * columns * depth
            dense = Dense(inputs, outputs, layer_key, gain=HIDDEN_GAIN, activation="relu")
            convolutions.append(Convolution(dense, (rows, columns), stride))
            height = (height - rows) // stride + 1
            width = (width - columns) // stride + 1
            depth = outputs
        self.convolutions = tuple(convolutions)

    def __call__(self, x: Float[Array, "row height width channel"]) -> Float[Array, "row feature"]:
        if self.convolutions:
            x = self.convolutions[0](x, self.embedding)
        elif self.embedding is not None:
            x = self.embedding(x)
        for convolution in self.convolutions[1:]:
            x = convolution(x)
        return x.reshape(len(x), -1)


def make_encoder(
    kind: str,
    layout: ObservationSpec,
    key: PRNGKeyArray,
    grid_channels: Sequence[int] = (16, 32, 64),
) -> Encoder:
    """Build the encoder for one part of an observation. It takes the output of `as_numbers`.

    `kind` is the setting `algo.network.encoder`: "auto", "flat" or "py:MODULE:FACTORY".
    `grid_channels` is the setting `algo.network.grid_channels`. Its default here is what the stored
    runs of users' algorithms were built with.
    """
    if kind.startswith("py:"):
        example = as_numbers(layout, jnp.zeros(layout.shape, int))
        return CustomEncoder(kind, layout, example, key)
    if kind == "flat" or isinstance(layout, Vector | Entities):
        return Flatten()
    if isinstance(layout, Grid):
        return ConvolutionStack(layout, key, channels=grid_channels, window=2, stride=1)
    return ConvolutionStack(layout, key, channels=IMAGE_CHANNELS, window=3, stride=2)
