"""The operations of `reference`, run by the compiled kernels wherever the kernels apply.

The kernels run on a CPU, and take non-empty float32 arrays of exactly the documented shapes. Any
other call goes to plain JAX, which computes the result or explains what is wrong. The kernels have
first-order, reverse-mode derivatives only.

The first half of this file chooses an implementation. The second half gives each kernel its custom
gradient, and fixes the order of the arrays that the C++ reads and writes. There, a name such as
`d_outputs` is the gradient of the loss with respect to `outputs`.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from covey.kernels import gpu, library, reference

_SKIP = (0,)
"""The shape to request for a result that the kernel should not compute."""
_GATES = {"gru": 3, "lstm": 4}
_SAVED_PARTS = {"gru": 4, "lstm": 5}
"""The number of vectors that a cell saves for the backward pass, for each step and row."""


class _Kernel(NamedTuple):
    """A dense or recurrent kernel: its name, and whether it may multiply in bfloat16."""

    name: str
    bfloat16: bool

    def call(self, direction: str, arrays: list[Array], shapes: list) -> list[Array]:
        return library.call(f"{self.name}_{direction}", arrays, shapes, bfloat16=self.bfloat16)


def _kernel(*name_parts: str | None) -> _Kernel:
    return _Kernel("_".join(filter(None, name_parts)), library.bfloat16_products.value)


class _CellInputs(NamedTuple):
    """The inputs of the GRU and LSTM kernels, in order. An LSTM's cell state follows them."""

    inputs: Float[Array, "time row input"]
    first: Bool[Array, "time row"]
    hidden: Float[Array, "row width"]
    input_weight: Float[Array, "input gates*width"]
    hidden_weight: Float[Array, "width gates*width"]
    bias: Float[Array, " 4*width"]


def dense(
    inputs: Float[Array, "*batch input"],
    weight: Float[Array, "input output"],
    bias: Float[Array, " output"],
    *,
    activation: str | None = None,
    normalise: bool = False,
) -> Float[Array, "*batch output"]:
    """Apply a linear layer, then a layer norm if `normalise` is true, then any activation."""
    if weight.ndim == 2:
        batch = inputs.shape[:-1]
        size, width = weight.shape
        if _kernel_accepts((inputs, (*batch, size)), (weight, (size, width)), (bias, (width,))):
            is_fused = activation in (None, "relu", "tanh")
            kind = _kernel("dense", "norm" if normalise else None, activation if is_fused else None)
            outputs = _dense(kind, inputs.reshape(-1, size), weight, bias).reshape(*batch, width)
            return outputs if is_fused else reference.ACTIVATIONS[str(activation)](outputs)
    return reference.dense(inputs, weight, bias, activation=activation, normalise=normalise)


def convolution(
    images: Float[Array, "row height width input"],
    weight: Float[Array, "window_height window_width input output"],
    bias: Float[Array, " output"],
    *,
    stride: int = 1,
) -> Float[Array, "row new_height new_width output"]:
    """Apply an unpadded convolution and a ReLU. See `reference.convolution`."""
    if images.ndim == weight.ndim == 4 and stride in (1, 2):
        rows, height, width, _ = images.shape
        window_height, window_width, inputs, outputs = weight.shape
        window_fits = window_height <= height and window_width <= width
        if window_fits and _kernel_accepts(
            (images, (rows, height, width, inputs)), (weight, weight.shape), (bias, (outputs,))
        ):
            return _convolution(stride, images, weight, bias)
    return reference.convolution(images, weight, bias, stride=stride)


def gru(
    hidden: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 3*width"],
    hidden_weight: Float[Array, "width 3*width"],
    bias: Float[Array, " 4*width"],
) -> Float[Array, "time row width"]:
    """Return the hidden state after each step of a GRU. See `reference.gru`."""
    arrays = _CellInputs(inputs, first, hidden, input_weight, hidden_weight, bias)
    if _cell_kernel_accepts("gru", arrays):
        (outputs,) = _recurrence(_kernel("gru"), arrays, [])
        return outputs
    return _plain_jax().gru(hidden, inputs, first, input_weight, hidden_weight, bias)


