"""Activations, arithmetic, reductions and matrix products."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.lowering import filled
from netlap_engine.formats.ncnn.layers.elementwise import (
    FUSED_ACTIVATIONS,
    OPERATIONS,
    PLAIN_ACTIVATIONS,
    UNARY_OPERATIONS,
)
from netlap_engine.formats.ncnn.param import MAX_RANK, Value
from netlap_engine.formats.ncnn.writing import int8
from netlap_engine.formats.ncnn.writing.draft import Blob, Buffer, Draft, bias_or_zeros
from netlap_engine.graph import Node, Op
from netlap_engine.ops import Activation
from netlap_engine.weights import Shape

_PLAIN = {kind: name for name, kind in PLAIN_ACTIVATIONS.items()}
_UNARY = {function: code for code, function in UNARY_OPERATIONS.items()}
_WITH_TWO_ARGUMENTS = {
    "clip": "Clip",
    "hard_sigmoid": "HardSigmoid",
    "hard_swish": "HardSwish",
    "elu": "SELU",
}
_FUSED = {kind: (code, count) for code, (kind, count) in FUSED_ACTIVATIONS.items()}
_REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}
_FLOOR = 2  # UnaryOp's


def fusable(function: Op) -> bool:
    return isinstance(function, Activation) and function.kind in _FUSED


def fused_values(node: Node) -> dict[int, Value]:
    if not isinstance(function := node.epilogue.activation, Activation):
        return {}
    code, count = _FUSED[function.kind]
    return {9: code, 10: (float(function.alpha), float(function.beta))[:count]} if count else {9: code}


def _combine(draft: Draft, kind: str, a: Blob, b: Blob | float) -> Blob:
    if kind not in OPERATIONS:
        raise UnsupportedError(f"ncnn has no {kind} operation")
    code = OPERATIONS.index(kind)
    if isinstance(b, Blob):
        rank = max(len(a.shape), len(b.shape))
        shape = np.broadcast_shapes(*(x.shape + (1,) * (rank - len(x.shape)) for x in (a, b)))
        return draft.add("BinaryOp", [a, b], shape, {0: code})
    return draft.add("BinaryOp", [a], a.shape, {0: code, 1: 1, 2: float(b)})


def _affine(draft: Draft, x: Blob, factor: float, shift: float) -> Blob:
    x = x if factor == 1 else _combine(draft, "mul", x, factor)
    return x if shift == 0 else _combine(draft, "add", x, shift)


def _leaky_clip(draft: Draft, x: Blob, low: float, high: float, inside: float, outside: float) -> Blob:
    clipped = _affine(draft, activate(draft, Activation("clip", low, high), x), inside - outside, 0)
    return _combine(draft, "add", clipped, _affine(draft, x, outside, 0))


def _stair(draft: Draft, x: Blob) -> Blob:
    """floor(x / 2), plus the part of x modulo 2 that is above 1."""
    steps = draft.add("UnaryOp", [_affine(draft, x, 0.5, 0)], x.shape, {0: _FLOOR})
    rise = _combine(draft, "sub", x, _affine(draft, steps, 2, 1))
    return _combine(draft, "add", steps, activate(draft, Activation("relu"), rise))


def activate(draft: Draft, function: Activation, x: Blob) -> Blob:
    kind, alpha, beta = function.kind, float(function.alpha), float(function.beta)
    if kind in _PLAIN:
        return draft.add(_PLAIN[kind], [x], x.shape)
    if (code := _UNARY.get(function, _UNARY.get(Activation(kind)))) is not None:
        return draft.add("UnaryOp", [x], x.shape, {0: code})
    if kind in _WITH_TWO_ARGUMENTS:
        return draft.add(_WITH_TWO_ARGUMENTS[kind], [x], x.shape, {0: alpha, 1: beta})
    match kind:
        case "relu" | "leaky":
            return draft.add("ReLU", [x], x.shape, {0: alpha} if kind == "leaky" else {})
        case "gelu" | "gelu_tanh":
            return draft.add("GELU", [x], x.shape, {0: int(kind == "gelu_tanh")})
        case "affine":
            return _affine(draft, x, alpha, beta)
        case "power":  # BinaryOp's power is wrong for negative values
            return draft.add("Power", [x], x.shape, {0: alpha})
        case "ramp":
            return activate(draft, Activation("leaky", 1 / 11), _affine(draft, x, 1.1, 0))
        case "loggy":
            return activate(draft, Activation("tanh"), _affine(draft, x, 0.5, 0))
        case "lhtan":
            return _leaky_clip(draft, x, 0, 1, 1, 0.001)
        case "plse":
            return _affine(draft, _leaky_clip(draft, x, -4, 4, 0.125, 0.01), 1, 0.5)
        case "stair":
            return _stair(draft, x)
    raise UnsupportedError(f"ncnn has no {kind} activation")


def activation(draft: Draft, node: Node, op: Activation) -> Blob:
    return activate(draft, op, draft.held(node.inputs[0]))


def binary(draft: Draft, node: Node, op: ops.Binary) -> Blob:
    a, b = node.inputs
    if draft.constant(a) and op.kind in ("add", "mul", "max", "min"):
        a, b = b, a
    if (value := draft.constant(b)) and value.size == 1:
        return _combine(draft, op.kind, draft.held(a), value.load().item())
    shape = draft.graph.shape(node.name)
    if all(math.prod(draft.graph.shape(name)) == math.prod(shape) for name in (a, b)):
        first = draft.held(a)
        return _combine(draft, op.kind, first, draft.held(b, first.shape))
    views = _broadcast_views(draft, shape, a, b)
    operands = []
    for name, view, other in zip((a, b), views, views[::-1], strict=True):
        # ncnn lays a vector along the other operand's first axis, if it is as long.
        per_channel = name in draft.blobs and draft.blobs[name].shape == view[:1] == other[:1]
        operands.append(draft.held(name, None if per_channel else view))
    return _combine(draft, op.kind, *operands)


def broadcast(draft: Draft, node: Node, op: ops.Broadcast) -> Blob:
    view, whole = _broadcast_views(draft, op.shape, node.inputs[0], node.name)
    repeats = tuple(new // old for old, new in zip(view, whole, strict=True))
    return draft.add("Tile", [draft.held(node.inputs[0], view)], whole, {2: repeats})


def _broadcast_views(draft: Draft, result: Shape, *tensors: str) -> list[Shape]:
    """The operands' shapes with equal ranks; neighbouring axes that broadcast alike are joined if need be."""
    rank = len(draft.natural(result))
    shapes = [((1,) * rank + draft.graph.shape(name))[-rank:] for name in tensors]
    if rank <= MAX_RANK:
        return shapes
    axes: list[list[int]] = []
    for sizes in zip(*shapes, strict=True):
        if axes and [size == 1 for size in sizes] == [size == 1 for size in axes[-1]]:
            axes[-1] = [old * new for old, new in zip(axes[-1], sizes, strict=True)]
        elif max(sizes) > 1:
            axes.append(list(sizes))
    return list(zip(*axes, strict=True))


