"""Operators that tell a shape, change one, or make a tensor that has one."""

import math

import numpy as np

from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_RANK, Known
from netlap_engine.formats.tflite import quantization
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed, file_order, inverse, permuted
from netlap_engine.graph import DTYPES
from netlap_engine.ops.checks import broadcast, require


def _typed(node: Context, values: object) -> Known:
    dtype = quantization.graph_type(node.result)
    require(dtype in DTYPES, f"it cannot make {dtype}")
    return np.asarray(values).astype(dtype)


@translates("SHAPE", reads_shapes=True)
def _shape(node: Context) -> Known:
    return _typed(node, node.shape())


@translates("RANK", reads_shapes=True)
def _rank(node: Context) -> Known:
    return _typed(node, len(node.shape()))


@translates("ZEROS_LIKE", reads_shapes=True)
def _zeros_like(node: Context) -> Known:
    return np.broadcast_to(_typed(node, 0), node.shape())


@translates("BROADCAST_ARGS")
def _broadcast_shapes(node: Context) -> Known:
    return _typed(node, broadcast([node.sizes(0), node.sizes(1)], "broadcast"))


@translates("RANGE")
def _range(node: Context) -> Known:
    start, stop, step = map(node.number, range(3))
    count = (stop - start) / step if step else -1
    require(0 <= count < math.inf, f"there is no range from {start} to {stop} in steps of {step}")
    node.budget.spend([math.ceil(count)])
    return _typed(node, start + step * np.arange(math.ceil(count)))


@translates("FILL")
def _fill(node: Context) -> str:
    return lowering.broadcast(node.graph, node.tensor(1), node.sizes(0))


@translates("BROADCAST_TO", moves=True)
def _broadcast_to(node: Context) -> str:
    return lowering.broadcast(node.graph, node.tensor(), node.sizes(1))


@translates("RESHAPE", moves=True)
def _reshape(node: Context) -> str:
    """The shape is the second input if that is a vector; old files have it among the options."""
    shape = node.integers(1) if node.has(1) and len(node.shape(1)) == 1 else list(node["new_shape"] or ())
    require(shape.count(-1) <= 1, f"the shape {shape[:MAX_RANK]} leaves more than one size open")
    shape = [] if shape == [0] else shape  # as old files wrote a scalar's
    rest = math.prod(node.shape()) // max(-math.prod(shape), 1)
    return node.reshape(node.tensor(), [rest if size == -1 else size for size in shape])


@translates("SQUEEZE", moves=True)
def _squeeze(node: Context) -> Computed:
    order, named = node.order(0), set(map(node.axis, node["squeeze_dims"] or ()))
    axes = named or {axis for axis, size in enumerate(node.shape()) if size == 1}
    return node.without_axes(Computed(node.tensor(0, order), order), axes)


@translates("EXPAND_DIMS", moves=True)
def _expand_dims(node: Context) -> str:
    shape = node.shape()
    axis = node.axis(node.integers(1, 1)[0], len(shape) + 1)
    return node.reshape(node.tensor(), (*shape[:axis], 1, *shape[axis:]))


@translates("TRANSPOSE", moves=True)
def _transpose(node: Context) -> Computed:
    """It only renumbers the axes."""
    order = node.order(0)
    wanted = tuple(map(node.axis, node.integers(1, len(order))))
    require(tuple(sorted(wanted)) == file_order(len(order)), f"{list(wanted)} is not an order of its axes")
    return Computed(node.tensor(0, order), permuted(inverse(wanted), order))
