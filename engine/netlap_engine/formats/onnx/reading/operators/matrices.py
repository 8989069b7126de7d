"""Matrix products and attention."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Known
from netlap_engine.formats.einsum import einsum
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Weight


def _times_weight(node: Context, x: str, weights: dict[str, Weight]) -> str:
    *rows, _ = node.graph.shape(x)
    outputs = weights["weight"].shape[0]
    op = ops.Dense((*rows, outputs)) if math.prod(rows) == 1 else ops.Linear(outputs)
    return node.graph.add(op, x, weights=weights)


def _transposed_filters(node: Context) -> Weight:
    return node.filters("transposed", np.transpose, axis=1)


@translates("MatMul", inputs=2)
def _matmul(node: Context) -> str:
    require(bool(node.shape(0) and node.shape(1)), "it cannot multiply scalars")
    if node.dtype() != "float32":
        raise UnsupportedError(f"it multiplies {node.dtype()}; of integers, MatMulInteger's are supported")
    if node.is_known(1) and len(node.shape(1)) == 2:
        return _times_weight(node, node.tensor(), {"weight": _transposed_filters(node)})
    return lowering.mat_mul(node.graph, node.tensor(0), node.tensor(1))


@translates("Einsum", inputs=None, equation=ANY)
def _einsum(node: Context) -> str:
    return einsum(node.graph, node["equation"], *map(node.tensor, range(node.count)))


@translates("Gemm", inputs=3, alpha=ANY, beta=ANY, transA=(0, 1), transB=(0, 1))
def _gemm(node: Context) -> str:
    require(len(node.shape(0)) >= 1 and len(node.shape(1)) == 2, "its second input must be a matrix")
    graph, a = node.graph, node.tensor()
    if node["transA"] and len(node.shape()) > 1:
        a = lowering.swap_last_two(graph, a)
    if node.is_known(1):
        weights = {"weight": node.filters() if node["transB"] else _transposed_filters(node)}
        outputs = weights["weight"].shape[0]
        has_bias = node.has(2) and node.is_known(2) and node.shape(2) in ((outputs,), (1, outputs))
        if has_bias and node["alpha"] == node["beta"] == 1:
            return _times_weight(node, a, weights | {"bias": node.vector(2)})
        product = _times_weight(node, a, weights)
    else:
        b = lowering.swap_last_two(graph, node.tensor(1)) if node["transB"] else node.tensor(1)
        product = lowering.mat_mul(graph, a, b)
    product = lowering.scaled(graph, product, node["alpha"])
    if not node.has(2) or node["beta"] == 0:
        return product
    return _add_into(node, product, lowering.scaled(graph, node.tensor(2), node["beta"]))


def _add_into(node: Context, x: str, term: str) -> str:
    total, shape = node.combine("add", x, term), node.graph.shape
    require(shape(total) == shape(x), f"cannot add {format_shape(shape(term))} to {format_shape(shape(x))}")
    return total


@translates("Attention", inputs=4, scale=ANY, q_num_heads=ANY, kv_num_heads=ANY)
def _attention(node: Context) -> str:
    graph = node.graph
    query, key, value = (_by_head(node, i, "kv_num_heads" if i else "q_num_heads") for i in range(3))
    batch, heads, length, width = graph.shape(query)
    key, value = (_for_each_head(node, each, heads) for each in (key, value))
    query = lowering.scaled(graph, query, node.get("scale", width**-0.5))
    scores = graph.add(ops.MatMul(), query, lowering.swap_last_two(graph, key))
    if node.has(3):
        mask = _added_mask(node, graph.shape(scores)[-1])
        scores = _add_into(node, scores, mask)
    result = graph.add(ops.MatMul(), graph.add(ops.Softmax(3), scores), value)
    if node.has(3) and not (node.is_known(3) and _shows_each_query_a_key(node.known(3))):
        best = graph.add(ops.Reduce("max", (len(graph.shape(mask)) - 1,)), mask)
        result = node.where(
            node.combine("equal", best, node.like(best, -math.inf)), node.like(best, 0), result
        )
    if len(node.shape()) == 4:
        return result
    merged = (batch, length, heads * graph.shape(value)[3])
    return lowering.reshape(graph, graph.add(ops.Transpose((0, 2, 1, 3)), result), merged)


def _for_each_head(node: Context, x: str, heads: int) -> str:
    """Neighbouring heads may share their keys and values."""
    batch, own, length, width = node.graph.shape(x)
    require(heads % own == 0, f"{own} heads of keys do not divide {heads} heads")
    if own == heads:
        return x
    x = lowering.reshape(node.graph, x, (batch, own, 1, length, width))
    x = lowering.broadcast(node.graph, x, (batch, own, heads // own, length, width))
    return lowering.reshape(node.graph, x, (batch, heads, length, width))


def _added_mask(node: Context, keys: int) -> str:
    """Keys beyond its columns are hidden."""
    mask, shape = node.tensor(3), node.shape(3)
    require(bool(shape) and shape[-1] <= keys, "its mask has more columns than there are keys")
    if node.dtype(3) == "bool":
        mask = node.where(mask, *(lowering.constant(node.graph, each) for each in (0, -math.inf)))
    pads = (*[(0, 0)] * (len(shape) - 1), (0, keys - shape[-1]))
    return node.graph.add(ops.Pad(pads, -math.inf), mask) if shape[-1] < keys else mask


def _shows_each_query_a_key(mask: Known) -> bool:
    return bool((mask if mask.dtype == bool else ~np.isneginf(mask)).any(-1).all())


def _by_head(node: Context, index: int, attribute: str) -> str:
    """An input as (batch, heads, length, width)."""
    shape = node.shape(index)
    if len(shape) == 4:
        return node.tensor(index)
    heads = node[attribute]
    require(len(shape) == 3 and heads >= 1, f"cannot split {format_shape(shape)} into {heads} heads")
    split = lowering.reshape(node.graph, node.tensor(index), (*shape[:2], heads, shape[2] // heads))
    return node.graph.add(ops.Transpose((0, 2, 1, 3)), split)
