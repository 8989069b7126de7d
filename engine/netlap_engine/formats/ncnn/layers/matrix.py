"""Matrix products, attention and layer normalisation."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.products import INT8, add_product
from netlap_engine.graph import format_shape
from netlap_engine.weights import Shape, Weight


def inner_product(layer: Context) -> str:
    outputs = layer.positive(0, "the output count")
    inputs, left = divmod(layer.positive(2, "the weight count"), outputs)
    by_rows = len(layer.shape) == 2 and layer.shape[1] == inputs
    if left or not (by_rows or inputs == math.prod(layer.shape)):
        raise ModelError(
            f"{layer.integer(2):,} weights do not make {outputs} outputs "
            f"of a {format_shape(layer.shape)} input"
        )
    weights = {"weight": layer.cursor.tagged((outputs, inputs), has_scales=bool(layer.integer(INT8)))}
    if layer.integer(1):
        weights["bias"] = layer.cursor.raw((outputs,))
    op = ops.Linear(outputs) if by_rows else ops.Dense((outputs,))
    return add_product(layer, op, layer.x, weights)


def mat_mul(layer: Context) -> str:
    graph, (a, b) = layer.graph, layer.entry.inputs
    if len(graph.shape(b)) > 1 and layer.integer(0):
        b = lowering.swap_last_two(graph, b)
    return lowering.mat_mul(graph, a, b, scalar=(1,))


def gemm(layer: Context) -> str:
    """alpha * (A B + beta * C). Each operand is a constant or the next input, and C may be absent."""
    graph, inputs = layer.graph, list(layer.entry.inputs)

    def matrix(constant_key: int, transposed_key: int, *size_keys: int) -> str:
        transposed = bool(layer.integer(transposed_key))
        if layer.integer(constant_key):
            shape = tuple(layer.positive(key, "a size") for key in size_keys)[:: -1 if transposed else 1]
            x = graph.add(ops.Constant(shape), weights={"value": layer.cursor.tagged(shape)})
        elif inputs:
            x = _as_matrix(layer, inputs.pop(0))
        else:
            raise ModelError("it has too few inputs")
        return lowering.swap_last_two(graph, x) if transposed else x

    a = matrix(4, 2, 7, 9)
    beta = layer.number(1, 1)
    if layer.integer(5):
        weights = {"weight": _filters(layer)}
        row_of_c = bool(layer.integer(6)) and layer.integer(10) == 4 and beta == 1
        if row_of_c:
            weights["bias"] = layer.cursor.tagged((layer.integer(8),))
        result = graph.add(ops.Linear(layer.integer(8)), a, weights=weights)
    else:
        row_of_c = False
        result = graph.add(ops.MatMul(), a, matrix(5, 3, 9, 8))
    if not row_of_c and (c := _addend(layer, inputs, graph.shape(result))):
        result = graph.add(ops.Binary("add"), result, lowering.scaled(graph, c, beta))
    result = lowering.scaled(graph, result, layer.number(0, 1))
    if layer.integer(14):
        result = lowering.swap_last_two(graph, result)
    rows, columns = graph.shape(result)
    return layer.reshaped(result, (rows, 1, columns)) if layer.integer(11) else result


def _as_matrix(layer: Context, x: str) -> str:
    shape = layer.graph.shape(x)
    if len(shape) not in (2, 3) or shape[1:-1] not in ((), (1,)):
        raise UnsupportedError(f"it needs a matrix, not {format_shape(shape)}")
    return layer.reshaped(x, (shape[0], shape[-1]))


def _filters(layer: Context) -> Weight:
    """Gemm's constant B with a row for each output."""
    shape = (layer.positive(8, "N"), layer.positive(9, "K"))
    if layer.integer(3):
        return layer.cursor.tagged(shape)
    return lowering.derived(layer.cursor.tagged(shape[::-1]), shape, "transposed", np.transpose)


def _addend(layer: Context, inputs: list[str], product: Shape) -> str | None:
    rows, columns = product
    if layer.integer(6):
        if (kind := layer.choice(10, "broadcast of C", range(-1, 5))) < 0:
            return None
        shape = ((1, 1), (rows, 1), (rows, 1), product, (1, columns))[kind]
        return layer.graph.add(ops.Constant(shape), weights={"value": layer.cursor.tagged(shape)})
    if not inputs:
        return None
    shape = layer.graph.shape(inputs[0])
    if len(shape) > 2:
        raise ModelError(f"C must be a vector or a matrix, not {format_shape(shape)}")
    return layer.reshaped(inputs[0], (rows, 1)) if shape == (rows,) and rows != columns else inputs[0]


def layer_norm(layer: Context) -> str:
    shape = layer.shape
    size = layer.integer(0) or math.prod(shape[-2:] if len(shape) > 2 else shape[-1:])
    if size not in (math.prod(shape[axis:]) for axis in range(len(shape))):
        raise ModelError(f"the inner axes of {format_shape(shape)} do not hold {size} values")
    weights: dict[str, Weight]
    if layer.integer(2, 1):
        weights = {role: layer.cursor.raw((size,)) for role in ("scale", "bias")}
    else:
        weights = {"scale": lowering.filled(size, 1.0)}
    x = layer.x if size == shape[-1] else layer.reshaped(layer.x, (math.prod(shape) // size, size))
    return layer.reshaped(layer.graph.add(ops.LayerNorm(layer.number(1, 0.001)), x, weights=weights), shape)


def multi_head_attention(layer: Context) -> str:
    """The inputs are queries, keys and values, the last given standing for the rest; then maybe a mask."""
    graph, inputs = layer.graph, list(layer.entry.inputs)
    width, heads = layer.positive(0, "the width"), layer.positive(1, "the head count", 1)
    mask = inputs.pop() if layer.integer(5) and len(inputs) > 1 else None
    if width % heads:
        raise ModelError(f"{heads} heads do not divide the width {width}")
    if len(inputs) > 3 or any(len(graph.shape(x)) != 2 for x in inputs):
        raise ModelError("it needs up to three inputs with a row for each token")
    query, key, value = (*inputs, inputs[-1], inputs[-1])[:3]
    query_width = layer.positive(2, "the weight count") // width

    def project(x: str, outputs: int, size: int) -> str:
        if size != graph.shape(x)[1]:
            raise ModelError(f"its weights suit a width of {size}, not {graph.shape(x)[1]}")
        weights = {"weight": layer.cursor.tagged((outputs, size)), "bias": layer.cursor.raw((outputs,))}
        return graph.add(ops.Linear(outputs), x, weights=weights)

    def by_head(x: str, order: tuple[int, ...]) -> str:
        return graph.add(ops.Transpose(order), layer.reshaped(x, (graph.shape(x)[0], heads, width // heads)))

    factor = layer.number(6, 1 / math.sqrt(width // heads))
    queries = by_head(lowering.scaled(graph, project(query, width, query_width), factor), (1, 0, 2))
    keys = by_head(project(key, width, layer.integer(3, width)), (1, 2, 0))
    values = by_head(project(value, width, layer.integer(4, width)), (1, 0, 2))
    scores = graph.add(ops.MatMul(), queries, keys)
    if mask:
        scores = graph.add(ops.Binary("add"), scores, mask)
    mixed = graph.add(ops.MatMul(), graph.add(ops.Softmax(2), scores), values)
    mixed = layer.reshaped(graph.add(ops.Transpose((1, 0, 2)), mixed), (graph.shape(query)[0], width))
    return project(mixed, query_width, width)