def affine(draft: Draft, node: Node, op: ops.Affine) -> Blob:
    view, axis = draft.around(draft.graph.shape(node.name), op.axis)
    x, count = draft.held(node.inputs[0], view), view[axis]
    if axis == 0:  # unlike Scale, BatchNorm has fast versions for every precision and device
        weights = (node.weights["scale"], filled(count, 0.0), filled(count, 1.0), bias_or_zeros(node, count))
        return draft.add("BatchNorm", [x], view, {0: count}, map(Buffer, weights))
    along = tuple(count if index == axis else 1 for index in range(len(view)))
    x = _combine(draft, "mul", x, draft.memory(node.weights["scale"], along))
    return (
        _combine(draft, "add", x, draft.memory(node.weights["bias"], along)) if "bias" in node.weights else x
    )


def softmax(draft: Draft, node: Node, op: ops.Softmax) -> Blob:
    view, axis = draft.around(draft.graph.shape(node.name), op.axis)
    return draft.add("Softmax", [draft.held(node.inputs[0], view)], view, {0: axis, 1: 1})


def reduce(draft: Draft, node: Node, op: ops.Reduce) -> Blob:
    shape, x = draft.graph.shape(node.inputs[0]), draft.held(node.inputs[0])
    rank = len(shape)
    if rank >= 3 and sorted(op.axes) == [rank - 2, rank - 1] and op.kind in ("max", "mean"):
        x = draft.reshaped(x, (math.prod(shape[:-2]), *shape[-2:]))
        return draft.add("Pooling", [x], x.shape[:1], {0: int(op.kind == "mean"), 4: 1})
    for reduced in (axis for axis in op.axes if shape[axis] > 1):
        view, axis = draft.around(shape, reduced)
        values: dict[int, Value] = {0: _REDUCTIONS[op.kind], 1: 0, 3: (axis,), 4: 1, 5: 1}
        x = draft.add("Reduction", [draft.reshaped(x, view)], (*view[:axis], 1, *view[axis + 1 :]), values)
        shape = (*shape[:reduced], 1, *shape[reduced + 1 :])
    return x


