"""Matrix products."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.einsum import einsum
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.products import INT8, add_product
from netlap_engine.formats.ncnn.layers.widening import Matrices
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
    constant_a, constant_b, constant_c = _constants(layer)

    def matrix(constant: Weight | None, transposed_key: int) -> str:
        if constant is None and not inputs:
            raise ModelError("it has too few inputs")
        x = layer.constant(constant) if constant else _as_matrix(layer, inputs.pop(0))
        return lowering.swap_last_two(graph, x) if layer.integer(transposed_key) else x

    a, beta = matrix(constant_a, 2), layer.number(1, 1)
    is_bias = constant_b is not None and constant_c is not None and len(constant_c.shape) == 1 and beta == 1
    if constant_b is None:
        result = graph.add(ops.MatMul(), a, matrix(None, 3))
    else:
        if not layer.integer(3):
            constant_b = lowering.derived(constant_b, constant_b.shape[::-1], "transposed", np.transpose)
        weights = {"weight": constant_b, **({"bias": constant_c} if is_bias and constant_c else {})}
        result = graph.add(ops.Linear(layer.integer(8)), a, weights=weights)
    if not is_bias and (
        c := layer.constant(constant_c) if constant_c else _addend(layer, inputs, graph.shape(result))
    ):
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


def _constants(layer: Context) -> tuple[Weight | None, Weight | None, Weight | None]:
    """Gemm's A, B and C, as the file has them. The scales of the first two follow all three."""
    matrices, found, scales = Matrices.of(layer, 18, may_be_packed=True), {}, []
    for name, key, transposed_key, size_keys in (("A", 4, 2, (7, 9)), ("B", 5, 3, (9, 8))):
        if layer.integer(key):
            step = -1 if layer.integer(transposed_key) else 1
            found[name] = matrices.read(tuple(layer.positive(each, "a size") for each in size_keys)[::step])
            scales.append((layer.integer(7), 1)[::step] if name == "A" else (1, 1))
    c = None
    if layer.integer(6) and (kind := layer.choice(10, "broadcast of C", range(-1, 5))) >= 0:
        keys = ((), (7,), (7,), (7, 8), (8,))[kind]
        shape = tuple(layer.positive(key, "a size") for key in keys)
        c = layer.cursor.tagged(shape if kind == 4 else (*shape, 1, 1)[:2])
    found = dict(zip(found, matrices.widened(list(found.values()), scales), strict=True))
    return found.get("A"), found.get("B"), c


def _addend(layer: Context, inputs: list[str], product: Shape) -> str | None:
    rows, columns = product
    if not inputs:
        return None
    shape = layer.graph.shape(inputs[0])
    if len(shape) > 2:
        raise ModelError(f"C must be a vector or a matrix, not {format_shape(shape)}")
    return layer.reshaped(inputs[0], (rows, 1)) if shape == (rows,) and rows != columns else inputs[0]


def einsum_(layer: Context) -> str:
    """Its equation is text, or a list of character codes. A scalar result is a vector of one."""
    written = layer.entry.values.get(0, "")
    codes = layer.integers(0) if not isinstance(written, str) else list(written.encode())
    equation = "".join(chr(code) if 0 < code < 128 else "?" for code in codes)
    result = einsum(layer.graph, equation, *layer.entry.inputs)
    return layer.reshaped(result, layer.graph.shape(result) or (1,))
