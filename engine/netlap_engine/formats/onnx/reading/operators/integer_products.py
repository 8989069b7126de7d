"""Products of eight-bit codes: those of dynamic quantisation, and the QLinear ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Known
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.operators.quantization import to_codes
from netlap_engine.formats.onnx.reading.operators.windows import WINDOW, each_image, padded_window, with_rows
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.ops.checks import require
from netlap_engine.weights import Stored, Weight

_EXACT_TERMS = 256  # float32 holds every sum of this many products of bytes


def _zero_of_codes(node: Context) -> str:
    require(node.dtype() in ("int8", "uint8"), f"it multiplies int8 or uint8, not {node.dtype()}")
    return node.tensor(2) if node.has(2) else lowering.constant(node.graph, 0, node.dtype())


def _by_filters(node: Context, rows: Known, spare_axes: int, product: Callable[[Weight], str]) -> str:
    """`rows` are the second input, a filter in each. `spare_axes` follow the filters' in the result.

    Codes less their zero may not fit a byte. Then they lose only the middle of their range, and the rest
    of the zero point multiplies the sum under each filter.
    """
    require(rows.dtype.name in ("int8", "uint8"), f"it multiplies int8 or uint8, not {rows.dtype}")
    require(rows.size > 0, "its second input is empty")
    zeros = node.known(3).astype(np.int16).ravel() if node.has(3) else np.zeros(1, np.int16)
    require(zeros.size in (1, len(rows)), f"it has {zeros.size} zero points for {len(rows)} filters")
    key = node.key(1), node.has(3) and node.key(3), rows.shape
    if rows.dtype == np.int8 and not zeros.any():
        return product(Stored(rows, key))
    centred = rows - zeros.reshape(-1, *[1] * (rows.ndim - 1))
    if centred.min() >= -128 and centred.max() <= 127:
        return product(Stored(centred.astype(np.int8), key))
    middle = 128 * (rows.dtype == np.uint8)
    sums = product(Stored((rows.astype(np.int16) - middle).astype(np.int8), key))
    ones = (len(rows) if node.get("group", 1) > 1 else 1, *rows.shape[1:])
    under = product(Stored(np.broadcast_to(np.int8(1), ones), ("ones", ones)))
    rest = lowering.constant(node.graph, (middle - zeros).reshape(-1, *[1] * spare_axes), "int32")
    return node.combine("add", sums, node.combine("mul", under, rest))


@translates("MatMulInteger", inputs=4)
def _mat_mul(node: Context) -> str:
    require(bool(node.shape(0) and node.shape(1)), "it cannot multiply scalars")
    constant_filters = len(node.shape(1)) == 2 and all(node.is_known(i) for i in (1, 3) if node.has(i))
    if not constant_filters or (node.has(2) and set(node.shape(2)) - {1}):
        return _in_float(node)
    x, zero = node.tensor(), _zero_of_codes(node)

    def product(weight: Weight) -> str:
        return node.graph.add(ops.IntegerLinear(weight.shape[0]), x, zero, weights={"weight": weight})

    return _by_filters(node, node.known(1).T, 0, product)


def _in_float(node: Context) -> str:
    """In pieces that are short enough to be exact."""
    graph, (a, b) = node.graph, (node.cast(node.tensor(index)) for index in (0, 1))
    if node.has(2):
        by_row = (*node.shape(2), 1) if len(node.shape(2)) == 1 < len(node.shape()) else node.shape(2)
        a = node.combine("sub", a, lowering.reshape(graph, node.cast(node.tensor(2)), by_row))
    if node.has(3):
        b = node.combine("sub", b, node.cast(node.tensor(3)))
    depth, axis = node.shape()[-1], max(len(node.shape(1)) - 2, 0)
    require(
        node.shape(1)[axis] == depth,
        f"it cannot multiply rows of {depth} by columns of {node.shape(1)[axis]}",
    )
    sums = []
    for first in range(0, depth, _EXACT_TERMS):
        terms = range(first, min(first + _EXACT_TERMS, depth))
        parts = lowering.cut(graph, a, len(node.shape()) - 1, terms), lowering.cut(graph, b, axis, terms)
        sums.append(node.cast(lowering.mat_mul(graph, *parts), "int32"))
    return node.combine("add", *sums)


@translates("ConvInteger", inputs=4, group=ANY, **WINDOW)
def _conv(node: Context) -> str:
    window, zero = padded_window(node, node.shape(1)[2:]), _zero_of_codes(node)
    if set(node.graph.shape(zero)) - {1}:
        raise UnsupportedError("its input can have one zero point, not one for each channel")

    def product(weight: Weight) -> str:
        op = ops.IntegerConv(weight.shape[0], window, node["group"])
        return each_image(node, lambda x: node.graph.add(op, x, zero, weights={"weight": weight}))

    return _by_filters(node, with_rows(node.known(1)), len(node.shape()) - 2, product)


@translates("QLinearMatMul", inputs=8)
@translates("QLinearConv", inputs=9, group=ANY, **WINDOW)
def _requantized(node: Context) -> str:
    """The inputs are codes, scale and zero point of each operand, then the result's two, and a bias."""
    names, graph, is_conv = node.operation.inputs, node.graph, node.operation.type == "QLinearConv"
    bare = replace(node, operation=replace(node.operation, inputs=(names[0], names[3], names[2], names[5])))
    sums = _conv(bare) if is_conv else _mat_mul(bare)
    assert isinstance(sums, str)

    def spread(index: int, spare_axes: int) -> str:
        x = node.tensor(index)
        return (
            lowering.reshape(graph, x, (*graph.shape(x), *[1] * spare_axes))
            if len(graph.shape(x)) == 1 and graph.shape(x)[0] > 1
            else x
        )

    by_filter = (len(node.shape()) - 2) * is_conv
    if node.has(8):
        sums = node.combine("add", sums, spread(8, by_filter))
    factor = node.combine("div", node.combine("mul", spread(1, 1), spread(4, by_filter)), node.tensor(6))
    return to_codes(node, node.combine("mul", node.cast(sums), factor), node.tensor(7), node.dtype(7))
