"""Activations and arithmetic."""

import math
from collections.abc import Callable

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import AUTOMATIC, Context
from netlap_engine.ops import Activation
from netlap_engine.ops.reduction import LOWEST

OPERATIONS = (  # one that begins with r- takes its operands in reverse
    *("add", "sub", "mul", "div", "max", "min", "pow", "r-sub", "r-div", "r-pow"),
    *("atan2", "r-atan2", "fmod", "r-fmod", "logaddexp"),
    *("floor_divide", "r-floor_divide", "remainder", "r-remainder"),
)
_SMALLEST_DIVISOR = 1e-37  # whose inverse is still a float32
UNARY_OPERATIONS = {
    0: Activation("abs"),
    1: Activation("affine", -1.0),
    4: Activation("power", 2.0),
    5: Activation("sqrt"),
    6: Activation("power", -0.5),
    7: Activation("exp"),
    8: Activation("log"),
    15: Activation("power", -1.0),
    2: Activation("floor"),
    3: Activation("ceil"),
    16: Activation("tanh"),
    **dict(enumerate(map(Activation, ("sin", "cos", "tan", "asin", "acos", "atan")), 9)),
    **dict(enumerate(map(Activation, ("round", "trunc", "sign", "expm1", "sinh", "asinh", "cosh")), 18)),
    **dict(enumerate(map(Activation, ("acosh", "atanh", "log1p")), 25)),
}
_LOG10 = 17
# The kinds that a layer can apply to its own result, by parameter 9, and how many arguments each has.
FUSED_ACTIVATIONS = {
    1: ("relu", 0),
    2: ("leaky", 1),
    3: ("clip", 2),
    4: ("sigmoid", 0),
    5: ("mish", 0),
    6: ("hard_swish", 2),
}
PLAIN_ACTIVATIONS = {
    "AbsVal": "abs",
    "Erf": "erf",
    "Mish": "mish",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Swish": "swish",
    "TanH": "tanh",
}


def own_activation(layer: Context) -> Activation | None:
    code = layer.choice(9, "activation", (0, *FUSED_ACTIVATIONS))
    if code == 0:
        return None
    (kind, count), arguments = FUSED_ACTIVATIONS[code], layer.numbers(10)
    if len(arguments) < count:
        raise ModelError(f"its {kind} activation needs {count} numbers in parameter 10")
    return Activation(kind, *arguments[:count])


def fused_activation(layer: Context, x: str) -> str:
    function = own_activation(layer)
    return x if function is None else layer.graph.add(function, x)


def activation(kind: str, *defaults: float) -> Callable[[Context], str]:
    """A layer that is one function, with its arguments in parameters 0 and 1."""

    def translate(layer: Context) -> str:
        arguments = (layer.number(key, default) for key, default in enumerate(defaults))
        return layer.graph.add(Activation(kind, *arguments), layer.x)

    return translate


def relu(layer: Context) -> str:
    slope = layer.number(0)
    return layer.graph.add(Activation("leaky", slope) if slope else Activation("relu"), layer.x)


def elu(layer: Context) -> str:
    return layer.graph.add(Activation("elu", layer.number(0, 0.1), 1.0), layer.x)


def gelu(layer: Context) -> str:
    return layer.graph.add(Activation("gelu_tanh" if layer.integer(0) else "gelu"), layer.x)


def dropout(layer: Context) -> str:
    return lowering.scaled(layer.graph, layer.x, layer.number(0, 1))


def power(layer: Context) -> str:
    x = lowering.scaled(layer.graph, layer.x, layer.number(1, 1), layer.number(2))
    exponent = layer.number(0, 1)
    return x if exponent == 1 else layer.graph.add(Activation("power", exponent), x)


def unary_op(layer: Context) -> str:
    if layer.integer(0) == _LOG10:
        return lowering.scaled(layer.graph, layer.graph.add(Activation("log"), layer.x), 1 / math.log(10))
    return layer.graph.add(UNARY_OPERATIONS[layer.choice(0, "operation", tuple(UNARY_OPERATIONS))], layer.x)


def binary_op(layer: Context) -> str:
    kind = OPERATIONS[layer.choice(0, "operation", range(len(OPERATIONS)))]
    with_scalar = bool(layer.integer(1))
    if len(layer.entry.inputs) != (1 if with_scalar else 2):
        raise ModelError("it needs two inputs, or one and a scalar")
    if not with_scalar:
        a, b = layer.entry.inputs
        a, b = _raised(layer, a, b), _raised(layer, b, a)
    elif function := _with_scalar(kind, layer.number(2)):
        return layer.graph.add(function, layer.x)
    else:
        a, b = layer.x, lowering.constant(layer.graph, [layer.number(2)])
    return _combined(layer, kind[2:], b, a) if kind.startswith("r-") else _combined(layer, kind, a, b)