def lstm(
    hidden: Float[Array, "row width"],
    cell: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 4*width"],
    hidden_weight: Float[Array, "width 4*width"],
    bias: Float[Array, " 4*width"],
) -> tuple[Float[Array, "time row width"], Float[Array, "row width"]]:
    """Return each step's hidden state and the last cell state of an LSTM. See `reference.lstm`."""
    arrays = _CellInputs(inputs, first, hidden, input_weight, hidden_weight, bias)
    if _cell_kernel_accepts("lstm", arrays) and _kernel_accepts((cell, hidden.shape)):
        outputs, cell = _recurrence(_kernel("lstm"), arrays, [cell])
        return outputs, cell
    return _plain_jax().lstm(hidden, cell, inputs, first, input_weight, hidden_weight, bias)


def mingru(
    hidden: Float[Array, "row width"],
    gates: Float[Array, "time row 2*width"],
    first: Bool[Array, "time row"],
) -> Float[Array, "time row width"]:
    """Return the hidden state after each step of a minGRU. See `reference.mingru`."""
    if first.ndim == hidden.ndim == 2 and first.dtype == bool:
        time, rows = first.shape
        width = hidden.shape[1]
        if _kernel_accepts((gates, (time, rows, 2 * width)), (hidden, (rows, width))):
            return _mingru(gates, first, hidden)
    return reference.mingru(hidden, gates, first)


def lru(
    hidden: Float[Array, "row 2*state"],
    inputs: Float[Array, "time row 2*state"],
    first: Bool[Array, "time row"],
    decay: Float[Array, " 2*state"],
) -> Float[Array, "time row 2*state"]:
    """Return the hidden state after each step of a linear recurrent unit. See `reference.lru`."""
    if first.ndim == 2 and first.dtype == bool and decay.size % 2 == 0:
        time, rows = first.shape
        size = decay.size
        if _kernel_accepts((inputs, (time, rows, size)), (hidden, (rows, size)), (decay, (size,))):
            return _lru(inputs, first, hidden, decay)
    return _plain_jax().lru(hidden, inputs, first, decay)


def attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """Apply scaled dot-product attention. See `reference.attention`."""
    if queries.ndim == 4 and present.ndim == 2 and present.dtype == bool:
        rows, tokens = present.shape
        _, query_count, depth, heads = queries.shape
        if _kernel_accepts(
            (queries, (rows, query_count, depth, heads)),
            (keys_values, (rows, tokens, 2, depth, heads)),
        ):
            return _attention(queries, keys_values, present)
    return _plain_jax().attention(queries, keys_values, present)


def add_norm(
    x: Float[Array, "*batch width"],
    y: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    shift: Float[Array, " width"],
) -> Float[Array, "*batch width"]:
    """Apply a transformer's "add and norm": the layer norm of x + y, scaled and shifted."""
    row_shape = x.shape[-1:]
    if _kernel_accepts((x, y.shape), (y, x.shape), (scale, row_shape), (shift, row_shape)):
        width = len(scale)
        outputs = _add_norm(x.reshape(-1, width), y.reshape(-1, width), scale, shift)
        return outputs.reshape(x.shape)
    return _plain_jax().add_norm(x, y, scale, shift)


def adam(
    gradient: Float[Array, " size"],
    mean: Float[Array, " size"],
    square: Float[Array, " size"],
    factors: Float[Array, "3"],
) -> Sequence[Float[Array, " size"]]:
    """Return Adam's direction and new moments, which have no derivative. See `reference.adam`."""
    shape = (gradient.size,)
    if _kernel_accepts((gradient, shape), (mean, shape), (square, shape), (factors, (3,))):
        return library.call("adam", [gradient, mean, square, factors], [shape, shape, shape])
    return reference.adam(gradient, mean, square, factors)


