"""The kernels' operations in plain JAX. These define what the faster versions must compute.

A "row" is one sequence of a batch: usually one agent in one parallel environment. In the recurrent
layers, `first` marks the steps that begin an episode, which start from a hidden state of zeros.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

LAYER_NORM_EPSILON = 1e-5
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


def dense(
    inputs: Float[Array, "*batch input"],
    weight: Float[Array, "input output"],
    bias: Float[Array, " output"],
    *,
    activation: str | None = None,
    normalise: bool = False,
) -> Float[Array, "*batch output"]:
    """Apply a linear layer, then a layer norm if `normalise` is true, then any activation."""
    outputs = inputs @ weight + bias
    if normalise:
        outputs = layer_norm(outputs)
    return outputs if activation is None else ACTIVATIONS[activation](outputs)


def convolution(
    images: Float[Array, "row height width input"],
    weight: Float[Array, "window_height window_width input output"],
    bias: Float[Array, " output"],
    *,
    stride: int = 1,
) -> Float[Array, "row new_height new_width output"]:
    """Apply an unpadded convolution and a ReLU, as one matrix product over patches (im2col).

    This avoids `lax.conv`, whose gradient inside a scan is over twenty times slower on a CPU.
    """
    window_height, window_width, _, outputs = weight.shape
    # These count the positions at which the window fits, before striding.
    height = images.shape[1] - window_height + 1
    width = images.shape[2] - window_width + 1
    shifted = [
        images[:, top : top + height : stride, left : left + width : stride]
        for top in range(window_height)
        for left in range(window_width)
    ]
    patches = jnp.concatenate(shifted, axis=-1)
    return dense(patches, weight.reshape(-1, outputs), bias, activation="relu")


def gru(
    hidden: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 3*width"],
    hidden_weight: Float[Array, "width 3*width"],
    bias: Float[Array, " 4*width"],
) -> Float[Array, "time row width"]:
    """Return the hidden state after each step of a GRU (Cho et al. 2014).

    The gates are in the order reset, update, candidate. The bias ends with a fourth part, which is
    added to the candidate's recurrent term before the reset gate multiplies that term.
    """
    input_bias, candidate_bias = jnp.split(bias, [hidden_weight.shape[1]])

    def step(hidden: Array, step_inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        features, is_first = step_inputs
        hidden = jnp.where(is_first[:, None], 0, hidden)
        from_input = features @ input_weight + input_bias
        hidden = gru_gates(hidden, from_input, hidden @ hidden_weight, candidate_bias)
        return hidden, hidden

    _, outputs = jax.lax.scan(step, hidden, (inputs, first))
    return outputs


def gru_gates(
    hidden: Float[Array, "row width"],
    from_input: Float[Array, "row 3*width"],
    from_hidden: Float[Array, "row 3*width"],
    candidate_bias: Float[Array, " width"],
) -> Float[Array, "row width"]:
    """Return a GRU's next hidden state, given the step's two matrix products."""
    input_reset, input_update, input_candidate = jnp.split(from_input, 3, axis=-1)
    hidden_reset, hidden_update, hidden_candidate = jnp.split(from_hidden, 3, axis=-1)
    reset = jax.nn.sigmoid(input_reset + hidden_reset)
    update = jax.nn.sigmoid(input_update + hidden_update)
    candidate = jnp.tanh(input_candidate + reset * (hidden_candidate + candidate_bias))
    return candidate + update * (hidden - candidate)


def lstm(
    hidden: Float[Array, "row width"],
    cell: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 4*width"],
    hidden_weight: Float[Array, "width 4*width"],
    bias: Float[Array, " 4*width"],
) -> tuple[Float[Array, "time row width"], Float[Array, "row width"]]:
    """Return the hidden state after each step of an LSTM, and its last cell state.

    The gates are in the order input, forget, candidate, output (Hochreiter and Schmidhuber 1997).
    """

    def step(carry: tuple[Array, Array], step_inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
        hidden, cell = carry
        features, is_first = step_inputs
        hidden = jnp.where(is_first[:, None], 0, hidden)
        cell = jnp.where(is_first[:, None], 0, cell)
        hidden, cell = lstm_gates(cell, features @ input_weight + hidden @ hidden_weight + bias)
        return (hidden, cell), hidden

    (_, cell), outputs = jax.lax.scan(step, (hidden, cell), (inputs, first))
    return outputs, cell


def lstm_gates(
    cell: Float[Array, "row width"], gates: Float[Array, "row 4*width"]
) -> tuple[Float[Array, "row width"], Float[Array, "row width"]]:
    """Return an LSTM's next hidden state and cell state, given the gates before activation."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
    return hidden, cell


