"""The hot operations in plain JAX. These define what the tuned versions must compute.

In the recurrences, `first` marks the steps that begin an episode: they start from a zero memory.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def dense(
    inputs: Float[Array, "*batch input"],
    weight: Float[Array, "input output"],
    bias: Float[Array, " output"],
    *,
    relu: bool = False,
) -> Float[Array, "*batch output"]:
    """An affine map, then optionally a ReLU."""
    outputs = inputs @ weight + bias
    return jax.nn.relu(outputs) if relu else outputs


def gru(
    hidden: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 3*width"],
    hidden_weight: Float[Array, "width 3*width"],
    bias: Float[Array, " 4*width"],
) -> Float[Array, "time row width"]:
    """The hidden state after each step of a GRU (Cho et al. 2014).

    Gates are ordered reset, update, candidate. The bias ends with a fourth part, which is added
    to the candidate's recurrent term inside the reset gate.
    """
    input_bias, candidate_bias = jnp.split(bias, [hidden_weight.shape[1]])

    def step(h: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        x, restart = now
        h = jnp.where(restart[:, None], 0, h)
        h = gru_gates(h, x @ input_weight + input_bias, h @ hidden_weight, candidate_bias)
        return h, h

    return jax.lax.scan(step, hidden, (inputs, first))[1]


def gru_gates(
    h: Float[Array, "row width"],
    from_input: Float[Array, "row 3*width"],
    from_hidden: Float[Array, "row 3*width"],
    candidate_bias: Float[Array, " width"],
) -> Float[Array, "row width"]:
    x_reset, x_update, x_candidate = jnp.split(from_input, 3, axis=-1)
    h_reset, h_update, h_candidate = jnp.split(from_hidden, 3, axis=-1)
    reset, update = jax.nn.sigmoid(x_reset + h_reset), jax.nn.sigmoid(x_update + h_update)
    candidate = jnp.tanh(x_candidate + reset * (h_candidate + candidate_bias))
    return candidate + update * (h - candidate)


def lstm(
    hidden: Float[Array, "row width"],
    cell: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 4*width"],
    hidden_weight: Float[Array, "width 4*width"],
    bias: Float[Array, " 4*width"],
) -> tuple[Float[Array, "time row width"], Float[Array, "row width"]]:
    """The hidden state after each step of an LSTM, and its last cell state.

    Gates are ordered input, forget, candidate, output (Hochreiter and Schmidhuber 1997).
    """

    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        x, restart = now
        h, c = (jnp.where(restart[:, None], 0, part) for part in carry)
        h, c = lstm_gates(c, x @ input_weight + h @ hidden_weight + bias)
        return (h, c), h

    (_, cell), outputs = jax.lax.scan(step, (hidden, cell), (inputs, first))
    return outputs, cell


def lstm_gates(
    c: Float[Array, "row width"], gates: Float[Array, "row 4*width"]
) -> tuple[Float[Array, "row width"], Float[Array, "row width"]]:
    write, keep, candidate, show = jnp.split(gates, 4, axis=-1)
    c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return jax.nn.sigmoid(show) * jnp.tanh(c), c


def mingru(
    hidden: Float[Array, "row width"],
    gates: Float[Array, "time row 2*width"],
    first: Bool[Array, "time row"],
) -> Float[Array, "time row width"]:
    """The hidden state after each step of a minGRU (Feng et al. 2024), in parallel over time.

    `gates` holds the update gate's logit z, then the candidate c, and neither depends on the
    memory: h_t = (1 − σ(z_t)) h_{t−1} + σ(z_t) c_t.
    """
    logit, candidate = jnp.split(gates, 2, axis=-1)
    update = jax.nn.sigmoid(logit)
    keep = jnp.where(first[..., None], 0, 1 - update)

    def chain(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    kept, written = jax.lax.associative_scan(chain, (keep, update * candidate))
    return kept * hidden + written


def attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """Scaled dot-product attention (Vaswani et al. 2017) to the tokens present: one at least."""
    keys, values = keys_values[:, :, 0], keys_values[:, :, 1]
    # Products this small are quicker as plain arithmetic, which the compiler can fuse.
    scores = (queries[:, :, None] * keys[:, None]).sum(3) / queries.shape[2] ** 0.5
    chances = jax.nn.softmax(scores, axis=2, where=present[:, None, :, None])
    return (chances[:, :, :, None] * values[:, None]).sum(2)


def add_norm(
    x: Float[Array, "*batch width"],
    y: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    shift: Float[Array, " width"],
) -> Float[Array, "*batch width"]:
    """The layer norm of a sum, scaled and shifted."""
    return layer_norm(x + y) * scale + shift


def adam(
    gradient: Float[Array, " size"],
    mean: Float[Array, " size"],
    square: Float[Array, " size"],
    factors: Float[Array, "3"],
) -> Sequence[Float[Array, " size"]]:
    """The direction a m / (√(b v) + c) for the `factors` a, b and c, and the new m and v."""
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    return factors[0] * mean / (jnp.sqrt(factors[1] * square) + factors[2]), mean, square


def layer_norm(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Each row with mean 0 and variance 1 (Ba et al. 2016)."""
    x = x - x.mean(-1, keepdims=True)
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
