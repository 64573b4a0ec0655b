"""Dense (fully connected) layers, which accept any number of leading batch axes."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey import kernels
from covey.networks.config import Activation

HIDDEN_GAIN = math.sqrt(2)
"""The scale of a hidden layer's orthogonal initial weights, as in CleanRL's `layer_init`."""


@jax.jit(static_argnums=(1, 2))
def orthogonal(key: PRNGKeyArray, inputs: int, outputs: int) -> Float[Array, "inputs outputs"]:
    """Return a random matrix with orthonormal rows or columns (Saxe et al. 2014).

    The result is the polar factor of a random matrix, which Newton–Schulz iteration finds. The
    usual QR factorisation would call LAPACK, which can deadlock when it is batched and every CPU
    core is a device.
    """
    rows = max(inputs, outputs)
    columns = min(inputs, outputs)

    def newton_schulz_step(_: Array, matrix: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return 1.5 * matrix - 0.5 * matrix @ (matrix.T @ matrix)

    # The iteration converges if the singular values are below √3. With entries that are uniform
    # on [−1, 1], the singular values are at most about 1.2 √rows before this division.
    matrix = jax.random.uniform(key, (rows, columns), minval=-1, maxval=1) / (math.sqrt(rows) + 1)
    matrix = jax.lax.fori_loop(0, 30, newton_schulz_step, matrix)
    return matrix if inputs >= outputs else matrix.T


class Dense(eqx.Module):
    """A linear layer, then an optional layer norm without weights, then an optional activation.

    The initial weights are orthogonal and scaled by `gain`. The initial bias is zero.
    """

    weight: Float[Array, "input output"]
    bias: Float[Array, " output"]
    activation: Activation | None = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        key: PRNGKeyArray,
        *,
        gain: float = 1.0,
        activation: Activation | None = None,
        layer_norm: bool = False,
    ) -> None:
        self.weight = gain * orthogonal(key, inputs, outputs)
        self.bias = jnp.zeros(outputs)
        self.activation = activation
        self.layer_norm = layer_norm

    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        return kernels.dense(
            x, self.weight, self.bias, activation=self.activation, normalise=self.layer_norm
        )


class MLP(eqx.Module):
    """Hidden layers of the given widths, followed by a linear layer if `outputs` is given."""

    layers: tuple[Dense, ...]

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        key: PRNGKeyArray,
        *,
        outputs: int | None = None,
        output_gain: float = 1.0,
        activation: Activation = "relu",
        layer_norm: bool = False,
    ) -> None:
        keys = jax.random.split(key, len(widths) + 1)
        layers = []
        for index, width in enumerate(widths):
            layer = Dense(
                inputs,
                width,
                keys[index],
                gain=HIDDEN_GAIN,
                activation=activation,
                layer_norm=layer_norm,
            )
            layers.append(layer)
            inputs = width
        if outputs is not None:
            layers.append(Dense(inputs, outputs, keys[-1], gain=output_gain))
        self.layers = tuple(layers)

    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        for layer in self.layers:
            x = layer(x)
        return x


def product(
    x: Float[Array, "*batch input"], weight: Float[Array, "input output"]
) -> Float[Array, "*batch output"]:
    """Return `x @ weight`, by way of the dense layer's kernel."""
    return kernels.dense(x, weight, jnp.zeros_like(weight[0]))


def projection(inputs: int, width: int, key: PRNGKeyArray) -> MLP:
    """Return a linear layer from `inputs` to `width`, or the identity if the two are equal."""
    return MLP(inputs, (), key, outputs=None if inputs == width else width)


class Constant(eqx.Module):
    """A learned vector that ignores its input, such as a Gaussian policy's `log_std`."""

    value: Float[Array, " output"]

    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        return jnp.broadcast_to(self.value, x.shape[:-1] + self.value.shape)
