"""Operators on images, and detectors' heads."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.ncnn.layers.interp import MAX_SCALE, InterpSettings, resampling
from netlap_engine.formats.ncnn.param import Value
from netlap_engine.formats.ncnn.writing import int8
from netlap_engine.formats.ncnn.writing.arithmetic import activate, dense, fused_values
from netlap_engine.formats.ncnn.writing.draft import Blob, Draft
from netlap_engine.formats.response_norm import ResponseNorm
from netlap_engine.graph import Node
from netlap_engine.ops import detection


def _window_values(window: ops.Window, stride_key: int, pad_keys: tuple[int, ...]) -> dict[int, Value]:
    values = {1: window.kernel[1], 11: window.kernel[0], stride_key: window.stride[1]}
    return {**values, stride_key + 10: window.stride[0], **dict(zip(pad_keys, window.pads, strict=True))}


def conv(draft: Draft, node: Node, op: ops.Conv) -> Blob:
    window = op.window
    if not int8.is_convolution(draft.graph, node):
        return dense(draft, node, op)
    values = {0: op.filters, **_window_values(window, 3, (14, 4, 16, 15))}
    values |= {2: window.dilation[1], 12: window.dilation[0]}
    values |= {5: int("bias" in node.weights), 6: node.weights["weight"].size}
    if op.groups > 1:
        values[7] = op.groups
    values |= fused_values(node)
    kind = "ConvolutionDepthWise" if op.groups > 1 else "Convolution"
    mode, buffers = int8.filters(draft, node)
    return draft.add(kind, [draft.image(node)], draft.graph.shape(node.name)[-3:], values | mode, buffers)


def pool(draft: Draft, node: Node, op: ops.Pool) -> Blob:
    x, shape, window = draft.image(node), draft.graph.shape(node.name)[-3:], op.window
    if window.span != window.kernel:
        raise UnsupportedError("ncnn's pooling has no dilation")
    top, left = window.pads[:2]
    # ncnn copies an image to pad it, so leave out the padding that no window reaches.
    bottom, right = (
        max((shape[i + 1] - 1) * window.stride[i] + window.kernel[i] - x.shape[i + 1] - window.pads[i], 0)
        for i in (0, 1)
    )
    window = ops.Window(window.kernel, window.stride, (top, left, bottom, right))
    values = {0: int(op.kind == "mean"), **_window_values(window, 2, (13, 3, 15, 14))}
    return draft.add("Pooling", [x], shape, values | {5: 1, 6: int(op.count_padding)})


def upsample(draft: Draft, node: Node, op: ops.Upsample) -> Blob:
    values = {0: 1, 1: float(op.factors[0]), 2: float(op.factors[1])}
    return draft.add("Interp", [draft.image(node)], draft.graph.shape(node.name)[-3:], values)


def resize(draft: Draft, node: Node, op: ops.Resize) -> Blob:
    """Whichever of Interp's ways reads the same pixels in the same shares."""
    x = draft.image(node)

    def positions(way: ops.Resize) -> list[float]:
        taps = (way.taps(axis, x.shape[axis + 1]) for axis in (0, 1))
        return [float(position) for low, _, share in taps for position in low + share]

    ways = [InterpSettings(linear, op.size) for linear in (False, True)]
    ways.append(InterpSettings(True, op.size, align_corners=True))
    if all(1 / MAX_SCALE < step <= extent for step, extent in zip(op.step, x.shape[1:], strict=True)):
        ways.append(InterpSettings(op.mode == "linear", scales=(1 / op.step[0], 1 / op.step[1])))
    for way in ways:
        theirs = resampling(x.shape[1:], way)
        if theirs.size == op.size and np.allclose(positions(theirs), positions(op), rtol=0, atol=1e-5):
            values = dict(enumerate((1 + way.linear, *way.scales, *way.size))) | {6: way.align_corners}
            return draft.add("Interp", [x], (x.shape[0], *op.size), values)
    raise UnsupportedError("ncnn's Interp cannot sample pixels this way")


def response_norm(draft: Draft, node: Node, op: ResponseNorm) -> Blob:
    x = draft.image(node)
    return draft.add(
        "LRN", [x], x.shape, {1: op.size, 2: float(op.alpha), 3: float(op.beta), 4: float(op.bias)}
    )


def yolo_head(draft: Draft, node: Node, op: ops.YoloHead) -> Blob:
    """The head's tensor, not boxes: ncnn's detection layers score and suppress unlike Darknet."""
    runs = op.parts()
    if not any(functions for _, functions in runs):
        return draft.held(node.inputs[0])
    anchors, cells = len(op.anchors), math.prod(draft.graph.shape(node.name)[-2:])
    x = draft.held(node.inputs[0], (anchors, op.fields, cells))
    widths = tuple(len(fields) for fields, _ in runs)
    parts = draft.add_many("Slice", [x], [(anchors, width, cells) for width in widths], {0: widths, 1: 1})
    for index, (_, functions) in enumerate(runs):
        for function in functions:
            if isinstance(function, ops.Softmax):
                parts[index] = draft.add("Softmax", [parts[index]], parts[index].shape, {0: 1, 1: 1})
            else:
                parts[index] = activate(draft, function, parts[index])
    return draft.add("Concat", parts, x.shape, {0: 1})


def ssd_detection(draft: Draft, node: Node, op: detection.SsdDetection) -> Blob:
    offsets, scores, priors = node.inputs
    count = math.prod(draft.graph.shape(offsets))
    inputs = [draft.held(offsets, (count,)), draft.held(scores, (count // 4 * op.classes,))]
    values = {0: op.classes, 1: op.overlap, 2: op.most_in_class, 3: op.most, 4: op.threshold}
    shape = draft.graph.shape(node.name)
    return draft.add("DetectionOutput", [*inputs, draft.held(priors, (2, count))], shape, values)


def grid_detection(draft: Draft, node: Node, op: detection.GridDetection) -> Blob:
    inputs = [draft.held(name, draft.graph.shape(name)[-3:]) for name in node.inputs]
    values: dict[int, Value] = {0: op.classes, 1: len(op.anchors_of(0, len(inputs)))}
    values |= {2: op.threshold, 3: op.overlap, 4: sum(op.anchors, ())}
    if isinstance(op, detection.YoloDetection):
        values |= {5: tuple(map(float, range(len(op.anchors)))), 6: op.strides}
        return draft.add("Yolov3DetectionOutput", inputs, draft.graph.shape(node.name), values)
    return draft.add("YoloDetectionOutput", inputs, draft.graph.shape(node.name), values)
