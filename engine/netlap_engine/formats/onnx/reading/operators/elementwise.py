"""Activations and arithmetic."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.formats.onnx.reading.tensors import BYTE_TYPES, FLOAT_TYPES, type_name
from netlap_engine.ops import Activation
from netlap_engine.ops.checks import require
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.weights import Computed

_SMALLEST_DIVISOR = 1e-30  # for which multiplying by the inverse is as good as dividing
_PLAIN = {
    **{
        name: Activation(name.lower())
        for name in ("Abs", "Erf", "Exp", "Log", "Mish", "Relu", "Sigmoid", "Softplus", "Sqrt", "Tanh")
    },
    "HardSwish": Activation("hard_swish", 1 / 6, 0.5),
    "Neg": Activation("affine", -1.0),
    "Reciprocal": Activation("power", -1.0),
}


@translates(*_PLAIN)
def _plain(node: Context) -> str:
    return node.graph.add(_PLAIN[node.operation.type], node.tensor())


@translates("LeakyRelu", alpha=ANY)
def _leaky_relu(node: Context) -> str:
    return node.apply("leaky", node.tensor(), node["alpha"])


@translates("Elu", "Selu", alpha=ANY, gamma=ANY)
def _elu(node: Context) -> str:
    return node.apply("elu", node.tensor(), node["alpha"], node.get("gamma", 1.0))


@translates("HardSigmoid", alpha=ANY, beta=ANY)
def _hard_sigmoid(node: Context) -> str:
    return node.apply("hard_sigmoid", node.tensor(), node["alpha"], node["beta"])


@translates("Gelu", approximate=("none", "tanh"))
def _gelu(node: Context) -> str:
    return node.apply("gelu_tanh" if node["approximate"] == "tanh" else "gelu", node.tensor())


@translates("Swish", alpha=ANY)
def _swish(node: Context) -> str:
    x = node.tensor()
    if node["alpha"] == 1:
        return node.apply("swish", x)
    return node.combine("mul", x, node.apply("sigmoid", node.apply("affine", x, node["alpha"])))


@translates("Clip", inputs=3, constant_from=1)
def _clip(node: Context) -> str:
    return _clamp(node, node.tensor(), node.number(1, LOWEST), node.number(2, -LOWEST))


def _clamp(node: Context, x: str, low: float, high: float) -> str:
    low, high = max(low, LOWEST), min(high, -LOWEST)
    return node.apply("relu", x) if (low, high) == (0, -LOWEST) else node.apply("clip", x, low, high)


@translates("Pow", inputs=2, constant_from=1)
def _power(node: Context) -> str:
    x = node.tensor()
    if (exponent := _scalar(node, 1)) is None:
        raise UnsupportedError("the exponent must be one finite number")
    if exponent in (2, 3):
        return node.combine("mul", *[x] * int(exponent))
    return node.apply("sqrt", x) if exponent == 0.5 else node.apply("power", x, exponent)


@translates("PRelu", inputs=2, constant_from=1)
def _prelu(node: Context) -> str:
    x = node.tensor()
    if (slope := _scalar(node, 1)) is not None:
        return node.apply("leaky", x, slope)
    if (axis := _vector_axis(node, 1)) is not None:
        return lowering.prelu(node.graph, x, node.vector(1), axis)
    below = node.combine("mul", _clamp(node, x, LOWEST, 0.0), node.tensor(1))
    require(node.graph.shape(below) == node.shape(), "its slopes do not fit its input")
    return node.combine("add", node.apply("relu", x), below)


@translates("Cast", to=(*FLOAT_TYPES, *BYTE_TYPES), saturate=ANY, round_mode=ANY)  # the last two: for float8
def _cast(node: Context) -> str:
    """Between float types it does nothing: `precision` says how computed tensors are held."""
    if node["to"] in BYTE_TYPES and node.operation.inputs[0] not in node.codes.types:
        raise UnsupportedError(f"only QuantizeLinear can make a computed tensor {type_name(node['to'])}")
    return node.tensor()


@translates("CastLike", inputs=2, saturate=ANY, round_mode=ANY)
def _cast_like(node: Context) -> Value:
    if node.is_known(1) and node.known(1).dtype.kind != "f":
        raise UnsupportedError(f"a computed tensor cannot become {node.known(1).dtype}")
    return node.value(0)


@translates("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", inputs=None)
def _arithmetic(node: Context) -> str:
    kind = "add" if node.operation.type in ("Sum", "Mean") else node.operation.type.lower()
    result = _with_small_constant(node, kind) if node.count == 2 else None
    if result is None:
        result = node.combine(kind, *map(node.tensor, range(node.count)))
    return node.apply("affine", result, 1 / node.count) if node.operation.type == "Mean" else result


def _with_small_constant(node: Context, kind: str) -> str | None:
    """A number or a vector as operand makes an Activation or an Affine, which fuse with their producer."""
    constant = 1 if node.is_known(1) else 0
    if not node.is_known(constant) or node.is_known(1 - constant) or (kind == "div" and constant == 0):
        return None
    x, sign = node.tensor(1 - constant), -1.0 if kind == "sub" else 1.0
    if (number := _scalar(node, constant)) is not None:
        if kind in ("max", "min"):
            return _clamp(node, x, *((number, -LOWEST) if kind == "max" else (LOWEST, number)))
        if kind in ("add", "sub"):
            return node.apply("affine", x, *((1.0, sign * number) if constant else (sign, number)))
        if kind == "mul" or abs(number) > _SMALLEST_DIVISOR:
            return node.apply("affine", x, number if kind == "mul" else 1 / number)
    if (axis := _vector_axis(node, constant)) is None or kind in ("max", "min"):
        return None
    vector = node.vector(constant)
    if kind == "mul":
        weights = {"scale": vector}
    elif kind == "div":
        if not (np.abs(node.known(constant)).astype(np.float32) > _SMALLEST_DIVISOR).all():
            return None
        weights = {"scale": Computed(vector.shape, "reciprocal", np.reciprocal, vector)}
    elif kind == "sub" and constant:
        negated = Computed(vector.shape, "negative", np.negative, vector)
        weights = {"scale": lowering.filled(vector.size, 1.0), "bias": negated}
    else:
        weights = {"scale": lowering.filled(vector.size, sign), "bias": vector}
    return node.graph.add(ops.Affine(axis), x, weights=weights)


def _scalar(node: Context, index: int) -> float | None:
    """One of two inputs, if it is a single finite number that leaves the other's shape alone."""
    values = node.known(index)
    if values.size != 1 or values.ndim > len(node.shape(1 - index)):
        return None
    number = float(values.item())
    return number if math.isfinite(number) and abs(number) <= -LOWEST else None


def _vector_axis(node: Context, index: int) -> int | None:
    """If one of two inputs has a value for each position along one axis of the other, that axis."""
    shape, other = node.shape(index), node.shape(1 - index)
    long = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    if len(shape) > len(other) or len(long) != 1 or shape[long[0]] != other[long[0]]:
        return None
    return long[0] + len(other)