def mingru(
    hidden: Float[Array, "row width"],
    gates: Float[Array, "time row 2*width"],
    first: Bool[Array, "time row"],
) -> Float[Array, "time row width"]:
    """Return the hidden state after each step of a minGRU (Feng et al. 2024).

        h_t = (1 − σ(z_t)) h_{t−1} + σ(z_t) c_t

    `gates` holds the update gate's logit z and then the candidate c. Neither depends on the hidden
    state, so all steps can be computed in parallel.
    """
    logit, candidate = jnp.split(gates, 2, axis=-1)
    update = jax.nn.sigmoid(logit)
    keep = jnp.where(first[..., None], 0, 1 - update)

    def compose(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        """Compose two maps of the form h → keep × h + write."""
        earlier_keep, earlier_write = earlier
        later_keep, later_write = later
        return earlier_keep * later_keep, earlier_write * later_keep + later_write

    kept, written = jax.lax.associative_scan(compose, (keep, update * candidate))
    return kept * hidden + written


def lru(
    hidden: Float[Array, "row 2*state"],
    inputs: Float[Array, "time row 2*state"],
    first: Bool[Array, "time row"],
    decay: Float[Array, " 2*state"],
) -> Float[Array, "time row 2*state"]:
    """Return the hidden state after each step of a linear recurrent unit (Orvieto et al. 2023).

        h_t = decay × h_{t−1} + inputs_t

    The numbers are complex, and are multiplied element by element. Each array holds the real parts
    and then the imaginary parts.
    """
    decay_real, decay_imag = jnp.split(decay, 2)

    def step(hidden: Array, step_inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        added, is_first = step_inputs
        real, imag = jnp.split(jnp.where(is_first[:, None], 0, hidden), 2, axis=-1)
        kept_real = decay_real * real - decay_imag * imag
        kept_imag = decay_real * imag + decay_imag * real
        hidden = jnp.concatenate([kept_real, kept_imag], axis=-1) + added
        return hidden, hidden

    _, outputs = jax.lax.scan(step, hidden, (inputs, first))
    return outputs


def attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """Apply scaled dot-product attention (Vaswani et al. 2017) to the tokens that are present.

    At least one token of each row must be present. `depth` is the size of one head.
    """
    keys = keys_values[:, :, 0]
    values = keys_values[:, :, 1]
    depth = queries.shape[2]
    # Matrix products this small are quicker as plain arithmetic, which the compiler can fuse.
    scores = (queries[:, :, None] * keys[:, None]).sum(3) / depth**0.5  # [row, query, token, head]
    weights = jax.nn.softmax(scores, axis=2, where=present[:, None, :, None])
    return (weights[:, :, :, None] * values[:, None]).sum(2)


def add_norm(
    x: Float[Array, "*batch width"],
    y: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    shift: Float[Array, " width"],
) -> Float[Array, "*batch width"]:
    """Apply a transformer's "add and norm": the layer norm of x + y, scaled and shifted."""
    return layer_norm(x + y) * scale + shift


def adam(
    gradient: Float[Array, " size"],
    mean: Float[Array, " size"],
    square: Float[Array, " size"],
    factors: Float[Array, "3"],
) -> Sequence[Float[Array, " size"]]:
    """Return Adam's update direction, and its new first and second moments, m and v.

    The direction is a m / (√(b v) + c), where `factors` holds a, b and c. The caller puts the bias
    corrections into a and b, and Adam's ε into c. The decay rates β₁ and β₂ are 0.9 and 0.999.
    """
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient**2
    direction = factors[0] * mean / (jnp.sqrt(factors[1] * square) + factors[2])
    return direction, mean, square


def layer_norm(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Normalise the last axis to mean 0 and variance 1 (Ba et al. 2016), with no learned scale."""
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON)
