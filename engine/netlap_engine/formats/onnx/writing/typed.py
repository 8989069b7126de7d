"""Operators on indices, truth values and codes. Most take their operands without any added batch axis."""

import math
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.onnx.writing.draft import Draft, Value
from netlap_engine.graph import INTEGER_TYPES, Graph, Node, Op

_LOGIC = ("and", "or", "xor")
_NAMES = {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic"}  # of GridSample, before opset 20


def needs_later_opset(graph: Graph) -> bool:
    def is_recent(node: Node) -> bool:
        match node.op:
            case ops.Binary(kind=kind):
                return kind in _LOGIC and graph.dtype(node.name) != "bool"
            case ops.ScatterElements(reduction=kind) | ops.ScatterND(reduction=kind):
                return kind in ("max", "min")
        return isinstance(node.op, ops.GridSample) and len(graph.shape(node.name)) != 4

    return any(map(is_recent, graph.nodes))


def _operands(draft: Draft, node: Node) -> list[str]:
    return [draft.read(name, draft.graph.shape(name)) for name in node.inputs]


def _result(draft: Draft, node: Node, name: str) -> Value:
    return Value(name, draft.graph.shape(node.name))


def binary(draft: Draft, node: Node, op: ops.Binary) -> Value:
    (a, b), dtype, add = map(draft.read, node.inputs), draft.graph.dtype(node.inputs[0]), draft.add
    match op.kind:
        case "mod" if dtype == "float32":
            y = add("Sub", a, add("Mul", b, add("Floor", add("Div", a, b))))
        case "mod" | "fmod":
            y = add("Mod", a, b, fmod=int(op.kind == "fmod"))
        case "shl" | "shr":
            if not dtype.startswith("u"):
                raise UnsupportedError(
                    f"{node.name}: ONNX's runtimes shift only unsigned integers, not {dtype}"
                )
            y = add("BitShift", a, b, direction="LEFT" if op.kind == "shl" else "RIGHT")
        case "atan2":
            y = _angle(draft, a, b)
        case kind if kind in _LOGIC and dtype != "bool":
            y = add(f"Bitwise{kind.title()}", a, b)
        case kind:
            y = add(_NAMES.get(kind, kind.title()), a, b)
    return Value(y, draft.shape(node.name))


def _angle(draft: Draft, y: str, x: str) -> str:
    add, zero = draft.add, draft.number(0)
    slope = add("Where", add("Equal", y, zero), zero, add("Div", y, x))
    turn = add("Where", add("Less", y, zero), draft.number(-math.pi), draft.number(math.pi))
    return add("Add", add("Atan", slope), add("Where", add("Less", x, zero), turn, zero))


def cast(draft: Draft, node: Node, op: ops.Cast) -> Value:
    """ONNX leaves open what becomes of a float outside an integer's range, which quantising relies on."""
    held = draft.held(node.inputs[0])
    x = held.name
    if (
        draft.graph.dtype(node.inputs[0]) == "float32"
        and op.dtype in INTEGER_TYPES
        and np.iinfo(op.dtype).bits < 32
    ):
        x = draft.add("Clip", x, draft.number(np.iinfo(op.dtype).min), draft.number(np.iinfo(op.dtype).max))
    return Value(draft.cast(x, op.dtype), held.shape)


def where(draft: Draft, node: Node, op: ops.Where) -> Value:
    condition, yes, no = _operands(draft, node)
    if draft.graph.dtype(node.name) != "bool":
        return _result(draft, node, draft.add("Where", condition, yes, no))
    sides = draft.add("And", condition, yes), draft.add("And", draft.add("Not", condition), no)
    return _result(draft, node, draft.add("Or", *sides))  # ONNX Runtime has no Where of truth values


def indexed(draft: Draft, node: Node, op: Op) -> Value:
    """Their names and attributes are ONNX's."""
    data, indices, *updates = _operands(draft, node)
    if isinstance(op, ops.GatherND | ops.ScatterND) and draft.graph.dtype(node.inputs[1]) != "int64":
        indices = draft.cast(indices, "int64")
    attributes = {name: value for name, value in vars(op).items() if value is not None}
    return _result(draft, node, draft.add(op.type, data, indices, *updates, **attributes))


def arg_max(draft: Draft, node: Node, op: ops.ArgMax) -> Value:
    kind, (x,) = "ArgMin" if op.smallest else "ArgMax", _operands(draft, node)
    return _result(draft, node, draft.add(kind, x, axis=op.axis, select_last_index=int(op.last)))


def top_k(draft: Draft, node: Node, op: ops.TopK) -> Value:
    operands = *_operands(draft, node), draft.integers([op.k])
    return _result(
        draft, node, draft.add_many(2, "TopK", *operands, axis=op.axis, largest=int(op.largest))[1]
    )


def running_sum(draft: Draft, node: Node, op: ops.CumSum) -> Value:
    operands = *_operands(draft, node), draft.number(op.axis, "int64")
    return _result(
        draft, node, draft.add("CumSum", *operands, exclusive=int(op.exclusive), reverse=int(op.reverse))
    )


def grid_sample(draft: Draft, node: Node, op: ops.GridSample) -> Value:
    mode = op.mode if draft.opset >= 20 else _OLD_MODES.get(op.mode, op.mode)
    attributes: dict[str, Any] = {
        "mode": mode,
        "padding_mode": op.padding,
        "align_corners": int(op.align_corners),
    }
    return _result(draft, node, draft.add("GridSample", *_operands(draft, node), **attributes))


def integer_linear(draft: Draft, node: Node, op: ops.IntegerLinear) -> Value:
    x, zero = draft.read(node.inputs[0]), draft.read(node.inputs[1], ())
    matrix = draft.constant(node.weights["weight"].load().T.astype(np.int8))
    return Value(draft.add("MatMulInteger", x, matrix, zero), draft.shape(node.name))


def integer_conv(draft: Draft, node: Node, op: ops.IntegerConv) -> Value:
    x, zero = (
        draft.read(node.inputs[0], (1, *draft.shape(node.inputs[0])[-3:])),
        draft.read(node.inputs[1], ()),
    )
    filters, window = draft.constant(node.weights["weight"].load().astype(np.int8)), op.window
    geometry: dict[str, Any] = {"strides": window.stride, "pads": window.pads, "dilations": window.dilation}
    y = draft.add("ConvInteger", x, filters, zero, group=op.groups, **geometry)
    return Value(y, (1, *draft.shape(node.name)[-3:]))
