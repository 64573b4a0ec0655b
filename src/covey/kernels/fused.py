"""The operations of `reference`, run by the compiled kernels wherever those apply.

The kernels take non-empty float32 arrays of exactly the documented shapes, on a CPU. Any other
call goes to the reference, which computes it or explains what is wrong. The kernels have
first-order, reverse-mode derivatives only.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jaxtyping import Array, Bool, Float

from covey.kernels import gpu, library, reference

# The shape of a result that a kernel should not compute.
_SKIP = (0,)
# How many times its width each cell saves, per step and row, for the backward pass.
_SAVED_PARTS = {"gru": 4, "lstm": 5}


def dense(
    inputs: Float[Array, "*batch input"],
    weight: Float[Array, "input output"],
    bias: Float[Array, " output"],
    *,
    relu: bool = False,
) -> Float[Array, "*batch output"]:
    """An affine map, then optionally a ReLU."""
    # A single output would fill one lane of each vector; XLA's matrix-vector product is faster.
    if weight.ndim == 2 and weight.shape[1] > 1:
        batch, (size, width) = inputs.shape[:-1], weight.shape
        if _fits((inputs, (*batch, size)), (weight, (size, width)), (bias, (width,))):
            return _dense(relu, inputs.reshape(-1, size), weight, bias).reshape(*batch, width)
    return reference.dense(inputs, weight, bias, relu=relu)


def gru(
    hidden: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 3*width"],
    hidden_weight: Float[Array, "width 3*width"],
    bias: Float[Array, " 4*width"],
) -> Float[Array, "time row width"]:
    """The hidden state after each step of a GRU. See `reference.gru`."""
    arrays = (inputs, first, hidden, input_weight, hidden_weight, bias)
    if _recurrence_fits(3, *arrays):
        return _recurrence("gru", *arrays)[0]
    return _plain().gru(hidden, inputs, first, input_weight, hidden_weight, bias)


def lstm(
    hidden: Float[Array, "row width"],
    cell: Float[Array, "row width"],
    inputs: Float[Array, "time row input"],
    first: Bool[Array, "time row"],
    input_weight: Float[Array, "input 4*width"],
    hidden_weight: Float[Array, "width 4*width"],
    bias: Float[Array, " 4*width"],
) -> tuple[Float[Array, "time row width"], Float[Array, "row width"]]:
    """The hidden state after each step of an LSTM, and its last cell. See `reference.lstm`."""
    arrays = (inputs, first, hidden, input_weight, hidden_weight, bias)
    if _recurrence_fits(4, *arrays) and _fits((cell, hidden.shape)):
        outputs, cell = _recurrence("lstm", *arrays, cell)
        return outputs, cell
    return _plain().lstm(hidden, cell, inputs, first, input_weight, hidden_weight, bias)


def mingru(
    hidden: Float[Array, "row width"],
    gates: Float[Array, "time row 2*width"],
    first: Bool[Array, "time row"],
) -> Float[Array, "time row width"]:
    """The hidden state after each step of a minGRU. See `reference.mingru`."""
    if first.ndim == hidden.ndim == 2 and first.dtype == bool:
        (time, rows), width = first.shape, hidden.shape[1]
        if _fits((gates, (time, rows, 2 * width)), (hidden, (rows, width))):
            return _mingru(gates, first, hidden)
    return reference.mingru(hidden, gates, first)


def attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """See `reference.attention`."""
    if (queries.ndim, present.ndim) == (4, 2) and present.dtype == bool:
        tokens = (*present.shape, 2, *queries.shape[2:])
        if _fits((queries, (len(present), *queries.shape[1:])), (keys_values, tokens)):
            return _attention(queries, keys_values, present)
    return _plain().attention(queries, keys_values, present)


def add_norm(
    x: Float[Array, "*batch width"],
    y: Float[Array, "*batch width"],
    scale: Float[Array, " width"],
    shift: Float[Array, " width"],
) -> Float[Array, "*batch width"]:
    """The layer norm of a sum."""
    if _fits((x, y.shape), (y, x.shape), (scale, x.shape[-1:]), (shift, x.shape[-1:])):
        rows = (-1, len(scale))
        return _add_norm(x.reshape(rows), y.reshape(rows), scale, shift).reshape(x.shape)
    return _plain().add_norm(x, y, scale, shift)


def adam(
    gradient: Float[Array, " size"],
    mean: Float[Array, " size"],
    square: Float[Array, " size"],
    factors: Float[Array, "3"],
) -> Sequence[Float[Array, " size"]]:
    """See `reference.adam`. It has no derivative."""
    arrays, shape = (gradient, mean, square, factors), (gradient.size,)
    if _fits(*zip(arrays, (shape, shape, shape, (3,)), strict=True)):
        return library.call("adam", arrays, [shape] * 3)
    return reference.adam(*arrays)


def _plain() -> ModuleType:
    return gpu if library.implementation() == "gpu" else reference


def _fits(*expected: tuple[Array, tuple[int, ...]]) -> bool:
    return (
        all(x.dtype == jnp.float32 and x.shape == shape and x.size for x, shape in expected)
        and library.is_fused()
    )


def _recurrence_fits(gates: int, inputs: Array, first: Array, hidden: Array, *rest: Array) -> bool:
    if (inputs.ndim, first.ndim, hidden.ndim) != (3, 2, 2) or first.dtype != bool:
        return False
    (time, rows), size, width = first.shape, inputs.shape[2], hidden.shape[1]
    shapes = [(size, gates * width), (width, gates * width), (4 * width,)]
    return _fits(
        (inputs, (time, rows, size)), (hidden, (rows, width)), *zip(rest, shapes, strict=True)
    )


def _marker(*inputs: CustomVJPPrimal) -> tuple[()] | None:
    """None if nobody needs these inputs' gradients. As pytree structure, it stays static."""
    return () if any(x.perturbed for x in inputs) else None


