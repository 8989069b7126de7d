"""QuantizeLinear and DequantizeLinear. A pair of them on a computed tensor is one Quantize."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from netlap_engine import ops
from netlap_engine.errors import NetlapWarning
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Coded, Known
from netlap_engine.formats.onnx.reading.context import Context, Value, Values
from netlap_engine.formats.onnx.reading.model import Operation
from netlap_engine.formats.onnx.reading.registry import ANY, folds, translates
from netlap_engine.formats.onnx.reading.tensors import FLOAT_TYPES, numpy_type
from netlap_engine.graph import Graph, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.passes.grids import known_grids
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Quantized

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOVE_CODES = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_QUANTIZE = {"axis": ANY, "block_size": ANY, "saturate": ANY, "output_dtype": ANY}  # saturate is for float8
_DEQUANTIZE = {"axis": ANY, "block_size": ANY, "output_dtype": (onnx.TensorProto.UNDEFINED, *FLOAT_TYPES)}


def _spread(node: Context, index: int) -> Value:
    """A scale or a zero point, such that it broadcasts over the first input."""
    value, shape, own = node.value(index), node.shape(), node.shape(index)
    if math.prod(own) == 1:
        return node.reshape(value, [1] * len(shape))
    axis, block = node.axis(node.get("axis", 1)), node.get("block_size", 0)
    if not block:
        require(own == (shape[axis],), f"it has {math.prod(own)} scales for an axis of {shape[axis]}")
        return node.reshape(value, [size if each == axis else 1 for each, size in enumerate(shape)])
    wanted = (*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :])
    require(block > 0 and own == wanted, f"blocks of {block} need scales of the shape {format_shape(wanted)}")
    return node.move(ops.Gather(axis), value, np.arange(shape[axis]) // block)


def _scale_and_zero(node: Context, dtype: np.dtype[Any]) -> tuple[Known, Known]:
    """Of constants, both in the first input's rank."""
    scale = node.known(1)
    zero = node.known(2) if node.has(2) else np.zeros(scale.shape, dtype)
    require(dtype.kind in "iu" and scale.dtype.kind == "f", "it needs integer codes and a float scale")
    require(zero.dtype == dtype, f"its zero point is {zero.dtype}, but its codes are {dtype}")
    require(zero.size == scale.size, f"it has {scale.size} scales, but {zero.size} zero points")
    with np.errstate(over="ignore"):
        scale = np.asarray(_spread(node, 1), np.float32)
    require(bool(np.isfinite(scale).all()), "its scale is NaN or infinite")
    return scale, np.asarray(_spread(node, 2)) if node.has(2) else np.zeros(scale.shape, dtype)


def _has_grid(node: Context, dtype: np.dtype[Any]) -> bool:
    """Whether the codes are bytes, with one constant scale and zero point."""
    given = [index for index in (1, 2) if node.has(index)]
    return dtype.itemsize == 1 and all(
        node.is_known(index) and node.known(index).size == 1 for index in given
    )


def to_codes(node: Context, steps: str, zero: str | None, dtype: str) -> str:
    """Real numbers of steps, rounded to the nearest even, moved by the zero point, and saturated."""
    rounded = node.apply("round", steps)
    return node.cast(node.combine("add", rounded, node.cast(zero)) if zero else rounded, dtype)


def _code_type(node: Context) -> np.dtype[Any]:
    if stated := node.get("output_dtype"):
        return numpy_type(stated)
    return np.dtype(node.dtype(2) if node.has(2) else np.uint8)


def _grid(node: Context, dtype: np.dtype[Any]) -> tuple[ops.Grid, int]:
    """Of a computed tensor, with the zero point as the file has it."""
    scale, zero = _scale_and_zero(node, dtype)
    require(scale.item() > 0, f"its scale is {scale.item():g}; it must be positive")
    signed_zero = zero.item() - 128 * (dtype.kind == "u")
    return ops.Grid(1 / scale.item(), signed_zero, -128, 127, halves_away=False), zero.item()


@translates("QuantizeLinear", inputs=3, **_QUANTIZE)
def _quantize(node: Context) -> str:
    """Its result is the codes, which are dead once DequantizeLinear has looked past them."""
    name, dtype = node.operation.outputs[0], _code_type(node)
    if not _has_grid(node, dtype):
        steps = node.combine("div", node.cast(node.tensor()), node.tensor_of(_spread(node, 1)))
        return to_codes(node, steps, node.tensor_of(_spread(node, 2)) if node.has(2) else None, dtype.name)
    grid, zero = _grid(node, dtype)
    rounded = node.graph.add(ops.Quantize(grid), node.cast(node.tensor()))
    node.codes.types[name], node.codes.rounded[name] = dtype, (rounded, grid)
    return node.apply("affine", rounded, grid.scale, zero)


