"""Arithmetic with a constant number or vector, in forms that fuse with their producer."""

import math
from collections.abc import Hashable

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import InPlace, Known, add_constant
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.checks import require
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.weights import Computed, Shape, Weight

_SMALLEST_DIVISOR = 1e-30  # for which multiplying by the inverse is as good as dividing


def with_small_constant(
    graph: GraphBuilder, kind: str, x: str, values: Known, key: Hashable, *, constant_first: bool
) -> str | None:
    """A kind of `Binary` of the float tensor `x` and `values`; None if they have no such form."""
    if kind not in ("add", "sub", "mul", "div", "max", "min") or (kind == "div" and constant_first):
        return None
    sign = -1.0 if kind == "sub" else 1.0
    if (number := scalar(values, graph.shape(x))) is not None:
        if kind in ("max", "min"):
            return clamp(graph, x, *((number, -LOWEST) if kind == "max" else (LOWEST, number)))
        if kind in ("add", "sub"):
            terms = (sign, number) if constant_first else (1.0, sign * number)
            return graph.add(ops.Activation("affine", *terms), x)
        if kind == "mul" or abs(number) > _SMALLEST_DIVISOR:
            return graph.add(ops.Activation("affine", number if kind == "mul" else 1 / number), x)
    if (axis := _vector_axis(values, graph.shape(x))) is None or kind in ("max", "min"):
        return None
    vector = _vector(values, key)
    if kind == "mul":
        weights = {"scale": vector}
    elif kind == "div":
        if not (np.abs(values).astype(np.float32) > _SMALLEST_DIVISOR).all():
            return None
        weights = {"scale": Computed(vector.shape, "reciprocal", np.reciprocal, vector)}
    elif kind == "sub" and not constant_first:
        negated = Computed(vector.shape, "negative", np.negative, vector)
        weights = {"scale": lowering.filled(vector.size, 1.0), "bias": negated}
    else:
        weights = {"scale": lowering.filled(vector.size, sign), "bias": vector}
    return graph.add(ops.Affine(axis), x, weights=weights)


def prelu(graph: GraphBuilder, x: str, slopes: Known, key: Hashable) -> str:
    """With constant slopes of any shape that broadcasts to that of `x`."""
    shape = graph.shape(x)
    if (slope := scalar(slopes, shape)) is not None:
        return graph.add(ops.Activation("leaky", slope), x)
    if (axis := _vector_axis(slopes, shape)) is not None:
        return lowering.prelu(graph, x, _vector(slopes, key), axis)
    below = lowering.combine(graph, "mul", clamp(graph, x, LOWEST, 0.0), add_constant(graph, slopes, key))
    require(graph.shape(below) == shape, "its slopes do not fit its input")
    return lowering.combine(graph, "add", graph.add(ops.Activation("relu"), x), below)


def clamp(graph: GraphBuilder, x: str, low: float, high: float) -> str:
    ends = max(low, LOWEST), min(high, -LOWEST)
    return graph.add(ops.Activation("relu") if ends == (0, -LOWEST) else ops.Activation("clip", *ends), x)


def power(graph: GraphBuilder, x: str, exponent: float) -> str:
    if exponent in (2, 3):
        return lowering.combine(graph, "mul", *[x] * int(exponent))
    return graph.add(ops.Activation("sqrt") if exponent == 0.5 else ops.Activation("power", exponent), x)


def scalar(values: Known, other: Shape) -> float | None:
    """The operand, if it is a single finite number that leaves the other's shape alone."""
    if values.size != 1 or values.ndim > len(other):
        return None
    number = float(values.item())
    return number if math.isfinite(number) and abs(number) <= -LOWEST else None


def _vector_axis(values: Known, other: Shape) -> int | None:
    """If the operand has a value for each position along one axis of the other, that axis."""
    long = [axis for axis in range(-values.ndim, 0) if values.shape[axis] != 1]
    if values.ndim > len(other) or len(long) != 1 or values.shape[long[0]] != other[long[0]]:
        return None
    return long[0] + len(other)


def _vector(values: Known, key: Hashable) -> Weight:
    return InPlace(values.ravel(), (key, "flat"))
