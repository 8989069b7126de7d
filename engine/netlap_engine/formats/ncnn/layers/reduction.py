"""Softmax, reductions and the normalisations that are built from them."""

import math

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.graph import format_shape
from netlap_engine.weights import Weight

_NEGATE, _ABS, _SQUARE = ops.Activation("affine", -1.0), ops.Activation("abs"), ops.Activation("power", 2.0)
# For each operation: the function applied before, the reduction, and the function applied after.
REDUCTIONS = {
    0: (None, "sum", None),
    1: (_ABS, "sum", None),
    2: (_SQUARE, "sum", None),
    3: (None, "mean", None),
    4: (None, "max", None),
    5: (_NEGATE, "max", _NEGATE),
    6: (None, "prod", None),
    7: (_ABS, "sum", None),
    8: (_SQUARE, "sum", ops.Activation("sqrt")),
    9: (None, "sum", ops.Activation("log")),
    10: (ops.Activation("exp"), "sum", ops.Activation("log")),
}
_TOO_OLD = "it comes from a converter that numbered axes differently; like ncnn, we need it converted again"


def softmax(layer: Context) -> str:
    if layer.integer(0) and not layer.integer(1):
        raise UnsupportedError(_TOO_OLD)
    return layer.graph.add(ops.Softmax(layer.axis(layer.integer(0))), layer.x)


def reduction(layer: Context) -> str:
    graph, shape, x = layer.graph, layer.shape, layer.x
    before, kind, after = REDUCTIONS[layer.choice(0, "operation", tuple(REDUCTIONS))]
    if layer.integers(3) and not layer.integer(5):
        raise UnsupportedError(_TOO_OLD)
    axes = range(len(shape)) if layer.integer(1, 1) else sorted(set(map(layer.axis, layer.integers(3))))
    if not axes:
        raise ModelError("it names no axis to reduce")
    x = graph.add(ops.Reduce(kind, tuple(axes)), graph.add(before, x) if before else x)
    x = lowering.scaled(graph, graph.add(after, x) if after else x, layer.number(2, 1))
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    return x if layer.integer(4) else layer.reshaped(x, kept or (1,))


def lrn(layer: Context) -> str:
    within_channel = layer.choice(0, "region", (0, 1))
    layer.image()
    if layer.integer(1, 5) % 2 == 0:
        raise UnsupportedError("an even size is not supported")
    alpha, beta, bias = layer.number(2, 1), layer.number(3, 0.75), layer.number(4, 1)
    if within_channel:
        graph, size = layer.graph, layer.positive(1, "the size", 5)
        window = ops.Window((size, size), pads=(size // 2,) * 4)
        means = graph.add(ops.Pool("mean", window, count_padding=True), graph.add(_SQUARE, layer.x))
        factors = graph.add(ops.Activation("power", -beta), lowering.scaled(graph, means, alpha, bias))
        return lowering.combine(graph, "mul", layer.x, factors)
    return lowering.local_response_norm(layer.graph, layer.x, 0, layer.integer(1, 5), alpha, beta, bias)


def _standardised(layer: Context, groups: int, channels_key: int) -> str:
    """The parameter after the channel count is epsilon, and the next says whether there are weights."""
    x = lowering.standardise(layer.graph, layer.x, groups, layer.number(channels_key + 1, 0.001))
    if not layer.integer(channels_key + 2, 1):
        return x
    channels = (layer.positive(channels_key, "the channel count"),)
    weights = {role: layer.cursor.raw(channels) for role in ("scale", "bias")}
    return layer.graph.add(ops.Affine(), x, weights=weights)


def instance_norm(layer: Context) -> str:
    return _standardised(layer, layer.shape[0] if len(layer.shape) == 4 else layer.image()[0], 0)


def group_norm(layer: Context) -> str:
    return _standardised(layer, layer.positive(0, "the group count", 1), 1)


def _inner_size(layer: Context) -> int:
    """How many values are normalised together."""
    shape = layer.shape
    size = layer.integer(0) or math.prod(shape[-2:] if len(shape) > 2 else shape[-1:])
    if size not in (math.prod(shape[axis:]) for axis in range(len(shape))):
        raise ModelError(f"the inner axes of {format_shape(shape)} do not hold {size} values")
    return size


def layer_norm(layer: Context) -> str:
    shape, size = layer.shape, _inner_size(layer)
    weights: dict[str, Weight]
    if layer.integer(2, 1):
        weights = {role: layer.cursor.raw((size,)) for role in ("scale", "bias")}
    else:
        weights = {"scale": lowering.filled(size, 1.0)}
    x = layer.x if size == shape[-1] else layer.reshaped(layer.x, (math.prod(shape) // size, size))
    return layer.reshaped(layer.graph.add(ops.LayerNorm(layer.number(1, 0.001)), x, weights=weights), shape)


def rms_norm(layer: Context) -> str:
    shape, size = layer.shape, _inner_size(layer)
    x = layer.reshaped(layer.x, (math.prod(shape) // size, size))
    x = lowering.rms_norm(layer.graph, x, (1,), layer.number(1, 0.001))
    if layer.integer(2, 1):
        x = layer.graph.add(ops.Affine(1), x, weights={"scale": layer.cursor.raw((size,))})
    return layer.reshaped(x, shape)


def cumulative_sum(layer: Context) -> str:
    return layer.graph.add(ops.CumSum(layer.axis(layer.integer(0)) if len(layer.shape) > 1 else 0), layer.x)