def join(arrays: Sequence[Array]) -> Float[Array, " size"]:
    """Flatten and concatenate arrays. The result has no derivative.

    XLA would merge the two steps into one loop, which tests for every number where it comes from.
    """
    flat = [array.ravel() for array in arrays if array.size]
    if not _kernel_accepts(*((array, array.shape) for array in flat)) or not flat:
        return ravel_pytree(arrays)[0]
    (joined,) = library.call("join", flat, [(sum(map(len, flat)),)])
    return joined


def _plain_jax() -> ModuleType:
    """Return the module of plain JAX operations that suits the device."""
    return gpu if library.implementation() == "gpu" else reference


def _kernel_accepts(*arrays_and_shapes: tuple[Array, tuple[int, ...]]) -> bool:
    """Return whether kernels are in use, and each array is non-empty float32 of its given shape."""
    for array, shape in arrays_and_shapes:
        if array.dtype != jnp.float32 or array.shape != shape or array.size == 0:
            return False
    return library.is_fused()


def _cell_kernel_accepts(kind: str, arrays: _CellInputs) -> bool:
    ranks = (arrays.inputs.ndim, arrays.first.ndim, arrays.hidden.ndim)
    if ranks != (3, 2, 2) or arrays.first.dtype != bool:
        return False
    time, rows = arrays.first.shape
    size = arrays.inputs.shape[2]
    width = arrays.hidden.shape[1]
    return _kernel_accepts(
        (arrays.inputs, (time, rows, size)),
        (arrays.hidden, (rows, width)),
        (arrays.input_weight, (size, _GATES[kind] * width)),
        (arrays.hidden_weight, (width, _GATES[kind] * width)),
        (arrays.bias, (4 * width,)),
    )


def _gradient_request(*primals: CustomVJPPrimal) -> tuple[()] | None:
    """Return () if the gradient of any of these arguments is needed, and None otherwise.

    A boolean among the residuals would be traced. These two values are pytree structure, so the
    backward pass can test them with an `if`, and skip a gradient that nothing needs.
    """
    return () if any(primal.perturbed for primal in primals) else None


