"""Dense layers. They take any number of batch axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey import kernels
from covey.kernels.reference import layer_norm
from covey.networks.config import Activation

HIDDEN_GAIN = math.sqrt(2)

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


@jax.jit(static_argnums=(1, 2))
def orthogonal(key: PRNGKeyArray, inputs: int, outputs: int) -> Float[Array, "inputs outputs"]:
    """A random matrix with orthonormal rows or columns (Saxe et al. 2014).

    It is the polar factor of a random matrix, by Newton–Schulz steps. A QR factorisation would
    call LAPACK, which can deadlock when it is batched and every CPU core is a device.
    """
    tall, wide = max(inputs, outputs), min(inputs, outputs)

    def step(_: Array, x: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return 1.5 * x - 0.5 * x @ (x.T @ x)

    # Uniform on ±1, singular values are at most about 1.2 √tall; the steps need them below √3.
    x = jax.random.uniform(key, (tall, wide), minval=-1, maxval=1) / (math.sqrt(tall) + 1)
    x = jax.lax.fori_loop(0, 30, step, x)
    return x if inputs >= outputs else x.T


class Dense(eqx.Module):
    """An affine map, then optionally a layer norm (with no weights), then an activation."""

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
        fused = self.activation == "relu" and not self.layer_norm
        x = kernels.dense(x, self.weight, self.bias, relu=fused)
        if self.layer_norm:
            x = layer_norm(x)
        return x if fused or self.activation is None else _ACTIVATIONS[self.activation](x)


class MLP(eqx.Module):
    """Hidden layers of the given widths, then a linear layer if `outputs` is given."""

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
        sizes, keys = [inputs, *widths], jax.random.split(key, len(widths) + 1)
        hidden: dict[str, Any] = {"activation": activation, "layer_norm": layer_norm}
        layers = [
            Dense(sizes[i], width, keys[i], gain=HIDDEN_GAIN, **hidden)
            for i, width in enumerate(widths)
        ]
        if outputs is not None:
            layers.append(Dense(sizes[-1], outputs, keys[-1], gain=output_gain))
        self.layers = tuple(layers)

    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        for layer in self.layers:
            x = layer(x)
        return x


class Constant(eqx.Module):
    """A learned vector that ignores its input."""

    value: Float[Array, " output"]

    def __call__(self, x: Float[Array, "*batch input"]) -> Float[Array, "*batch output"]:
        return jnp.broadcast_to(self.value, x.shape[:-1] + self.value.shape)
