"""Matrix products."""

import math

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import file_order
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape, Weight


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
    rows = shape[:-1] if node["keep_num_dims"] else (math.prod(shape) // depth,)
    x, has_known_bias = node.reshape(node.tensor(), (*rows, depth)), not node.has(2) or node.is_known(2)
    if node.is_known(1) and has_known_bias:
        return node.activated(times_weight(node, x, {"weight": node.filters(1, (0, 1)), **node.bias(2)}))
    product = lowering.mat_mul(node.graph, x, node.tensor(1, (1, 0)))
    if has_known_bias and (bias := node.bias(2)):
        weights = {"scale": lowering.filled(bias["bias"].size, 1.0), **bias}
        product = node.graph.add(ops.Affine(len(rows)), product, weights=weights)
    return node.activated(product if has_known_bias else node.combine("add", product, node.tensor(2)))


@translates("BATCH_MATMUL")
def _batch_mat_mul(node: Context) -> str:
    left = node.tensor(0, _matrices(node, 0, node["adj_x"]))
    if node.is_known(1) and len(node.shape(1)) == 2:
        return times_weight(node, left, {"weight": node.filters(1, _matrices(node, 1, not node["adj_y"]))})
    return node.graph.add(ops.MatMul(), left, node.tensor(1, _matrices(node, 1, node["adj_y"])))


def _matrices(node: Context, index: int, transposed: bool) -> Shape:
    require(len(node.shape(index)) >= 2, f"input {index} holds no matrices")
    *batch, rows, columns = file_order(len(node.shape(index)))
    return (*batch, columns, rows) if transposed else (*batch, rows, columns)
