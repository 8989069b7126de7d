"""Operators on images, which ONNX wants as N, C, H, W."""

import functools
import math
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.formats.onnx.writing.activations import activate
from netlap_engine.formats.onnx.writing.draft import Draft, Value
from netlap_engine.formats.response_norm import ResponseNorm
from netlap_engine.graph import Node
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.weights import Shape

_NEAREST_MODES = {
    "floor": "floor",
    "ceil": "ceil",
    "round_down": "round_prefer_floor",
    "round_up": "round_prefer_ceil",
}


def _operand(draft: Draft, node: Node) -> tuple[str, Shape]:
    shape = (1, *draft.shape(node.inputs[0])[-3:])
    return draft.read(node.inputs[0], shape), shape


def _result(draft: Draft, node: Node, name: str) -> Value:
    return Value(name, (1, *draft.shape(node.name)[-3:]))


def _window(window: ops.Window) -> dict[str, tuple[int, ...]]:
    attributes = {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.pads}
    return attributes if window.dilation == (1, 1) else attributes | {"dilations": window.dilation}


def conv(draft: Draft, node: Node, op: ops.Conv) -> Value:
    x, _ = _operand(draft, node)
    weights = draft.weights(node, "weight", "bias")
    return _result(draft, node, draft.add("Conv", x, *weights, group=op.groups, **_window(op.window)))


def pool(draft: Draft, node: Node, op: ops.Pool) -> Value:
    x, shape = _operand(draft, node)
    window = _without_unused_padding(op.window, shape)
    top, left, bottom, right = window.pads
    padding_fits = max(top, bottom) < window.kernel[0] and max(left, right) < window.kernel[1]
    if op.kind == "max":
        if not padding_fits:
            pads = draft.integers((0, 0, top, left, 0, 0, bottom, right))
            x = draft.add("Pad", x, pads, draft.number(LOWEST))
            window = replace(window, pads=(0, 0, 0, 0))
        y = draft.add("MaxPool", x, **_window(window))
    elif padding_fits and window.dilation == (1, 1):
        y = draft.add("AveragePool", x, count_include_pad=int(op.count_padding), **_window(window))
    else:  # beyond AveragePool: sum by convolution, then divide
        ones = draft.constant(np.ones((shape[1], 1, *window.kernel), np.float32))
        inside = np.ones((1, *shape[2:]), np.float32)
        counts = functools.reduce(np.add, window.slide(inside, float(op.count_padding)))
        y = draft.add("Conv", x, ones, group=shape[1], **_window(window))
        y = draft.add("Div", y, draft.constant(np.maximum(counts, 1)))
    return _result(draft, node, y)


def _without_unused_padding(window: ops.Window, shape: Shape) -> ops.Window:
    """Darknet pads its 2x2 pools by a pixel that no window reaches, which keeps runtimes off fast paths."""
    size = window.output_size(*shape[2:])
    pads = list(window.pads)
    for axis in (0, 1):
        reach = (size[axis] - 1) * window.stride[axis] + window.span[axis] - pads[axis] - shape[2 + axis]
        pads[2 + axis] = min(pads[2 + axis], max(reach, pads[axis]))
    return replace(window, pads=(pads[0], pads[1], pads[2], pads[3]))


def response_norm(draft: Draft, node: Node, op: ResponseNorm) -> Value:
    factors = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    return _result(draft, node, draft.add("LRN", _operand(draft, node)[0], size=op.size, **factors))


def upsample(draft: Draft, node: Node, op: ops.Upsample) -> Value:
    x, _ = _operand(draft, node)
    scales = draft.constant(np.array([1, 1, *op.factors], np.float32))
    modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return _result(draft, node, draft.add("Resize", x, "", scales, **modes))


def resize(draft: Draft, node: Node, op: ops.Resize) -> Value:
    x, shape = _operand(draft, node)
    modes = {"mode": "linear"}
    if op.mode != "linear":
        modes = {"mode": "nearest", "nearest_mode": _NEAREST_MODES[op.mode]}
    spelling = _resize_spelling(op, shape[2:])
    if spelling is None:
        return _result(draft, node, _resize_by_gathering(draft, op, x, shape))
    modes["coordinate_transformation_mode"], by_size = spelling
    if by_size:
        target = ["", draft.integers((*shape[:2], *op.size))]
    else:
        target = [draft.constant(np.array([1, 1, 1 / op.step[0], 1 / op.step[1]], np.float32))]
    return _result(draft, node, draft.add("Resize", x, "", *target, **modes))


def _resize_spelling(op: ops.Resize, extents: Shape) -> tuple[str, bool] | None:
    """ONNX's name, if it has one, for the way pixels map, and whether sizes say it rather than scales."""
    before, after, step = np.array(extents), np.array(op.size), np.array(op.step)

    def close(a: object, b: object) -> bool:
        return bool(np.allclose(np.asarray(a), np.asarray(b), rtol=1e-7, atol=1e-9))

    by_size = close(step, before / after)
    if by_size or (step.min() > 0 and close(np.floor(before * (1 / step).astype(np.float32)), after)):
        if close(op.origin, (step - 1) / 2):
            return "half_pixel", by_size
        if close(op.origin, 0):
            return "asymmetric", by_size
    if close(op.origin, 0) and close(step * (after - 1), np.where(after > 1, before - 1, 0)):
        return "align_corners", True
    return None


def _resize_by_gathering(draft: Draft, op: ops.Resize, x: str, shape: Shape) -> str:
    for axis in (1, 0):
        low, high, share = op.taps(axis, shape[2 + axis])
        near = draft.add("Gather", x, draft.integers(low.tolist()), axis=2 + axis)
        if op.mode == "linear":
            far = draft.add("Gather", x, draft.integers(high.tolist()), axis=2 + axis)
            shares = draft.constant(share if axis else share[:, None])
            near = draft.add("Add", near, draft.add("Mul", draft.add("Sub", far, near), shares))
        x = near
    return x


def yolo_head(draft: Draft, node: Node, op: ops.YoloHead) -> Value:
    runs = op.parts()
    if not any(functions for _, functions in runs):
        return draft.held(node.inputs[0])
    shape = (len(op.anchors), op.fields, math.prod(draft.shape(node.name)[-2:]))
    widths = draft.integers([len(fields) for fields, _ in runs])
    parts = draft.add_many(len(runs), "Split", draft.read(node.inputs[0], shape), widths, axis=1)
    for index, (_, functions) in enumerate(runs):
        for function in functions:
            if isinstance(function, ops.Softmax):
                parts[index] = draft.add("Softmax", parts[index], axis=function.axis)
            else:
                parts[index] = activate(draft, function, parts[index])
    return Value(draft.add("Concat", *parts, axis=1), shape)