def _as_array(cotangent: Array | SymbolicZero) -> Array:
    """Turn JAX's placeholder for a gradient of zero into an array that a kernel can read."""
    if isinstance(cotangent, SymbolicZero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return cotangent


def _dense_outputs(kind: _Kernel, inputs: Array, weight: Array, bias: Array) -> Array:
    shapes = [(len(inputs), len(bias)), _SKIP, _SKIP]
    outputs, _, _ = kind.call("forward", [inputs, weight, bias], shapes)
    return outputs


def _dense_forward(
    kind: _Kernel, inputs: CustomVJPPrimal, weight: CustomVJPPrimal, bias: CustomVJPPrimal
) -> tuple[Array, tuple]:
    arrays = [inputs.value, weight.value, bias.value]
    if kind.name.startswith("dense_norm"):
        shape = (len(inputs.value), len(bias.value))
        saved = kind.call("forward", arrays, [shape, shape, shape[:1]])
        outputs = saved[0]
    else:
        outputs = _dense_outputs(kind, *arrays)
        # An activation's slope follows from its value.
        saved = [] if kind.name == "dense" else [outputs]
    requests = (_gradient_request(inputs), _gradient_request(weight, bias))
    return outputs, (*requests, inputs.value, weight.value, saved)


def _dense_backward(kind: _Kernel, residuals: tuple, d_outputs: Array) -> tuple:
    inputs_request, weights_request, inputs, weight, saved = residuals
    arrays = [inputs, weight, _as_array(d_outputs), *saved]
    shapes = [
        _SKIP if inputs_request is None else inputs.shape,
        _SKIP if weights_request is None else weight.shape,
        weight.shape[1:],
    ]
    d_inputs, d_weight, d_bias = kind.call("backward", arrays, shapes)
    return (
        None if inputs_request is None else d_inputs,
        None if weights_request is None else d_weight,
        None if weights_request is None else d_bias,
    )


_dense = jax.custom_vjp(_dense_outputs, nondiff_argnums=(0,))
_dense.defvjp(_dense_forward, _dense_backward, symbolic_zeros=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolution(stride: int, images: Array, weight: Array, bias: Array) -> Array:
    height = (images.shape[1] - weight.shape[0]) // stride + 1
    width = (images.shape[2] - weight.shape[1]) // stride + 1
    shape = (len(images), height, width, len(bias))
    (outputs,) = library.call(f"convolution_{stride}_forward", [images, weight, bias], [shape])
    return outputs


def _convolution_forward(
    stride: int, images: CustomVJPPrimal, weight: CustomVJPPrimal, bias: CustomVJPPrimal
) -> tuple[Array, tuple]:
    outputs = _convolution(stride, images.value, weight.value, bias.value)
    return outputs, (_gradient_request(images), images.value, weight.value, outputs)


def _convolution_backward(stride: int, residuals: tuple, d_outputs: Array) -> tuple:
    images_request, images, weight, outputs = residuals
    arrays = [images, weight, _as_array(d_outputs), outputs]
    shapes = [_SKIP if images_request is None else images.shape, weight.shape, weight.shape[-1:]]
    d_images, d_weight, d_bias = library.call(f"convolution_{stride}_backward", arrays, shapes)
    return None if images_request is None else d_images, d_weight, d_bias


_convolution.defvjp(_convolution_forward, _convolution_backward, symbolic_zeros=True)


def _run_cell_kernel(
    kind: _Kernel, arrays: _CellInputs, cell_states: list[Array], *, save_gates: bool
) -> list[Array]:
    """Return the outputs, the gates for the backward pass, and an LSTM's last cell state."""
    time, rows = arrays.first.shape
    width = arrays.hidden.shape[1]
    gates_shape = (time, rows, _SAVED_PARTS[kind.name] * width) if save_gates else _SKIP
    shapes = [(time, rows, width), gates_shape, *(cell.shape for cell in cell_states)]
    return kind.call("forward", [*arrays, *cell_states], shapes)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recurrence(kind: _Kernel, arrays: _CellInputs, cell_states: list[Array]) -> list[Array]:
    """Run a GRU or an LSTM, and return its outputs followed by its last `cell_states`.

    The list `cell_states` holds one array for an LSTM, and is empty for a GRU.
    """
    outputs, _, *last_cell_states = _run_cell_kernel(kind, arrays, cell_states, save_gates=False)
    return [outputs, *last_cell_states]


def _recurrence_forward(
    kind: _Kernel, primals: Any, cell_primals: Any
) -> tuple[list[Array], tuple]:
    arrays = _CellInputs(*(primal.value for primal in primals))
    cell_states = [primal.value for primal in cell_primals]
    outputs, gates, *last_cell_states = _run_cell_kernel(kind, arrays, cell_states, save_gates=True)
    saved = (
        arrays.inputs,
        arrays.first,
        arrays.hidden,
        arrays.input_weight,
        arrays.hidden_weight,
        outputs,
        gates,
    )
    return [outputs, *last_cell_states], (_gradient_request(primals.inputs), saved)


def _recurrence_backward(kind: _Kernel, residuals: tuple, cotangents: list[Array]) -> tuple:
    inputs_request, saved = residuals
    inputs, _, hidden, input_weight, hidden_weight, _, _ = saved
    _, *d_last_cell_states = cotangents
    width = hidden.shape[1]
    shapes = [
        _SKIP if inputs_request is None else inputs.shape,
        hidden.shape,
        input_weight.shape,
        hidden_weight.shape,
        (4 * width,),
        *(d_cell.shape for d_cell in d_last_cell_states),
    ]
    results = kind.call("backward", [*saved, *map(_as_array, cotangents)], shapes)
    d_inputs, d_hidden, d_input_weight, d_hidden_weight, d_bias, *d_cell_states = results
    gradients: Any = (
        None if inputs_request is None else d_inputs,
        None,  # `first` is boolean, so it has no gradient.
        d_hidden,
        d_input_weight,
        d_hidden_weight,
        d_bias,
    )
    return _CellInputs(*gradients), d_cell_states


_recurrence.defvjp(_recurrence_forward, _recurrence_backward, symbolic_zeros=True)


def _mingru_forward(gates: Array, first: Array, hidden: Array) -> tuple[Array, tuple]:
    shape = (len(gates), *hidden.shape)
    (outputs,) = library.call("mingru_forward", [gates, first, hidden], [shape])
    return outputs, (gates, first, hidden, outputs)


def _mingru_backward(residuals: tuple, d_outputs: Array) -> tuple:
    gates, _, hidden, _ = residuals
    shapes = [gates.shape, hidden.shape]
    d_gates, d_hidden = library.call("mingru_backward", [*residuals, d_outputs], shapes)
    return d_gates, None, d_hidden


def _lru_forward(inputs: Array, first: Array, hidden: Array, decay: Array) -> tuple[Array, tuple]:
    (outputs,) = library.call("lru_forward", [inputs, first, hidden, decay], [inputs.shape])
    return outputs, (first, hidden, decay, outputs)


def _lru_backward(residuals: tuple, d_outputs: Array) -> tuple:
    _, hidden, decay, outputs = residuals
    shapes = [outputs.shape, hidden.shape, decay.shape]
    d_inputs, d_hidden, d_decay = library.call("lru_backward", [*residuals, d_outputs], shapes)
    return d_inputs, None, d_hidden, d_decay


def _attention_forward(queries: Array, keys_values: Array, present: Array) -> tuple[Array, tuple]:
    heads = queries.shape[-1]
    arrays = [queries, keys_values, present]
    (outputs,) = library.call("attention_forward", arrays, [queries.shape], lanes=heads)
    return outputs, (queries, keys_values, present, outputs)


def _attention_backward(residuals: tuple, d_outputs: Array) -> tuple:
    queries, keys_values, _, _ = residuals
    heads = queries.shape[-1]
    d_queries, d_keys_values = library.call(
        "attention_backward",
        [*residuals, d_outputs],
        [queries.shape, keys_values.shape],
        lanes=heads,
    )
    return d_queries, d_keys_values, None


def _add_norm_forward(x: Array, y: Array, scale: Array, shift: Array) -> tuple[Array, tuple]:
    rows, width = x.shape
    outputs, normalised, inverse_std = library.call(
        "add_norm_forward", [x, y, scale, shift], [(rows, width), (rows, width), (rows,)]
    )
    return outputs, (normalised, inverse_std, scale)


def _add_norm_backward(residuals: tuple, d_outputs: Array) -> tuple:
    rows, width = d_outputs.shape
    d_sum, d_scale, d_shift = library.call(
        "add_norm_backward", [*residuals, d_outputs], [(rows, width), (width,), (width,)]
    )
    return d_sum, d_sum, d_scale, d_shift


def _with_custom_gradient(
    forward: Callable[..., tuple], backward: Callable
) -> Callable[..., Array]:
    """Build a differentiable function from a forward pass and a backward pass."""

    @jax.custom_vjp
    def function(*arrays: Array) -> Array:
        outputs, _ = forward(*arrays)
        return outputs

    function.defvjp(forward, backward)
    return function


_mingru = _with_custom_gradient(_mingru_forward, _mingru_backward)
_lru = _with_custom_gradient(_lru_forward, _lru_backward)
_attention = _with_custom_gradient(_attention_forward, _attention_backward)
_add_norm = _with_custom_gradient(_add_norm_forward, _add_norm_backward)