@translates("DequantizeLinear", inputs=3, **_DEQUANTIZE)
def _dequantize(node: Context) -> str:
    name = node.operation.inputs[0]
    dtype = node.codes.types.get(name) or np.dtype(node.dtype())
    require(dtype.kind in "iu", f"it needs integer codes, not {dtype}")
    if not _has_grid(node, dtype):
        steps = node.cast(node.tensor())
        if node.has(2):
            steps = node.combine("sub", steps, node.cast(node.tensor_of(_spread(node, 2))))
        return node.combine("mul", steps, node.tensor_of(_spread(node, 1)))
    grid, zero = _grid(node, dtype)
    rounded, own_grid = node.codes.rounded.get(name, ("", None))
    if own_grid == grid:
        return node.graph.add(ops.Identity(), rounded)
    values = node.apply("affine", node.cast(node.tensor()), 1 / grid.scale, -zero / grid.scale)
    if name in node.codes.looked_up:  # an embedding, which no product reads as it is
        return values
    return node.graph.add(ops.Quantize(grid), values)  # they lie on it already, and this says so


@translates("DynamicQuantizeLinear", outputs=3)
def _quantize_by_range(node: Context) -> list[Value]:
    graph, x = node.graph, node.tensor()
    axes = tuple(range(len(node.shape())))
    least, most = (
        lowering.reshape(graph, graph.add(ops.Reduce(kind, axes), x), ()) for kind in ("min", "max")
    )
    below = node.apply("relu", node.apply("affine", least, -1.0))
    span = node.combine("add", node.apply("relu", most), below)
    span = node.where(node.combine("equal", span, node.like(span, 0)), node.like(span, 255), span)
    scale = node.combine("div", span, node.like(span, 255))
    zero = to_codes(node, node.combine("div", below, scale), None, "uint8")
    return [to_codes(node, node.combine("div", x, scale), zero, "uint8"), scale, zero]


@folds("QuantizeLinear", inputs=3, **_QUANTIZE)
def _quantize_constant(node: Context) -> Any:
    node.budget.spend(node.shape())
    dtype = _code_type(node)
    scale, zero = _scale_and_zero(node, dtype)
    require(bool(scale.all()), "its scale is 0")
    codes = np.rint(node.known(0).astype(np.float32) / scale) + zero
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@folds("DequantizeLinear", inputs=3, **_DEQUANTIZE)
def _dequantize_constant(node: Context) -> list[Value]:
    codes = node.known(0)
    coded = Coded(codes, *_scale_and_zero(node, codes.dtype))
    if node.get("block_size") or not isinstance(node.values, Values):  # the latter in a model's tail
        node.budget.spend(codes.shape)
        return [coded.values()]
    node.codes.constants[node.operation.outputs[0]] = coded
    return []


def keeps_codes_in_float(node: Context) -> bool:
    """Whether the node only moves or dequantises its operands' codes. If so, this notes where they go."""
    operation, codes = node.operation, node.codes
    data = operation.inputs if operation.type == "Concat" else operation.inputs[:1]
    if (
        not data
        or not all(name in codes.types for name in data)
        or any(name in codes.types for name in operation.inputs[len(data) :])
    ):
        return False
    source = data[0]
    if operation.type == "DequantizeLinear" or (operation.type == "Cast" and node["to"] in FLOAT_TYPES):
        return True
    unchanged = operation.type == "Cast" and numpy_type(node["to"]) == codes.types[source]
    if not unchanged and operation.type not in _MOVE_CODES:
        return False
    codes.types.update(dict.fromkeys(filter(None, operation.outputs), codes.types[source]))
    if unchanged and source in codes.rounded:  # as PyTorch writes
        codes.rounded[operation.outputs[0]] = codes.rounded[source]
    return True


def warn_of_float_products(graph: Graph, operations: Sequence[Operation], label: str) -> None:
    """Those whose second operand is quantised in the file, but which have no integer form here."""
    dequantized = {each.outputs[0] for each in operations if each.type == "DequantizeLinear"}
    if not dequantized:
        return
    grids = known_grids(graph)
    integer = {
        node.sources[0]
        for node in graph.nodes
        if isinstance(node.weights.get("weight"), Quantized) and node.inputs[0] in grids
    }
    quantized = [each for each in operations if each.type in _PRODUCTS and each.inputs[1] in dequantized]
    if rest := [each for each in quantized if each.name not in integer]:
        warnings.warn(
            f"{label}: {len(rest)} of its {len(quantized)} quantised products, the first being "
            f"{rest[0].name!r} ({rest[0].type}), are computed in float from the same values",
            NetlapWarning,
            stacklevel=1,
        )
