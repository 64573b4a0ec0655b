"""Translating a JAX function of one row into an ONNX model that takes any number of rows.

The function is traced to a jaxpr, which is JAX's list of primitive operations, or "equations". Each
equation that depends on the inputs becomes ONNX nodes, by a rule in `_RULES` or by `_rearrange`.
Any other equation is computed here, and its result is stored as a constant.

Inside the graph every array is float32 or int64, even a boolean array, since runtimes offer few
operators for other types. A result of a narrower type is rounded or wrapped as that type would be.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from scipy.special import ndtri

from covey.core.errors import InputError
from covey.maths.arrays import by_name

OPSET = 18
IR_VERSION = 8
FLOAT = TensorProto.FLOAT
INT64 = TensorProto.INT64
BOOL = TensorProto.BOOL

_HALF_FLOATS = {"bfloat16": TensorProto.BFLOAT16, "float16": TensorProto.FLOAT16}
_WRAPPING = ("int8", "uint8", "int16", "uint16", "uint32")
"""The integer types whose overflow is imitated."""
_GRAPH_TYPES = {
    **dict.fromkeys(["float32", *_HALF_FLOATS], FLOAT),
    **dict.fromkeys(["bool", "int32", "int64", *_WRAPPING], INT64),
}
"""The ONNX type that holds each JAX type inside the graph. No other JAX type can be exported."""


class GraphValue(NamedTuple):
    """An array in the graph that depends on the inputs, and so is not known until the model runs.

    Attributes:
        name: The array's name in the graph.
        unrounded: For a 16-bit result, the name of the float32 array that it was rounded from.
    """

    name: str
    unrounded: str | None = None


Operand = GraphValue | np.ndarray
"""An array that depends on the inputs, or a constant."""
Equation = Any
"""One operation in a jaxpr."""


def to_onnx(act: Callable[..., dict[str, Any]], inputs: dict[str, Any]) -> ModelProto:
    """Return a model that applies `act` to each row of a batch.

    `act` takes one row of `inputs` as keywords, and returns its outputs by name. In the model, the
    names of nested inputs are joined with a slash.
    """
    with jax.disable_jit():  # This unrolls loops, whose jaxprs differ between JAX's releases.
        jaxpr, outputs = jax.make_jaxpr(lambda row: act(**row), return_shape=True)(inputs)
    inputs = by_name(inputs)
    outputs = by_name(outputs)

    graph = Graph()
    operands = [
        graph.cast(GraphValue(f"row/{name}"), _graph_type(array.dtype))
        for name, array in inputs.items()
    ]
    results = graph.write_call(jaxpr, operands)
    for (name, output), result in zip(outputs.items(), results, strict=True):
        onnx_type = helper.np_dtype_to_tensor_dtype(output.dtype)
        cast = helper.make_node("Cast", [graph.name(result)], [f"row/{name}"], to=onnx_type)
        graph.nodes.append(cast)
    row_inputs = _declare(inputs, prefix="row/")
    row_outputs = _declare(outputs, prefix="row/")
    row_graph = helper.make_graph(graph.nodes, "row", row_inputs, row_outputs)

    # ONNX's Scan runs the graph of one row on every row of the batch.
    scan = helper.make_node(
        "Scan", list(inputs), list(outputs), body=row_graph, num_scan_inputs=len(inputs)
    )
    batch_inputs = _declare(inputs, leading_axes=["batch"])
    batch_outputs = _declare(outputs, leading_axes=["batch"])
    return helper.make_model(
        helper.make_graph([scan], "policy", batch_inputs, batch_outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="covey",
    )


def _declare(
    arrays: dict[str, Any], prefix: str = "", leading_axes: Sequence[str] = ()
) -> list[Any]:
    """Return the names, types and shapes that ONNX needs for a graph's inputs or outputs."""
    declarations = []
    for name, array in arrays.items():
        onnx_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = [*leading_axes, *array.shape]
        declarations.append(helper.make_tensor_value_info(prefix + name, onnx_type, shape))
    return declarations