def dense(draft: Draft, node: Node, op: Op) -> Blob:
    """Any operator whose weight is a matrix that meets the whole input."""
    x, weight = draft.held(node.inputs[0]), node.weights["weight"]
    if len(x.shape) == 2:  # ncnn would treat each row alone
        x = draft.reshaped(x, (math.prod(x.shape),))
    values = {0: weight.shape[0], 1: int("bias" in node.weights), 2: weight.size, **fused_values(node)}
    mode, buffers = int8.filters(draft, node)
    return draft.add("InnerProduct", [x], weight.shape[:1], values | mode, buffers)


def linear(draft: Draft, node: Node, op: ops.Linear) -> Blob:
    *outer, width = draft.graph.shape(node.inputs[0])
    if (rows := math.prod(outer)) == 1:
        return dense(draft, node, op)
    x, shape = draft.held(node.inputs[0], (rows, width)), (rows, op.outputs)
    mode, buffers = int8.filters(draft, node)
    if mode:  # Gemm's int8 would choose its input's scale anew at every run
        sizes = {0: op.outputs, 1: int("bias" in node.weights), 2: op.outputs * width}
        return draft.add("InnerProduct", [x], shape, sizes | mode, buffers)
    values = {3: 1, 5: 1, 6: 1, 8: op.outputs, 9: width, 10: 4 if "bias" in node.weights else -1}
    return draft.add("Gemm", [x], shape, values, [Buffer(buffer.weight, tagged=True) for buffer in buffers])


def mat_mul(draft: Draft, node: Node, op: ops.MatMul) -> Blob:
    *batch, rows, columns = draft.graph.shape(node.name)
    shapes = [draft.graph.shape(name) for name in node.inputs]
    counts = [math.prod(shape[:-2]) for shape in shapes]
    if set(counts) <= {1, math.prod(batch)}:  # each is one matrix or a whole stack of them
        views = [(n, *shape[-2:]) if n > 1 else shape[-2:] for n, shape in zip(counts, shapes, strict=True)]
    else:
        rank = len(draft.natural((*batch, rows, columns)))
        views = [((1,) * rank + shape)[-rank:] for shape in shapes]
    operands = [draft.held(name, view) for name, view in zip(node.inputs, views, strict=True)]
    return draft.add("MatMul", operands, op.infer(views, {}))


def layer_norm(draft: Draft, node: Node, op: ops.LayerNorm) -> Blob:
    x, width = draft.held(node.inputs[0]), node.weights["scale"].size
    if x.shape[-1] != width or len(x.shape) == MAX_RANK:
        x = draft.reshaped(x, (math.prod(x.shape) // width, width))
    buffers = map(Buffer, (node.weights["scale"], bias_or_zeros(node, width)))
    return draft.add("LayerNorm", [x], x.shape, {0: width, 1: float(op.epsilon), 2: 1}, buffers)
