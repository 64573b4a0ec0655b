"""A JAX function of one row as an ONNX model of any number of rows.

Only what depends on the inputs is translated: the rest is computed here and stored. Inside the
graph every array is float32 or int64, flags too, since runtimes offer few operators for the other
types. A result of a narrower type is rounded or wrapped as that type would have it.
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

OPSET, IR_VERSION = 18, 8
FLOAT, WHOLE, FLAG = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL

_HALF_FLOATS = {"bfloat16": TensorProto.BFLOAT16, "float16": TensorProto.FLOAT16}
_WRAPPING = ("int8", "uint8", "int16", "uint16", "uint32")
_HELD_AS = {
    **dict.fromkeys(["float32", *_HALF_FLOATS], FLOAT),
    **dict.fromkeys(["bool", "int32", "int64", *_WRAPPING], WHOLE),
}
"""The type in the graph that holds every value of each of JAX's. Any other is refused."""


class Wire(NamedTuple):
    """An array that depends on the inputs.

    Attributes:
        unrounded: For a result with 16 bits, the name of the float32 that it was rounded from.
    """

    name: str
    unrounded: str | None = None


Operand = Wire | np.ndarray
Equation = Any


def to_onnx(act: Callable[..., dict[str, Any]], inputs: dict[str, Any]) -> ModelProto:
    """`act` takes one row of `inputs` as keywords. Nested names are joined with a slash."""
    with jax.disable_jit():  # This unrolls loops, whose own form differs between JAX's releases.
        traced, results = jax.make_jaxpr(lambda given: act(**given), return_shape=True)(inputs)
    graph, taken, given = Graph(), by_name(inputs), by_name(results)
    rows = [graph.cast(Wire(f"row/{name}"), _inner(x.dtype)) for name, x in taken.items()]
    values = graph.call(traced, rows)
    for (name, like), value in zip(given.items(), values, strict=True):
        kind = helper.np_dtype_to_tensor_dtype(like.dtype)
        graph.nodes.append(helper.make_node("Cast", [graph.name(value)], [f"row/{name}"], to=kind))
    row = helper.make_graph(graph.nodes, "row", _declared(taken, "row/"), _declared(given, "row/"))
    each = helper.make_node("Scan", [*taken], [*given], body=row, num_scan_inputs=len(taken))
    takes, gives = (_declared(arrays, "", "batch") for arrays in (taken, given))
    return helper.make_model(
        helper.make_graph([each], "policy", takes, gives, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="covey",
    )


def _declared(arrays: dict[str, Any], prefix: str, *batch: str) -> list[Any]:
    return [
        helper.make_tensor_value_info(
            prefix + name, helper.np_dtype_to_tensor_dtype(x.dtype), [*batch, *x.shape]
        )
        for name, x in arrays.items()
    ]


def _inner(dtype: Any) -> int:
    if str(dtype) not in _HELD_AS:
        raise _refusal(str(dtype))
    return _HELD_AS[str(dtype)]


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _whole(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


class Graph:
    """The nodes and the constants written so far."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._stored: dict[tuple[Any, ...], str] = {}

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Wire):
            return operand.name
        array = operand.astype(np.float32 if _inner(operand.dtype) == FLOAT else np.int64)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._stored:
            self._stored[key] = f"constant-{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._stored[key]))
        return self._stored[key]

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> Wire:
        inputs, output = [*map(self.name, operands)], f"{operator}-{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return Wire(output)

    def cast(self, operand: Operand, kind: int) -> Wire:
        return self.add("Cast", operand, to=kind)

    def reshape(self, operand: Operand, shape: Sequence[int]) -> Operand:
        if isinstance(operand, Wire):
            return self.add("Reshape", operand, _whole(*shape), allowzero=1)
        return operand.reshape(shape)

    def transpose(self, operand: Operand, order: Sequence[int]) -> Operand:
        if isinstance(operand, Wire) and list(order) != sorted(order):
            return self.add("Transpose", operand, perm=list(order))
        return operand if isinstance(operand, Wire) else operand.transpose(order)

    def run(self, jaxpr: Any, operands: Sequence[Any]) -> list[Operand]:
        """Write a jaxpr's equations. `operands` are its constants, and then its inputs."""
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], operands, strict=True))

        def read(variable: Any) -> Operand:
            value = variable.val if isinstance(variable, core.Literal) else known[variable]
            return value if isinstance(value, Wire) else np.asarray(value, variable.aval.dtype)

        for equation in jaxpr.eqns:
            results = self._write(equation, [*map(read, equation.invars)])
            known.update(zip(equation.outvars, results, strict=True))
        return [*map(read, jaxpr.outvars)]

    def call(self, function: Any, operands: Sequence[Operand]) -> list[Operand]:
        """`run`, for a jaxpr that may hold its own constants."""
        constants = getattr(function, "consts", ())
        return self.run(getattr(function, "jaxpr", function), [*constants, *operands])

    def _write(self, equation: Equation, operands: list[Operand]) -> Sequence[Any]:
        name, settings = equation.primitive.name, equation.params
        if name in _CALLS:
            function = settings.get("jaxpr") or settings["call_jaxpr"]
            if getattr(function, "jaxpr", function).debug_info.func_name == "_ndtri":
                like = equation.invars[0].aval
                function = jax.make_jaxpr(_normal_quantile)(jnp.zeros(like.shape, like.dtype))
            return self.call(function, operands)
        for variable in equation.outvars:  # This refuses the types that cannot be held.
            _inner(variable.aval.dtype)
        if not any(isinstance(operand, Wire) for operand in operands):
            return _computed(equation, operands)
        if name in _MOVES:
            return _move(self, equation, operands)
        if name not in _RULES:
            raise _refusal(name)
        result = _RULES[name](self, equation, *operands)
        if name in _EXACT or not isinstance(result, Wire):
            return [result]
        return [self.narrowed(result, equation.outvars[0].aval.dtype)]

    def narrowed(self, operand: Wire, dtype: np.dtype) -> Wire:
        """Round or wrap a result to the values that its type in JAX can hold."""
        if dtype.name in _HALF_FLOATS:
            rounded = self.cast(self.cast(operand, _HALF_FLOATS[dtype.name]), FLOAT)
            return Wire(rounded.name, unrounded=operand.name)
        if dtype.name in _WRAPPING:
            lowest = np.array(jnp.iinfo(dtype).min)
            count = np.array(2 ** jnp.iinfo(dtype).bits)
            return self.add("Add", self.add("Mod", self.add("Sub", operand, lowest), count), lowest)
        return operand