def _filled(cotangent: Array | SymbolicZero) -> Array:
    if isinstance(cotangent, SymbolicZero):
        return jnp.zeros(cotangent.shape, cotangent.dtype)
    return cotangent


def _dense_outputs(relu: bool, inputs: Array, weight: Array, bias: Array) -> Array:
    kernel = "dense_relu_forward" if relu else "dense_forward"
    return library.call(kernel, [inputs, weight, bias], [(len(inputs), len(bias))])[0]


def _dense_forward(relu: bool, *primals: CustomVJPPrimal) -> tuple[Array, tuple]:
    inputs, weight, bias = (primal.value for primal in primals)
    outputs = _dense_outputs(relu, inputs, weight, bias)
    markers = _marker(primals[0]), _marker(*primals[1:])
    return outputs, (*markers, inputs, weight, [outputs] if relu else [])


def _dense_backward(relu: bool, residuals: tuple, d_outputs: Array) -> tuple:
    marker, trained, inputs, weight, outputs = residuals
    shapes = _SKIP if marker is None else inputs.shape, _SKIP if trained is None else weight.shape
    d_inputs, d_weight, d_bias = library.call(
        "dense_relu_backward" if relu else "dense_backward",
        [inputs, weight, _filled(d_outputs), *outputs],
        [*shapes, weight.shape[1:]],
    )
    d_weights = (None, None) if trained is None else (d_weight, d_bias)
    return None if marker is None else d_inputs, *d_weights


_dense = jax.custom_vjp(_dense_outputs, nondiff_argnums=(0,))
_dense.defvjp(_dense_forward, _dense_backward, symbolic_zeros=True)


def _unroll(kind: str, arrays: tuple[Array, ...], *, save: bool) -> list[Array]:
    """The outputs, the saved gates, and an LSTM's last cell."""
    _, first, hidden, _, _, _, *cell = arrays
    width = hidden.shape[1]
    saved = (*first.shape, _SAVED_PARTS[kind] * width) if save else _SKIP
    shapes = [(*first.shape, width), saved, *(part.shape for part in cell)]
    return library.call(f"{kind}_forward", arrays, shapes)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recurrence(kind: str, *arrays: Array) -> list[Array]:
    """From inputs, first, hidden, the two weights, bias and any cell, to outputs and any cell."""
    outputs, _, *cell = _unroll(kind, arrays, save=False)
    return [outputs, *cell]


def _recurrence_forward(kind: str, *primals: CustomVJPPrimal) -> tuple[list[Array], tuple]:
    arrays = tuple(primal.value for primal in primals)
    outputs, saved, *cell = _unroll(kind, arrays, save=True)
    return [outputs, *cell], (_marker(primals[0]), *arrays[:5], outputs, saved)


def _recurrence_backward(kind: str, residuals: tuple, cotangents: list[Array]) -> tuple:
    marker, *arrays = residuals
    inputs, _, hidden, input_weight, hidden_weight, _, _ = arrays
    d_inputs, *d_rest = library.call(
        f"{kind}_backward",
        [*arrays, *map(_filled, cotangents)],
        [
            _SKIP if marker is None else inputs.shape,
            hidden.shape,
            input_weight.shape,
            hidden_weight.shape,
            (4 * hidden.shape[1],),
            *(d_cell.shape for d_cell in cotangents[1:]),
        ],
    )
    return None if marker is None else d_inputs, None, *d_rest


_recurrence.defvjp(_recurrence_forward, _recurrence_backward, symbolic_zeros=True)


def _mingru_forward(gates: Array, first: Array, hidden: Array) -> tuple[Array, tuple]:
    arrays = (gates, first, hidden)
    (outputs,) = library.call("mingru_forward", arrays, [(len(gates), *hidden.shape)])
    return outputs, (*arrays, outputs)


def _mingru_backward(residuals: tuple, d_outputs: Array) -> tuple:
    gates, _, hidden, _ = residuals
    shapes = [gates.shape, hidden.shape]
    d_gates, d_hidden = library.call("mingru_backward", [*residuals, d_outputs], shapes)
    return d_gates, None, d_hidden


def _attention_forward(queries: Array, keys_values: Array, present: Array) -> tuple[Array, tuple]:
    arrays = (queries, keys_values, present)
    (outputs,) = library.call("attention_forward", arrays, [queries.shape], queries.shape[-1])
    return outputs, (*arrays, outputs)


def _attention_backward(residuals: tuple, d_outputs: Array) -> tuple:
    shapes, heads = [x.shape for x in residuals[:2]], d_outputs.shape[-1]
    return *library.call("attention_backward", [*residuals, d_outputs], shapes, heads), None


def _add_norm_forward(x: Array, y: Array, scale: Array, shift: Array) -> tuple[Array, tuple]:
    shapes = [x.shape, x.shape, x.shape[:1]]
    outputs, *saved = library.call("add_norm_forward", [x, y, scale, shift], shapes)
    return outputs, (*saved, scale)


def _add_norm_backward(residuals: tuple, d_outputs: Array) -> tuple:
    shapes = [d_outputs.shape, *[d_outputs.shape[1:]] * 2]
    d_sum, d_scale, d_shift = library.call("add_norm_backward", [*residuals, d_outputs], shapes)
    return d_sum, d_sum, d_scale, d_shift


def _differentiable(forward: Callable[..., tuple], backward: Callable) -> Callable[..., Array]:
    function = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
    function.defvjp(forward, backward)
    return function


_mingru = _differentiable(_mingru_forward, _mingru_backward)
_attention = _differentiable(_attention_forward, _attention_backward)
_add_norm = _differentiable(_add_norm_forward, _add_norm_backward)
