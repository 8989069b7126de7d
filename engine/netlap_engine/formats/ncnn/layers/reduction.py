"""Softmax, reductions and the normalisations that are built from them."""

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import Context

_NEGATE, _ABS, _SQUARE = ops.Activation("affine", -1.0), ops.Activation("abs"), ops.Activation("power", 2.0)
# For each operation: the function applied before, the reduction, and the function applied after.
REDUCTIONS = {
    0: (None, "sum", None),
    1: (_ABS, "sum", None),
    2: (_SQUARE, "sum", None),
    3: (None, "mean", None),
    4: (None, "max", None),
    5: (_NEGATE, "max", _NEGATE),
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
    layer.choice(0, "region", (0,))
    layer.image()
    if layer.integer(1, 5) % 2 == 0:
        raise UnsupportedError("an even size is not supported")
    alpha, beta, bias = layer.number(2, 1), layer.number(3, 0.75), layer.number(4, 1)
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
    return _standardised(layer, layer.image()[0], 0)


def group_norm(layer: Context) -> str:
    return _standardised(layer, layer.positive(0, "the group count", 1), 1)