def _refusal(what: str) -> InputError:
    return InputError(
        f"--out: this policy uses JAX's '{what}' in a way that covey cannot write as ONNX. "
        "A .jax file can hold it."
    )


def _computed(equation: Equation, operands: Sequence[Any]) -> list[np.ndarray]:
    results = equation.primitive.bind(*operands, **equation.params)
    return [*map(np.asarray, results if equation.primitive.multiple_results else [results])]


def _normal_quantile(p: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Compute `ndtri` without the bits of a float, which newer JAX reads and this opset cannot.

    The quantile of a tail q is a smooth function of log(−log q), so a short series fits it.
    """
    low = np.log(np.log(2))
    high = np.log(-np.log(np.finfo(np.float32).tiny))
    series = Chebyshev.interpolate(lambda s: ndtri(np.exp(-np.exp(s))), 14, domain=[low, high])
    tail = jnp.minimum(p, 1 - p)
    x = (2 * jnp.log(-jnp.log(tail)) - float(low + high)) / float(high - low)
    later = latest = jnp.zeros_like(x)
    for coefficient in series.coef[:0:-1].tolist():  # This is Clenshaw's recurrence.
        later, latest = latest, coefficient + 2 * x * latest - later
    lower = jnp.where(tail == 0, -jnp.inf, float(series.coef[0]) + x * latest - later)
    return jnp.where(p < 0.5, lower, -lower)


def _move(graph: Graph, equation: Equation, operands: list[Operand]) -> list[Operand]:
    """An operation that only moves numbers about. Applied to their places, it says where to."""
    name = equation.primitive.name
    moved = _MOVES[name] or range(len(operands))
    places, flat, start = list(operands), [], 1
    for position, (operand, variable) in enumerate(zip(operands, equation.invars, strict=True)):
        if position in moved:
            size = prod(shape := _shape(variable))
            places[position] = np.arange(start, start + size, dtype=np.int32).reshape(shape)
            flat.append(graph.reshape(operand, [size]))
            start += size
        elif isinstance(operand, Wire):
            raise _refusal(name)
    if "fill_value" in equation.params:
        equation = equation.replace(params=equation.params | {"fill_value": 0})
    sources = _computed(equation, places)
    if not all(source.all() for source in sources):  # An index is out of range.
        raise _refusal(name)
    whole = graph.add("Concat", *flat, axis=0)
    return [graph.add("Gather", whole, source - 1) for source in sources]


def _reshape(graph: Graph, equation: Equation, x: Operand) -> Operand:
    x = graph.transpose(x, order) if (order := equation.params.get("dimensions")) else x
    return graph.reshape(x, _shape(equation.outvars[0]))


def _broadcast(graph: Graph, equation: Equation, x: Operand) -> Operand:
    shape = _shape(equation.outvars[0])
    own = dict(
        zip(equation.params["broadcast_dimensions"], _shape(equation.invars[0]), strict=True)
    )
    lined_up = tuple(own.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, lined_up)
    return x if lined_up == shape else graph.add("Expand", x, _whole(*shape))


def _dot(graph: Graph, equation: Equation, *operands: Operand) -> Operand:
    """As [batch, left, summed] times [batch, summed, right]."""
    matrices = []
    for side, (summed, batch) in enumerate(zip(*equation.params["dimension_numbers"], strict=True)):
        shape = _shape(equation.invars[side])
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *batch)]
        groups = (batch, summed, free) if side else (batch, free, summed)
        x = graph.transpose(operands[side], [axis for group in groups for axis in group])
        matrices.append(graph.reshape(x, [prod(shape[axis] for axis in group) for group in groups]))
    return graph.reshape(graph.add("MatMul", *matrices), _shape(equation.outvars[0]))


def _convert(graph: Graph, equation: Equation, x: Operand) -> Operand:
    dtype = equation.params["new_dtype"]
    if dtype == np.float32 and isinstance(x, Wire) and x.unrounded:
        return Wire(x.unrounded)  # XLA does not round a result that is widened at once.
    return graph.cast(graph.cast(x, FLAG) if dtype == np.bool_ else x, _inner(dtype))


def _select(graph: Graph, equation: Equation, which: Operand, *cases: Operand) -> Operand:
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = graph.add("Where", graph.add("Equal", which, np.array(number)), case, chosen)
    return chosen


def _cummax(graph: Graph, equation: Equation, x: Operand) -> Operand:
    axis = equation.params["axis"]
    places = np.arange(_shape(equation.invars[0])[axis])
    reach = np.maximum if equation.params["reverse"] else np.minimum
    spans = graph.add("Gather", x, reach(places[:, None], places), axis=axis)
    return graph.add("ReduceMax", spans, _whole(axis + 1), keepdims=0)


def _power(graph: Graph, equation: Equation, x: Operand) -> Operand:
    exponent = equation.params["y"]
    if exponent == 0:
        return np.ones(_shape(equation.outvars[0]), equation.outvars[0].aval.dtype)
    dtype = equation.outvars[0].aval.dtype
    product = x
    for _ in range(abs(exponent) - 1):
        product = graph.narrowed(graph.add("Mul", product, x), dtype)
    return product if exponent > 0 else graph.add("Reciprocal", product)


def _logistic(graph: Graph, equation: Equation, x: Operand) -> Operand:
    """With 16 bits, XLA rounds each step of 1 / (1 + exp(−x))."""
    dtype = equation.outvars[0].aval.dtype
    if dtype.name not in _HALF_FLOATS:
        return graph.add("Sigmoid", x)
    exponential = graph.narrowed(graph.add("Exp", graph.add("Neg", x)), dtype)
    return graph.add("Reciprocal", graph.narrowed(graph.add("Add", _ONE, exponential), dtype))


def _plain(operator: str, **attributes: Any) -> Callable[..., Operand]:
    return lambda graph, _, *operands: graph.add(operator, *operands, **attributes)


def _comparison(operator: str) -> Callable[..., Operand]:
    return lambda graph, _, a, b: graph.cast(graph.add(operator, a, b), WHOLE)


def _logical(rule: Callable[..., Operand]) -> Callable[..., Operand]:
    def of_flags(graph: Graph, equation: Equation, *operands: Operand) -> Operand:
        if equation.invars[0].aval.dtype != np.bool_:
            raise _refusal(equation.primitive.name)
        return rule(graph, equation, *operands)

    return of_flags


def _reduction(operator: str) -> Callable[..., Operand]:
    return lambda graph, equation, x: graph.add(
        operator, x, _whole(*equation.params["axes"]), keepdims=0, noop_with_empty_axes=1
    )


_ONE, _TRUE = np.array(1, np.float32), np.array(1)
_CALLS = {
    *("jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"),
    *("remat2", "checkpoint"),
}
# Their results are among their operands' values, so they need no rounding.
_EXACT = {
    *("broadcast_in_dim", "concatenate", "reshape", "squeeze", "transpose", "select_n"),
    *("copy", "stop_gradient", "max", "min", "reduce_max", "reduce_min", "cummax"),
}
# Which operands hold the numbers that are moved; None for all. The others are indices.
_MOVES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(["slice", "split", "rev", "gather", "dynamic_slice", "unstack", "tile"], (0,)),
    "stack": None,
    "pad": (0, 1),
    "dynamic_update_slice": (0, 1),
    "scatter": (0, 2),
}
_ALIKE = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_RULES: dict[str, Callable[..., Operand]] = {
    **{name: _plain(name.title()) for name in _ALIKE.split()},
    **{f"reduce_{name}": _reduction(f"Reduce{name.title()}") for name in ("sum", "max", "min")},
    "logistic": _logistic,
    "rem": _plain("Mod", fmod=1),
    "stop_gradient": _plain("Identity"),
    "copy": _plain("Identity"),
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
    "ne": lambda graph, _, a, b: graph.cast(graph.add("Not", graph.add("Equal", a, b)), WHOLE),
    "and": _logical(_plain("Min")),
    "or": _logical(_plain("Max")),
    "not": _logical(lambda graph, _, x: graph.add("Sub", _TRUE, x)),
    "reduce_and": _logical(_reduction("ReduceMin")),
    "reduce_or": _logical(_reduction("ReduceMax")),
    "argmax": lambda graph, e, x: graph.add("ArgMax", x, axis=e.params["axes"][0], keepdims=0),
    "cumsum": lambda graph, e, x: graph.add(
        "CumSum", x, np.array(e.params["axis"]), reverse=int(e.params["reverse"])
    ),
    "cummax": _cummax,
    "select_n": _select,
    "convert_element_type": _convert,
    "dot_general": _dot,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, e, x: graph.reshape(x, _shape(e.outvars[0])),
    "transpose": lambda graph, e, x: graph.transpose(x, e.params["permutation"]),
    "concatenate": lambda graph, e, *xs: graph.add("Concat", *xs, axis=e.params["dimension"]),
}
