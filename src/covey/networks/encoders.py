"""From one part of an observation to a flat vector of features."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from covey.core.spec import Bytes, Entities, Grid, Image, ObservationSpec, Vector
from covey.networks.custom import CustomEncoder
from covey.networks.layers import HIDDEN_GAIN, Dense

Encoder = Callable[[Float[Array, "row ..."]], Float[Array, "row feature"]]

GRID_CHANNELS = (16, 32, 64)
IMAGE_CHANNELS = (16, 32, 32, 32)
SYMBOL_WIDTH = 16


def as_numbers(
    layout: ObservationSpec, x: Shaped[Array, "*batch item"]
) -> Float[Array, "*batch item"]:
    """Pixels and bytes scaled to [0, 1], symbols as one-hot channels, anything else as it is."""
    if isinstance(layout, Grid) and layout.symbols:
        ids = x.astype(jnp.int32)
        planes = [jax.nn.one_hot(ids[..., i], count) for i, count in enumerate(layout.symbols)]
        return jnp.concatenate(planes, axis=-1)
    x = x.astype(jnp.float32)
    return x / 255 if isinstance(layout, Image | Bytes) else x


class Flatten(eqx.Module):
    def __call__(self, x: Float[Array, "row ..."]) -> Float[Array, "row feature"]:
        return x.reshape(len(x), -1)


class Convolution(eqx.Module):
    """An unpadded convolution and a ReLU, as shifted slices and one matrix product.

    On a CPU, the gradient of `lax.conv` inside a scan is over twenty times slower.
    """

    dense: Dense
    window: tuple[int, int] = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __call__(
        self, x: Float[Array, "row height width input"]
    ) -> Float[Array, "row new_height new_width output"]:
        (rows, columns), step = self.window, self.stride
        height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
        shifted = [
            x[:, i : i + height : step, j : j + width : step]
            for i in range(rows)
            for j in range(columns)
        ]
        return self.dense(jnp.concatenate(shifted, axis=-1))


class ConvolutionStack(eqx.Module):
    """The encoders of XLand-MiniGrid (Nikulin et al. 2023), for boards and for pixels."""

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
            rows, columns = min(window, height), min(window, width)
            inputs = rows * columns * depth
            dense = Dense(inputs, outputs, layer_key, gain=HIDDEN_GAIN, activation="relu")
            convolutions.append(Convolution(dense, (rows, columns), stride))
            height, width = (height - rows) // stride + 1, (width - columns) // stride + 1
            depth = outputs
        self.convolutions = tuple(convolutions)

    def __call__(self, x: Float[Array, "row height width channel"]) -> Float[Array, "row feature"]:
        if self.embedding is not None:
            x = self.embedding(x)
        for convolution in self.convolutions:
            x = convolution(x)
        return x.reshape(len(x), -1)


def make_encoder(kind: str, layout: ObservationSpec, key: PRNGKeyArray) -> Encoder:
    if kind.startswith("py:"):
        return CustomEncoder(kind, layout, as_numbers(layout, jnp.zeros(layout.shape, int)), key)
    if kind == "flat" or isinstance(layout, Vector | Entities):
        return Flatten()
    if isinstance(layout, Grid):
        return ConvolutionStack(layout, key, channels=GRID_CHANNELS, window=2, stride=1)
    return ConvolutionStack(layout, key, channels=IMAGE_CHANNELS, window=3, stride=2)
