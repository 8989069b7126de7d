"""Reading and writing at computed places."""

import math
from collections.abc import Sequence

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Coded, Known, add_constant
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Constant
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require


def _indices(node: Context, index: int) -> str:
    x = node.tensor(index)
    return lowering.cast(node.graph, x, "int32") if node.graph.dtype(x) == "int16" else x


def _gathered(node: Context, index: int, indices: str, axis: int) -> str:
    """A quantised table stays so, and only what is picked from it becomes float."""
    graph, table = node.graph, node.value(index)
    if not isinstance(table, Constant) or not isinstance(table.stored, Coded):
        return graph.add(ops.Gather(axis), node.tensor(index), indices)

    def picked(part: Known, role: str, varies: bool) -> str:
        x = add_constant(node.graph, part, (table.key, role))
        if varies:
            return lowering.cast(graph, graph.add(ops.Gather(axis), x, indices), "float32")
        return node.reshape(
            x, (*part.shape[:axis], *[1] * len(graph.shape(indices)), *part.shape[axis + 1 :])
        )

    coded = table.stored
    x, by_row = picked(coded.codes, "codes", True), coded.scale.shape[axis] > 1
    if coded.zero.any():
        x = node.combine("sub", x, picked(coded.zero.astype(np.float32), "zeros", by_row))
    return node.combine("mul", x, picked(coded.scale, "scales", by_row))


@translates("EMBEDDING_LOOKUP")
def _embedding(node: Context) -> str:
    return _gathered(node, 1, _indices(node, 0), node.axis(0, len(node.shape(1))))


@translates("GATHER")
def _gather(node: Context) -> str:
    data, places, axis = node.shape(0), node.shape(1), node.axis(node["axis"])
    shared = node["batch_dims"] + len(places) * (node["batch_dims"] < 0)
    if not shared:
        return _gathered(node, 0, _indices(node, 1), axis)
    require(
        0 < shared <= axis and data[:shared] == places[:shared],
        f"{format_shape(data)} and {format_shape(places)} do not share {shared} batch axes",
    )
    batch, outer, inner = map(math.prod, (data[:shared], data[shared:axis], data[axis + 1 :]))
    x, count = node.reshape(node.tensor(), (batch, outer, data[axis], inner)), math.prod(places[shared:])
    indices = node.reshape(_indices(node, 1), (batch, 1, count, 1))
    x = node.graph.add(
        ops.GatherElements(2), x, lowering.broadcast(node.graph, indices, (batch, outer, count, inner))
    )
    return node.reshape(x, (*data[:axis], *places[shared:], *data[axis + 1 :]))


@translates("GATHER_ND")
def _gather_points(node: Context) -> str:
    return node.graph.add(ops.GatherND(), node.tensor(), _indices(node, 1))


@translates("SCATTER_ND")
def _scatter_points(node: Context) -> str:
    """Into zeros; updates to one place add up."""
    graph, updates = node.graph, node.tensor(1)
    zeros = lowering.broadcast(graph, node.like(updates, 0), node.sizes(2))
    return graph.add(
        ops.ScatterND("max" if graph.dtype(updates) == "bool" else "add"), zeros, _indices(node, 0), updates
    )


def _counting(node: Context, like: str, count: int, trailing_axes: int = 0) -> str:
    """0, 1, 2... in the type of a tensor."""
    node.budget.spend([count])
    return lowering.constant(
        node.graph, np.arange(count).reshape(count, *[1] * trailing_axes), node.graph.dtype(like)
    )


@translates("ONE_HOT")
def _one_hot(node: Context) -> str:
    shape, x = node.shape(), node.tensor()
    axis = node.axis(node["axis"], len(shape) + 1)
    classes = _counting(node, x, node.integers(1, 1)[0], len(shape) - axis)
    is_on = node.combine("equal", node.reshape(x, (*shape[:axis], 1, *shape[axis:])), classes)
    return node.graph.add(ops.Where(), is_on, node.tensor(2), node.tensor(3))


def _start(node: Context, index: int, axis: int) -> str:
    starts = node.reshape(lowering.cast(node.graph, node.tensor(index), "int64"), [len(node.shape())])
    return lowering.cut(node.graph, starts, 0, range(axis, axis + 1))


def slice_from_computed(node: Context, sizes: Sequence[int]) -> str:
    """SLICE, where it begins at a place that is known only when it runs."""
    require(min(sizes, default=1) >= 1, "with a computed beginning, its sizes must be positive")
    x = node.tensor()
    for axis, (size, extent) in enumerate(zip(sizes, node.shape(), strict=True)):
        if size != extent:
            start = _start(node, 1, axis)
            x = node.graph.add(ops.Gather(axis), x, node.combine("add", start, _counting(node, start, size)))
    return x


@translates("DYNAMIC_UPDATE_SLICE")
def _update_slice(node: Context) -> str:
    """The update is moved, if need be, so that it lies inside."""
    graph, shape, update = node.graph, node.shape(), node.tensor(1)
    inside = lowering.constant(graph, True, "bool")
    for axis, (size, extent) in enumerate(zip(node.shape(1, len(shape)), shape, strict=True)):
        require(size <= extent, f"its update is larger than {format_shape(shape)}")
        if size < extent:
            start = node.clamped(_start(node, 2, axis), 0, extent - size)
            places = node.combine("sub", _counting(node, start, extent), start)
            nearest = node.clamped(places, 0, size - 1)
            update = graph.add(ops.Gather(axis), update, nearest)
            hits = node.reshape(
                node.combine("equal", places, nearest), (extent, *[1] * (len(shape) - 1 - axis))
            )
            inside = node.combine("and", inside, hits)
    return graph.add(ops.Where(), inside, update, node.tensor())
