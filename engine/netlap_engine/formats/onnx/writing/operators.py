"""Each of our operators as ONNX nodes. A function returns the tensor that holds its node's result."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.formats.onnx.writing import images, typed
from netlap_engine.formats.onnx.writing.activations import activate
from netlap_engine.formats.onnx.writing.draft import Draft, Value
from netlap_engine.formats.onnx.writing.recurrent import recurrent
from netlap_engine.formats.response_norm import ResponseNorm
from netlap_engine.graph import Node, Op

_BEFORE_THE_START = -(2**63)  # how Slice says "down to position 0"


def _plain(draft: Draft, node: Node, op_type: str, *extra: str, **attributes: Any) -> Value:
    """One ONNX operator on the node's inputs in their own shapes."""
    name = draft.add(op_type, *map(draft.read, node.inputs), *extra, **attributes)
    return Value(name, draft.shape(node.name))


def _same_values(draft: Draft, node: Node, op: Op) -> Value:
    return draft.held(node.inputs[0])


def _activation(draft: Draft, node: Node, op: ops.Activation) -> Value:
    x = draft.held(node.inputs[0])
    return Value(activate(draft, op, x.name), x.shape)


def _constant(draft: Draft, node: Node, op: ops.Constant) -> Value:
    shape = draft.shape(node.name)
    return Value(draft.weight(node, "value", shape), shape)


def _quantize(draft: Draft, node: Node, op: ops.Quantize) -> Value:
    """A grid about zero is written as int8, and any other as uint8. Both span all 256 codes."""
    x, grid = draft.held(node.inputs[0]), op.grid
    zero = np.array(grid.zero + 128, np.uint8) if grid.zero else np.array(0, np.int8)
    scale_and_zero = draft.number(1 / grid.scale), draft.constant(zero)
    codes = draft.add("QuantizeLinear", x.name, *scale_and_zero)
    return Value(draft.add("DequantizeLinear", codes, *scale_and_zero), x.shape)


def _affine(draft: Draft, node: Node, op: ops.Affine) -> Value:
    shape = draft.shape(node.name)
    axis = op.axis + draft.batch_axes
    vector = (shape[axis], *[1] * (len(shape) - axis - 1))
    x = draft.add("Mul", draft.read(node.inputs[0]), draft.weight(node, "scale", vector))
    if "bias" in node.weights:
        x = draft.add("Add", x, draft.weight(node, "bias", vector))
    return Value(x, shape)


def _gemm(draft: Draft, node: Node, rows: int) -> Value:
    outputs, inputs = node.weights["weight"].shape
    x = draft.read(node.inputs[0], (rows, inputs))
    weights = draft.weights(node, "weight", "bias")
    return Value(draft.add("Gemm", x, *weights, transB=1), (rows, outputs))


def _linear(draft: Draft, node: Node, op: ops.Linear) -> Value:
    shape = draft.shape(node.name)
    if len(shape) <= 2:
        return _gemm(draft, node, math.prod(shape[:-1]))
    matrix = draft.weight(node, "weight", node.weights["weight"].shape[::-1], transposed=True)
    x = _plain(draft, node, "MatMul", matrix)
    if "bias" in node.weights:
        x = Value(draft.add("Add", x.name, draft.weight(node, "bias")), shape)
    return x


def _layer_norm(draft: Draft, node: Node, op: ops.LayerNorm) -> Value:
    weights = draft.weights(node, "scale", "bias")
    return _plain(draft, node, "LayerNormalization", *weights, axis=-1, epsilon=float(op.epsilon))


def _transpose(draft: Draft, node: Node, op: ops.Transpose) -> Value:
    order = [*range(draft.batch_axes), *(axis + draft.batch_axes for axis in op.order)]
    return _plain(draft, node, "Transpose", perm=order) if order else draft.held(node.inputs[0])