def _graph_type(dtype: Any) -> int:
    if str(dtype) not in _GRAPH_TYPES:
        raise _unsupported(str(dtype))
    return _GRAPH_TYPES[str(dtype)]


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _int64_vector(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


class Graph:
    """The ONNX nodes and constants that have been written so far."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._constant_names: dict[tuple[Any, ...], str] = {}

    def name(self, operand: Operand) -> str:
        """Return an operand's name in the graph. A constant is stored when it is first used."""
        if isinstance(operand, GraphValue):
            return operand.name
        array = operand.astype(np.float32 if _graph_type(operand.dtype) == FLOAT else np.int64)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constant_names:
            self._constant_names[key] = f"constant-{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._constant_names[key]))
        return self._constant_names[key]

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> GraphValue:
        """Add a node that applies an ONNX operator, and return its output."""
        inputs = [self.name(operand) for operand in operands]
        output = f"{operator}-{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return GraphValue(output)

    def cast(self, operand: Operand, onnx_type: int) -> GraphValue:
        return self.add("Cast", operand, to=onnx_type)

    def reshape(self, operand: Operand, shape: Sequence[int]) -> Operand:
        if isinstance(operand, GraphValue):
            return self.add("Reshape", operand, _int64_vector(*shape), allowzero=1)
        return operand.reshape(shape)

    def transpose(self, operand: Operand, order: Sequence[int]) -> Operand:
        if not isinstance(operand, GraphValue):
            return operand.transpose(order)
        if list(order) == sorted(order):
            return operand
        return self.add("Transpose", operand, perm=list(order))

    def write_call(self, function: Any, operands: Sequence[Operand]) -> list[Operand]:
        """Write the equations of a jaxpr, which may hold constants, and return its outputs."""
        jaxpr = getattr(function, "jaxpr", function)
        constants = getattr(function, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read(variable: Any) -> Operand:
            value = variable.val if isinstance(variable, core.Literal) else values[variable]
            if isinstance(value, GraphValue):
                return value
            return np.asarray(value, variable.aval.dtype)

        for equation in jaxpr.eqns:
            arguments = [read(variable) for variable in equation.invars]
            results = self._write_equation(equation, arguments)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _write_equation(self, equation: Equation, operands: list[Operand]) -> Sequence[Any]:
        name = equation.primitive.name
        if name in _CALLS:
            function = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            if getattr(function, "jaxpr", function).debug_info.func_name == "_ndtri":
                argument = equation.invars[0].aval
                template = jnp.zeros(argument.shape, argument.dtype)
                function = jax.make_jaxpr(_normal_quantile)(template)
            return self.write_call(function, operands)
        for variable in equation.outvars:  # This raises an error for a type that is unsupported.
            _graph_type(variable.aval.dtype)
        if not any(isinstance(operand, GraphValue) for operand in operands):
            return _fold_constants(equation, operands)
        if name in _REARRANGING:
            return _rearrange(self, equation, operands)
        if name not in _RULES:
            raise _unsupported(name)
        result = _RULES[name](self, equation, *operands)
        if name in _EXACT or not isinstance(result, GraphValue):
            return [result]
        return [self.narrow(result, equation.outvars[0].aval.dtype)]

    def narrow(self, operand: GraphValue, dtype: np.dtype) -> GraphValue:
        """Round or wrap a result to the values that its type in JAX can hold."""
        if dtype.name in _HALF_FLOATS:
            rounded = self.cast(self.cast(operand, _HALF_FLOATS[dtype.name]), FLOAT)
            return GraphValue(rounded.name, unrounded=operand.name)
        if dtype.name in _WRAPPING:
            lowest = np.array(jnp.iinfo(dtype).min)
            count = np.array(2 ** jnp.iinfo(dtype).bits)
            return self.add("Add", self.add("Mod", self.add("Sub", operand, lowest), count), lowest)
        return operand


def _unsupported(feature: str) -> InputError:
    return InputError(
        f"--out: this policy uses JAX's '{feature}' in a way that covey cannot write as ONNX. "
        "A .jax file can hold it."
    )


def _fold_constants(equation: Equation, operands: Sequence[Any]) -> list[np.ndarray]:
    """Compute an equation whose operands are all constants."""
    results = equation.primitive.bind(*operands, **equation.params)
    if not equation.primitive.multiple_results:
        results = [results]
    return [np.asarray(result) for result in results]


def _normal_quantile(p: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the standard normal distribution's quantile at p, as `ndtri` does.

    Recent versions of JAX compute it from the bits of a float, which this opset cannot read. The
    quantile of a tail q is a smooth function of log(−log q), so a short Chebyshev series fits it.
    """
    low = np.log(np.log(2))
    high = np.log(-np.log(np.finfo(np.float32).tiny))
    series = Chebyshev.interpolate(lambda s: ndtri(np.exp(-np.exp(s))), 14, domain=[low, high])
    tail = jnp.minimum(p, 1 - p)
    x = (2 * jnp.log(-jnp.log(tail)) - float(low + high)) / float(high - low)
    # Clenshaw's recurrence sums the series from its last term: b_k = c_k + 2 x b_{k+1} - b_{k+2}.
    b1 = jnp.zeros_like(x)
    b2 = b1
    for coefficient in series.coef[:0:-1].tolist():
        b0 = coefficient + 2 * x * b1 - b2
        b2 = b1
        b1 = b0
    lower = jnp.where(tail == 0, -jnp.inf, float(series.coef[0]) + x * b1 - b2)
    return jnp.where(p < 0.5, lower, -lower)


def _rearrange(graph: Graph, equation: Equation, operands: list[Operand]) -> list[Operand]:
    """Write an operation that only rearranges elements, such as a slice, as one Gather.

    The elements are numbered from 1, and JAX applies the operation to those numbers. The result
    says which element belongs at each position of the output.
    """
    name = equation.primitive.name
    data_positions = _REARRANGING[name] or range(len(operands))
    numbered = list(operands)
    flattened = []
    start = 1
    for position, (operand, variable) in enumerate(zip(operands, equation.invars, strict=True)):
        if position in data_positions:
            shape = _shape(variable)
            size = prod(shape)
            numbered[position] = np.arange(start, start + size, dtype=np.int32).reshape(shape)
            flattened.append(graph.reshape(operand, [size]))
            start += size
        elif isinstance(operand, GraphValue):
            raise _unsupported(name)
    if "fill_value" in equation.params:  # An index that is out of range then gives the number 0.
        equation = equation.replace(params=equation.params | {"fill_value": 0})
    numbers_by_output = _fold_constants(equation, numbered)
    if any((numbers == 0).any() for numbers in numbers_by_output):
        raise _unsupported(name)
    elements = graph.add("Concat", *flattened, axis=0)
    return [graph.add("Gather", elements, numbers - 1) for numbers in numbers_by_output]


def _reshape(graph: Graph, equation: Equation, x: Operand) -> Operand:
    if order := equation.params.get("dimensions"):
        x = graph.transpose(x, order)
    return graph.reshape(x, _shape(equation.outvars[0]))


def _broadcast(graph: Graph, equation: Equation, x: Operand) -> Operand:
    shape = _shape(equation.outvars[0])
    input_axes = equation.params["broadcast_dimensions"]
    input_sizes = dict(zip(input_axes, _shape(equation.invars[0]), strict=True))
    lined_up = tuple(input_sizes.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, lined_up)
    return x if lined_up == shape else graph.add("Expand", x, _int64_vector(*shape))


def _dot(graph: Graph, equation: Equation, left: Operand, right: Operand) -> Operand:
    """Write `dot_general` as a MatMul of [batch, free, summed] by [batch, summed, free]."""
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left_shape, right_shape = map(_shape, equation.invars)
    left_free = _other_axes(left_shape, [*left_batch, *left_summed])
    right_free = _other_axes(right_shape, [*right_batch, *right_summed])
    left = _merge_axes(graph, left, left_shape, [left_batch, left_free, left_summed])
    right = _merge_axes(graph, right, right_shape, [right_batch, right_summed, right_free])
    return graph.reshape(graph.add("MatMul", left, right), _shape(equation.outvars[0]))


def _other_axes(shape: tuple[int, ...], axes: list[int]) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in axes]


def _merge_axes(
    graph: Graph, x: Operand, shape: tuple[int, ...], groups: list[Sequence[int]]
) -> Operand:
    """Transpose and reshape an array so that each group of its axes becomes one axis."""
    x = graph.transpose(x, [axis for group in groups for axis in group])
    return graph.reshape(x, [prod(shape[axis] for axis in group) for group in groups])


def _convert(graph: Graph, equation: Equation, x: Operand) -> Operand:
    dtype = equation.params["new_dtype"]
    if dtype == np.float32 and isinstance(x, GraphValue) and x.unrounded:
        return GraphValue(x.unrounded)  # XLA does not round a result that is widened at once.
    if dtype == np.bool_:  # Any value but 0 becomes 1.
        x = graph.cast(x, BOOL)
    return graph.cast(x, _graph_type(dtype))


def _select(graph: Graph, equation: Equation, index: Operand, *cases: Operand) -> Operand:
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = graph.add("Where", graph.add("Equal", index, np.array(number)), case, chosen)
    return chosen


def _cummax(graph: Graph, equation: Equation, x: Operand) -> Operand:
    """Write a running maximum. Row i gathers the elements up to i, and repeats i to fill up."""
    axis = equation.params["axis"]
    indices = np.arange(_shape(equation.invars[0])[axis])
    clamp = np.maximum if equation.params["reverse"] else np.minimum
    spans = graph.add("Gather", x, clamp(indices[:, None], indices), axis=axis)
    return graph.add("ReduceMax", spans, _int64_vector(axis + 1), keepdims=0)


def _power(graph: Graph, equation: Equation, x: Operand) -> Operand:
    exponent = equation.params["y"]
    dtype = equation.outvars[0].aval.dtype
    if exponent == 0:
        return np.ones(_shape(equation.outvars[0]), dtype)
    product = x
    for _ in range(abs(exponent) - 1):
        product = graph.narrow(graph.add("Mul", product, x), dtype)
    return product if exponent > 0 else graph.add("Reciprocal", product)


def _logistic(graph: Graph, equation: Equation, x: Operand) -> Operand:
    """Write a sigmoid. With 16 bits, XLA rounds each step of 1 / (1 + exp(−x))."""
    dtype = equation.outvars[0].aval.dtype
    if dtype.name not in _HALF_FLOATS:
        return graph.add("Sigmoid", x)
    exponential = graph.narrow(graph.add("Exp", graph.add("Neg", x)), dtype)
    return graph.add("Reciprocal", graph.narrow(graph.add("Add", _ONE, exponential), dtype))


def _one_operator(operator: str, **attributes: Any) -> Callable[..., Operand]:
    """Return the rule for a primitive that is exactly one ONNX operator."""
    return lambda graph, _, *operands: graph.add(operator, *operands, **attributes)


def _comparison(operator: str) -> Callable[..., Operand]:
    return lambda graph, _, a, b: graph.cast(graph.add(operator, a, b), INT64)


def _logical(rule: Callable[..., Operand]) -> Callable[..., Operand]:
    """Restrict a rule to booleans. JAX uses the same primitives for the bits of integers."""

    def on_booleans(graph: Graph, equation: Equation, *operands: Operand) -> Operand:
        if equation.invars[0].aval.dtype != np.bool_:
            raise _unsupported(equation.primitive.name)
        return rule(graph, equation, *operands)

    return on_booleans


def _reduction(operator: str) -> Callable[..., Operand]:
    return lambda graph, equation, x: graph.add(
        operator, x, _int64_vector(*equation.params["axes"]), keepdims=0, noop_with_empty_axes=1
    )


def _argmax(graph: Graph, equation: Equation, x: Operand) -> Operand:
    return graph.add("ArgMax", x, axis=equation.params["axes"][0], keepdims=0)


def _cumsum(graph: Graph, equation: Equation, x: Operand) -> Operand:
    axis = np.array(equation.params["axis"])
    return graph.add("CumSum", x, axis, reverse=int(equation.params["reverse"]))


def _concatenate(graph: Graph, equation: Equation, *operands: Operand) -> Operand:
    return graph.add("Concat", *operands, axis=equation.params["dimension"])


_ONE = np.array(1, np.float32)
_TRUE = np.array(1)

# These primitives call another jaxpr, which is written in their place.
_CALLS = {
    "jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "remat2",
    "checkpoint",
}  # fmt: skip

# These primitives only return values that their operands hold, so their results need no rounding.
_EXACT = {
    "broadcast_in_dim", "concatenate", "reshape", "squeeze", "transpose", "select_n", "copy",
    "stop_gradient", "max", "min", "reduce_max", "reduce_min", "cummax",
}  # fmt: skip

# These primitives only rearrange elements. Each has the positions of the operands that hold the
# elements, or None if all do. Any other operands are indices, and must be constants.
_REARRANGING: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(["slice", "split", "rev", "gather", "dynamic_slice", "unstack", "tile"], (0,)),
    "stack": None,
    "pad": (0, 1),
    "dynamic_update_slice": (0, 1),
    "scatter": (0, 2),
}

# ONNX has an operator of the same name for each of these primitives.
_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"

# A rule takes the graph, the equation and its operands, adds nodes, and returns the result.
_RULES: dict[str, Callable[..., Operand]] = {
    **{name: _one_operator(name.title()) for name in _SAME_NAME.split()},
    **{f"reduce_{name}": _reduction(f"Reduce{name.title()}") for name in ("sum", "max", "min")},
    "logistic": _logistic,
    "rem": _one_operator("Mod", fmod=1),
    "stop_gradient": _one_operator("Identity"),
    "copy": _one_operator("Identity"),
    "erfc": lambda graph, _, x: graph.add("Sub", _ONE, graph.add("Erf", x)),
    "log1p": lambda graph, _, x: graph.add("Log", graph.add("Add", _ONE, x)),
    "expm1": lambda graph, _, x: graph.add("Sub", graph.add("Exp", x), _ONE),
    "rsqrt": lambda graph, _, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "square": lambda graph, _, x: graph.add("Mul", x, x),
    "integer_pow": _power,
    "eq": _comparison("Equal"),
    "lt": _comparison("Less"),
    "le": _comparison("LessOrEqual"),
    "gt": _comparison("Greater"),
    "ge": _comparison("GreaterOrEqual"),
    "ne": lambda graph, _, a, b: graph.cast(graph.add("Not", graph.add("Equal", a, b)), INT64),
    "and": _logical(_one_operator("Min")),
    "or": _logical(_one_operator("Max")),
    "not": _logical(lambda graph, _, x: graph.add("Sub", _TRUE, x)),
    "reduce_and": _logical(_reduction("ReduceMin")),
    "reduce_or": _logical(_reduction("ReduceMax")),
    "argmax": _argmax,
    "cumsum": _cumsum,
    "cummax": _cummax,
    "select_n": _select,
    "convert_element_type": _convert,
    "dot_general": _dot,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, equation, x: graph.reshape(x, _shape(equation.outvars[0])),
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
    "concatenate": _concatenate,
}
