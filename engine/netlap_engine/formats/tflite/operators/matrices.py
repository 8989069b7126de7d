"""Matrix products, reductions and normalisation."""

import math

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Weight

_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max"}


def times_weight(node: Context, x: str, weights: dict[str, Weight]) -> str:
    *rows, _ = node.graph.shape(x)
    outputs = weights["weight"].shape[0]
    op = ops.Dense((*rows, outputs)) if math.prod(rows) == 1 else ops.Linear(outputs)
    return node.graph.add(op, x, weights=weights)


@translates("FULLY_CONNECTED")
def _fully_connected(node: Context) -> str:
    shape, (_, depth) = node.shape(), node.shape(1, 2)
    if node["weights_format"]:
        raise UnsupportedError("shuffled weights are not supported")
    require(depth > 0 and math.prod(shape) % depth == 0, f"{format_shape(shape)} has no rows of {depth}")
    x = node.reshape(
        node.tensor(), (*shape[:-1], depth) if node["keep_num_dims"] else (math.prod(shape) // depth, depth)
    )
    if node.is_known(1) and (not node.has(2) or node.is_known(2)):
        return node.activated(times_weight(node, x, {"weight": node.filters(1, (0, 1)), **node.bias(2)}))
    product = lowering.mat_mul(node.graph, x, node.tensor(1, (1, 0)))
    return node.activated(node.combine("add", product, node.tensor(2)) if node.has(2) else product)


@translates(*_REDUCTIONS)
def _reduce(node: Context) -> Computed:
    order, axes = node.order(0), set(map(node.axis, node.integers(1)))
    x = node.tensor(0, order)
    if axes:
        x = node.graph.add(
            ops.Reduce(_REDUCTIONS[node.operation.type], tuple(sorted(map(order.index, axes)))), x
        )
    if node["keep_dims"]:
        return Computed(x, order)
    kept = [axis for axis in order if axis not in axes]
    return Computed(
        node.reshape(x, [node.shape()[axis] for axis in kept]), tuple(map(sorted(kept).index, kept))
    )