def _slice(draft: Draft, node: Node, op: ops.Slice) -> Value:
    cuts = [
        (kept.start, kept.stop if kept.stop >= 0 else _BEFORE_THE_START, axis + draft.batch_axes, kept.step)
        for axis, kept in enumerate(op.ranges)
        if kept != range(draft.graph.shape(node.inputs[0])[axis])
    ]
    if not cuts:
        return draft.held(node.inputs[0])
    return _plain(draft, node, "Slice", *map(draft.integers, zip(*cuts, strict=True)))


def _pad(draft: Draft, node: Node, op: ops.Pad) -> Value:
    pairs = [(0, 0)] * draft.batch_axes + list(op.pads)
    pads = draft.integers([pair[side] for side in (0, 1) for pair in pairs])
    return _plain(draft, node, "Pad", pads, draft.number(op.value, draft.graph.dtype(node.name)))


def _reduce(draft: Draft, node: Node, op: ops.Reduce) -> Value:
    axes = sorted(axis + draft.batch_axes for axis in op.axes)
    if not axes:
        return draft.held(node.inputs[0])
    is_image = len(draft.shape(node.name)) == 4 and draft.graph.dtype(node.name) == "float32"
    if is_image and axes == [2, 3] and op.kind in ("mean", "max"):
        return _plain(draft, node, "GlobalAveragePool" if op.kind == "mean" else "GlobalMaxPool")
    if op.kind == "sum" or draft.opset >= 18:
        return _plain(draft, node, f"Reduce{op.kind.title()}", draft.integers(axes))
    return _plain(draft, node, f"Reduce{op.kind.title()}", axes=axes)


def _softmax(draft: Draft, node: Node, op: ops.Softmax) -> Value:
    shape, axis = draft.shape(node.name), op.axis + draft.batch_axes
    if math.prod(shape[axis + 1 :]) == 1:  # runtimes are quickest on the last axis
        shape = shape[: axis + 1]
    return Value(draft.add("Softmax", draft.read(node.inputs[0], shape), axis=axis), shape)


TRANSLATIONS: dict[type[Op], Callable[[Draft, Node, Any], Value]] = {
    ops.Activation: _activation,
    ops.Affine: _affine,
    ops.ArgMax: typed.arg_max,
    ops.Binary: typed.binary,
    ops.Broadcast: lambda draft, node, op: _plain(
        draft, node, "Expand", draft.integers(draft.shape(node.name))
    ),
    ops.Cast: typed.cast,
    ops.Concat: lambda draft, node, op: _plain(draft, node, "Concat", axis=op.axis + draft.batch_axes),
    ops.Constant: _constant,
    ops.Conv: images.conv,
    ops.CumSum: typed.running_sum,
    ops.Dense: lambda draft, node, op: _gemm(draft, node, rows=1),
    ops.Gather: typed.indexed,
    ops.GatherElements: typed.indexed,
    ops.GatherND: typed.indexed,
    ops.GridSample: typed.grid_sample,
    ops.Identity: _same_values,
    ops.IntegerConv: typed.integer_conv,
    ops.IntegerLinear: typed.integer_linear,
    ops.LayerNorm: _layer_norm,
    ops.Linear: _linear,
    ops.MatMul: lambda draft, node, op: _plain(draft, node, "MatMul"),
    ops.Pad: _pad,
    ops.Pool: images.pool,
    ops.Quantize: _quantize,
    ops.Recurrent: recurrent,
    ops.Reduce: _reduce,
    ops.Reshape: _same_values,
    ops.Resize: images.resize,
    ops.ScatterElements: typed.indexed,
    ops.ScatterND: typed.indexed,
    ops.Slice: _slice,
    ops.Softmax: _softmax,
    ResponseNorm: images.response_norm,
    ops.TopK: typed.top_k,
    ops.Transpose: _transpose,
    ops.Upsample: images.upsample,
    ops.Where: typed.where,
    ops.YoloHead: images.yolo_head,
    ops.YoloV1Head: _same_values,
}
