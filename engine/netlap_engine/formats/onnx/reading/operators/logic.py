"""Comparisons, truth values, bits, and changes of type."""

import math

import numpy as np

from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.formats.onnx.reading.tensors import FLOAT_TYPES, INTEGER_TYPES, held_as, numpy_type

_BINARY = {
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    **{prefix + name: name.lower() for name in ("And", "Or", "Xor") for prefix in ("", "Bitwise")},
}


@translates(*_BINARY, inputs=2)
def _binary(node: Context) -> str:
    return node.combine(_BINARY[node.operation.type], node.tensor(0), node.tensor(1))


@translates("BitShift", inputs=2, direction=("LEFT", "RIGHT"))
def _shift(node: Context) -> str:
    return node.combine("shl" if node["direction"] == "LEFT" else "shr", node.tensor(0), node.tensor(1))


@translates("Not", "BitwiseNot")
def _not(node: Context) -> str:
    x = node.tensor()
    return node.combine("xor", x, node.like(x, np.array(-1).astype(node.dtype()).item()))


@translates("IsNaN")
def _is_nan(node: Context) -> str:
    same = node.combine("equal", node.tensor(), node.tensor())
    return node.combine("xor", same, node.like(same, True))


@translates("IsInf", detect_negative=(0, 1), detect_positive=(0, 1))
def _is_infinite(node: Context) -> str:
    x = node.tensor()
    ends = (
        sign * math.inf if node[f"detect_{name}"] else math.nan
        for name, sign in (("negative", -1), ("positive", 1))
    )
    return node.combine("or", *(node.combine("equal", x, node.like(x, end)) for end in ends))


@translates("Where", inputs=3)
def _where(node: Context) -> str:
    return node.where(*map(node.tensor, range(3)))


@translates(
    "Cast", to=(*FLOAT_TYPES, *INTEGER_TYPES), saturate=ANY, round_mode=ANY
)  # the last two: for float8
def _cast(node: Context) -> str:
    """Between float types it does nothing. Nor does it to codes that are held in floats, and stay so."""
    if node.operation.outputs[0] in node.codes.types:
        return node.tensor()
    return node.cast(node.tensor(), held_as(numpy_type(node["to"])))


@translates("CastLike", inputs=2, saturate=ANY, round_mode=ANY)
def _cast_like(node: Context) -> str:
    return node.cast(node.tensor(), node.dtype(1))
