"""Activations, arithmetic and logic. They work in whatever axis order their operands have."""

from collections.abc import Callable

from netlap_engine import ops
from netlap_engine.formats import lowering, small_operands
from netlap_engine.formats.tflite import quantization
from netlap_engine.formats.tflite.context import ACTIVATIONS, Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed, Value
from netlap_engine.ops import Activation

_PLAIN = {
    **{
        name: Activation(name.lower())
        for name in ("CEIL", "COS", "EXP", "FLOOR", "LOG", "ROUND", "SIN", "SQRT", "TANH")
    },
    **dict(zip(("RELU", "RELU_N1_TO_1", "RELU6"), ACTIVATIONS.values(), strict=True)),
    "RELU_0_TO_1": Activation("clip", 0.0, 1.0),
    "ELU": Activation("elu", 1.0, 1.0),
    "HARD_SWISH": Activation("hard_swish", 1 / 6, 0.5),
    "LOGISTIC": Activation("sigmoid"),
    "RSQRT": Activation("power", -0.5),
}
_BINARY = {
    **{name: name.lower() for name in ("ADD", "SUB", "MUL", "DIV", "ATAN2", "EQUAL")},
    **{name: name.lower() for name in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")},
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "FLOOR_MOD": "mod",
    "RIGHT_SHIFT": "shr",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "xor",
}


def _elementwise(*types: str) -> Callable[[Callable[..., str]], object]:
    """For a function of the node and its operands, which it gets in one axis order."""

    def register(function: Callable[..., str]) -> object:
        def translate(node: Context) -> Computed:
            indices = range(function.__code__.co_argcount - 1)
            order = node.order(*indices)
            return Computed(function(node, *(node.tensor(index, order) for index in indices)), order)

        return translates(*types)(translate)

    return register


@_elementwise(*_PLAIN)
def _plain(node: Context, x: str) -> str:
    return node.graph.add(_PLAIN[node.operation.type], x)


@_elementwise("LEAKY_RELU")
def _leaky_relu(node: Context, x: str) -> str:
    return node.apply("leaky", x, node["alpha"])


@_elementwise("GELU")
def _gelu(node: Context, x: str) -> str:
    return node.apply("gelu_tanh" if node["approximate"] else "gelu", x)


@_elementwise("NEG")
def _negative(node: Context, x: str) -> str:
    return node.apply("affine", x, -1.0) if node.is_float(x) else node.combine("sub", node.like(x, 0), x)


@_elementwise("ABS")
def _absolute(node: Context, x: str) -> str:
    if node.is_float(x):
        return node.apply("abs", x)
    return node.combine("max", x, node.combine("sub", node.like(x, 0), x))


@_elementwise("SIGN")
def _sign(node: Context, x: str) -> str:
    return node.apply("sign", lowering.cast(node.graph, x, "float32"))


@_elementwise("SQUARE")
def _square(node: Context, x: str) -> str:
    return node.combine("mul", x, x)


@_elementwise("LOGICAL_NOT")
def _not(node: Context, x: str) -> str:
    return node.combine("xor", x, node.like(x, 1))


@_elementwise("NOT_EQUAL")
def _not_equal(node: Context, a: str, b: str) -> str:
    equal = node.combine("equal", a, b)
    return node.combine("xor", equal, node.like(equal, 1))


@_elementwise("FLOOR_DIV")
def _floor_divide(node: Context, a: str, b: str) -> str:
    if node.is_float(a):
        return node.apply("floor", node.combine("div", a, b))
    return node.combine("div", node.combine("sub", a, node.combine("mod", a, b)), b)


@_elementwise("SELECT_V2")
def _select(node: Context, condition: str, yes: str, no: str) -> str:
    return node.graph.add(ops.Where(), condition, yes, no)


@translates("SELECT")
def _select_rows(node: Context) -> str:
    """Its condition may be a vector along the first axis."""
    shape = node.shape(0) + (1,) * (len(node.shape(1)) - len(node.shape(0)))
    return node.graph.add(ops.Where(), node.reshape(node.tensor(0), shape), node.tensor(1), node.tensor(2))


@_elementwise("QUANTIZE")
def _quantize(node: Context, x: str) -> str:
    """Every result is moved onto the grid of its tensor."""
    return x


@translates("DEQUANTIZE", "DENSIFY")
def _as_it_is(node: Context) -> Value:
    """Tensors are real numbers and dense already."""
    return node.value(0)


@_elementwise("CAST")
def _cast(node: Context, x: str) -> str:
    """It takes no notice of scales."""
    graph, result = node.graph, node.result
    x = lowering.cast(
        graph, quantization.to_codes(graph, x, node.declared(0)), quantization.stored_type(result)
    )
    return quantization.from_codes(graph, x, result)


@translates("PRELU")
def _prelu(node: Context) -> Computed:
    graph, order = node.graph, node.order(0, 1)
    x = node.tensor(0, order)
    if node.is_known(1):
        return Computed(
            small_operands.prelu(graph, x, node.known(1, order), (node.constant(1).key, order)), order
        )
    below = node.combine("mul", x, node.tensor(1, order))
    return Computed(graph.add(ops.Where(), node.combine("less", x, node.like(x, 0)), below, x), order)


@translates(*_BINARY)
def _arithmetic(node: Context) -> Computed:
    result = _binary(node, _BINARY[node.operation.type])
    return Computed(node.activated(result.name), result.order)


@translates("SQUARED_DIFFERENCE")
def _squared_difference(node: Context) -> Computed:
    difference = _binary(node, "sub")
    return Computed(node.combine("mul", difference.name, difference.name), difference.order)


@translates("POW")
def _power(node: Context) -> Computed:
    exponent = small_operands.scalar(node.known(1), node.shape()) if node.is_known(1) else None
    if exponent is None or quantization.graph_type(node.result) != "float32":
        return _binary(node, "pow")
    order = node.order(0)
    return Computed(small_operands.power(node.graph, node.tensor(0, order), exponent), order)


@translates("ADD_N")
def _sum(node: Context) -> Computed:
    order = node.order(0, *range(node.count))
    return Computed(node.combine("add", *(node.tensor(index, order) for index in range(node.count))), order)


def _binary(node: Context, kind: str) -> Computed:
    order, constant = node.order(0, 1), int(node.is_known(1))
    x = node.tensor(1 - constant, order)
    if node.is_known(constant) and node.is_float(x):
        values, key = node.known(constant, order), node.constant(constant).key
        if fused := small_operands.with_small_constant(
            node.graph, kind, x, values, key, constant_first=not constant
        ):
            return Computed(fused, order)
    other = node.tensor(constant, order)
    return Computed(node.combine(kind, *((x, other) if constant else (other, x))), order)
