"""QuantizeLinear and DequantizeLinear. A pair of them on a computed tensor is one Quantize."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from netlap_engine import ops
from netlap_engine.errors import NetlapWarning, UnsupportedError
from netlap_engine.formats.onnx.reading.codes import Coded
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.model import Operation
from netlap_engine.formats.onnx.reading.registry import ANY, folds, translates
from netlap_engine.formats.onnx.reading.tensors import FLOAT_TYPES, Known, numpy_type
from netlap_engine.graph import Graph
from netlap_engine.ops.checks import require
from netlap_engine.passes.grids import known_grids
from netlap_engine.weights import Quantized

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOVE_CODES = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_QUANTIZE = {"axis": ANY, "saturate": ANY, "output_dtype": ANY}  # saturate is for float8
_DEQUANTIZE = {"axis": ANY, "output_dtype": (onnx.TensorProto.UNDEFINED, *FLOAT_TYPES)}


def _scale_and_zero(node: Context, dtype: np.dtype[Any]) -> tuple[Known, Known]:
    """Both in the first input's rank."""
    scale, shape = node.known(1), [1] * len(node.shape())
    zero = node.known(2) if node.has(2) else np.zeros(scale.shape, dtype)
    require(dtype.kind in "iu" and scale.dtype.kind == "f", "it needs integer codes and a float scale")
    require(zero.dtype == dtype, f"its zero point is {zero.dtype}, but its codes are {dtype}")
    with np.errstate(over="ignore"):
        scale = scale.astype(np.float32)
    require(bool(np.isfinite(scale).all()), "its scale is NaN or infinite")
    if scale.size != 1:
        axis = node.axis(node.get("axis", 1))
        shape[axis] = node.shape()[axis]
        require(scale.shape == (shape[axis],), f"it has {scale.size} scales for an axis of {shape[axis]}")
    require(zero.size == scale.size, f"it has {scale.size} scales, but {zero.size} zero points")
    return scale.reshape(shape), zero.reshape(shape)


def _code_type(node: Context) -> np.dtype[Any]:
    if stated := node.get("output_dtype"):
        return numpy_type(stated)
    return node.known(2).dtype if node.has(2) else np.dtype(np.uint8)


def _grid(node: Context, dtype: np.dtype[Any]) -> tuple[ops.Grid, int]:
    """Of a computed tensor, with the zero point as the file has it."""
    scale, zero = _scale_and_zero(node, dtype)
    if dtype.itemsize > 1:
        raise UnsupportedError(f"a computed tensor can be quantised to int8 or uint8, not to {dtype}")
    if scale.size > 1:
        raise UnsupportedError("a computed tensor can have one scale, not one for each channel")
    require(scale.item() > 0, f"its scale is {scale.item():g}; it must be positive")
    signed_zero = zero.item() - 128 * (dtype.kind == "u")
    return ops.Grid(1 / scale.item(), signed_zero, -128, 127, halves_away=False), zero.item()


@translates("QuantizeLinear", inputs=3, constant_from=1, **_QUANTIZE)
def _quantize(node: Context) -> str:
    """Its result is the codes, which are dead once DequantizeLinear has looked past them."""
    name, dtype = node.operation.outputs[0], _code_type(node)
    grid, zero = _grid(node, dtype)
    rounded = node.graph.add(ops.Quantize(grid), node.tensor())
    node.codes.types[name], node.codes.rounded[name] = dtype, (rounded, grid)
    return node.apply("affine", rounded, grid.scale, zero)


@translates("DequantizeLinear", inputs=3, constant_from=1, **_DEQUANTIZE)
def _dequantize(node: Context) -> str:
    name = node.operation.inputs[0]
    require(name in node.codes.types, "its input does not come from a QuantizeLinear")
    grid, zero = _grid(node, node.codes.types[name])
    rounded, own_grid = node.codes.rounded.get(name, ("", None))
    if own_grid == grid:
        return node.graph.add(ops.Identity(), rounded)
    values = node.apply("affine", node.tensor(), 1 / grid.scale, -zero / grid.scale)
    return node.graph.add(ops.Quantize(grid), values)  # they lie on it already, and this says so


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
    node.codes.constants[node.operation.outputs[0]] = Coded(codes, *_scale_and_zero(node, codes.dtype))
    return []


def follow_codes(node: Context) -> None:
    """Computed codes can be moved and cast. Arithmetic on them would have to wrap around and truncate."""
    operation, codes = node.operation, node.codes
    source = next(filter(codes.types.__contains__, operation.inputs), None)
    if source is None or operation.type in ("DequantizeLinear", "Shape", "Size"):
        return
    if operation.type == "Cast" and node["to"] in FLOAT_TYPES:
        return
    unchanged = operation.type == "Cast" and numpy_type(node["to"]) == codes.types[source]
    if not unchanged and operation.type not in _MOVE_CODES:
        raise UnsupportedError(f"it computes on {codes.types[source]} codes; dequantise {source!r} first")
    codes.types.update(dict.fromkeys(operation.outputs, codes.types[source]))
    if unchanged and source in codes.rounded:  # as PyTorch writes
        codes.rounded[operation.outputs[0]] = codes.rounded[source]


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
