"""Operators that move values without changing them."""

import math

from netlap_engine import ops
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed
from netlap_engine.ops.checks import require


@translates("RESHAPE", moves=True)
def _reshape(node: Context) -> str:
    """The shape is the second input if that is a vector; old files have it among the options."""
    shape = node.integers(1) if node.has(1) and len(node.shape(1)) == 1 else list(node["new_shape"] or ())
    require(shape.count(-1) <= 1, f"the shape {shape} leaves more than one size open")
    shape = [] if shape == [0] else shape  # as old files wrote a scalar's
    rest = math.prod(node.shape()) // max(-math.prod(shape), 1)
    return node.reshape(node.tensor(), [rest if size == -1 else size for size in shape])


@translates("CONCATENATION")
def _concatenation(node: Context) -> Computed:
    order, rank = node.order(0, *range(node.count)), len(node.shape())
    parts = [node.tensor(index, order) for index in range(node.count) if 0 not in node.shape(index, rank)]
    require(bool(parts), "it has nothing to join")
    return Computed(
        node.activated(node.graph.add(ops.Concat(order.index(node.axis(node["axis"]))), *parts)), order
    )


@translates("PAD", "PADV2", moves=True)
def _pad(node: Context) -> Computed:
    amounts = node.integers(1, 2 * len(node.shape()))
    is_border = len(amounts) == 8 and not any(amounts[:2] + amounts[6:])  # which a convolution may take in
    order = CHANNELS_FIRST if is_border else node.order(0)
    pads = tuple((amounts[2 * axis], amounts[2 * axis + 1]) for axis in order)
    return Computed(
        node.graph.add(ops.Pad(pads, node.number(2) if node.has(2) else 0.0), node.tensor(0, order)), order
    )