def _combined(layer: Context, kind: str, a: str, b: str) -> str:
    graph = layer.graph
    if kind == "floor_divide":
        return graph.add(Activation("floor"), lowering.combine(graph, "div", a, b))
    if kind == "remainder":  # to the nearest multiple, as C's
        times = graph.add(Activation("round"), lowering.combine(graph, "div", a, b))
        return lowering.combine(graph, "sub", a, lowering.combine(graph, "mul", times, b))
    if kind == "logaddexp":
        high, low = (lowering.combine(graph, end, a, b) for end in ("max", "min"))
        return lowering.combine(
            graph, "add", graph.add(Activation("softplus"), lowering.combine(graph, "sub", low, high)), high
        )
    return lowering.combine(graph, kind, a, b)


def _with_scalar(kind: str, value: float) -> Activation | None:
    if kind == "div":
        if abs(value) < _SMALLEST_DIVISOR:
            raise ModelError("it divides by zero")
        kind, value = "mul", 1 / value
    functions = {
        "add": Activation("affine", 1.0, value),
        "sub": Activation("affine", 1.0, -value),
        "r-sub": Activation("affine", -1.0, value),
        "mul": Activation("affine", value),
        "max": Activation("clip", value, -LOWEST),
        "min": Activation("clip", LOWEST, value),
        "pow": Activation("power", value),
    }
    return functions.get(kind)


def exp(layer: Context) -> str:
    x = lowering.scaled(layer.graph, layer.x, layer.number(1, 1), layer.number(2))
    return layer.graph.add(Activation("exp"), lowering.scaled(layer.graph, x, _log_of_base(layer)))


def log(layer: Context) -> str:
    x = lowering.scaled(layer.graph, layer.x, layer.number(1, 1), layer.number(2))
    return lowering.scaled(layer.graph, layer.graph.add(Activation("log"), x), 1 / _log_of_base(layer))


def _log_of_base(layer: Context) -> float:
    if (base := layer.number(0, -1)) != -1 and (base <= 0 or base == 1):
        raise ModelError(f"its base is {base:g}")
    return 1.0 if base == -1 else math.log(base)


def celu(layer: Context) -> str:
    if (alpha := layer.number(0, 1)) < _SMALLEST_DIVISOR:
        raise UnsupportedError(f"its alpha is {alpha:g}; it must be positive")
    return layer.graph.add(Activation("elu", 1.0, alpha), lowering.scaled(layer.graph, layer.x, 1 / alpha))


def gated(layer: Context) -> str:
    axis = layer.axis(layer.integer(0))
    half = layer.shape[axis] // 2
    value, gate = (
        lowering.cut(layer.graph, layer.x, axis, range(start, start + half)) for start in (0, half)
    )
    return lowering.combine(layer.graph, "mul", value, layer.graph.add(Activation("sigmoid"), gate))


def _raised(layer: Context, x: str, other: str) -> str:
    """`x` with the rank of `other`. ncnn lines up the outer axes, unless a vector fits only the innermost."""
    shape, target = layer.graph.shape(x), layer.graph.shape(other)
    if len(shape) == 1 and shape[0] != target[0]:
        return x
    return layer.reshaped(x, shape + (1,) * (len(target) - len(shape)))


def eltwise(layer: Context) -> str:
    kind = ("mul", "add", "max")[layer.choice(0, "operation", range(3))]
    terms = list(layer.entry.inputs)
    if len(set(map(layer.graph.shape, terms))) > 1:
        raise ModelError("its inputs differ in shape")
    if kind == "add" and (factors := layer.numbers(1)):
        if len(factors) != len(terms):
            raise ModelError(f"{len(factors)} coefficients do not match {len(terms)} inputs")
        terms = [
            lowering.scaled(layer.graph, term, factor) for term, factor in zip(terms, factors, strict=True)
        ]
    return lowering.combine(layer.graph, kind, *terms)


def batch_norm(layer: Context) -> str:
    channels = (layer.positive(0, "the channel count"),)
    weights = {role: layer.cursor.raw(channels) for role in ("scale", "mean", "variance", "bias")}
    return layer.graph.add(ops.BatchNorm(layer.number(1)), layer.x, weights=weights)


def scale(layer: Context) -> str:
    if layer.integer(0) == AUTOMATIC:
        if len(layer.entry.inputs) != 2 or layer.integer(1):
            raise UnsupportedError("a scale that is computed needs two inputs and no bias")
        return layer.graph.add(ops.Binary("mul"), layer.x, _raised(layer, layer.entry.inputs[1], layer.x))
    channels = (layer.positive(0, "the channel count"),)
    weights = {"scale": layer.cursor.raw(channels)}
    if layer.integer(1):
        weights["bias"] = layer.cursor.raw(channels)
    return layer.graph.add(ops.Affine(), layer.x, weights=weights)


def bias(layer: Context) -> str:
    values = layer.cursor.raw((layer.positive(0, "the channel count"),))
    weights = {"scale": lowering.filled(values.size, 1.0), "bias": values}
    return layer.graph.add(ops.Affine(), layer.x, weights=weights)


def prelu(layer: Context) -> str:
    slopes, channels = layer.cursor.raw((layer.positive(0, "the slope count"),)), layer.shape[0]
    if slopes.size == 1:
        slopes = lowering.derived(slopes, (channels,), "repeat", lambda slope: slope.repeat(channels))
    return lowering.prelu(layer.graph, layer.x, slopes, 0)
