"""Operators that read and write at indices, and those that find indices."""

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Known
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.ops.checks import require
from netlap_engine.ops.indexing import Indexed

_MOST_RUNS = 16  # of constant indices that are copied as slices
_REDUCTIONS = ("none", "add", "mul", "max", "min")


def _indexed(node: Context, op: Indexed) -> Value:
    if all(map(node.is_known, range(node.count))):
        return node.move(op, *map(node.value, range(node.count)))
    if node.is_known(1) and not node.known(1).size and node.count == 3:
        return node.value(0)
    data, indices, *updates = map(node.tensor, range(node.count))
    if node.guard is not None and not node.is_known(1):  # a branch that is not taken may have any index
        indices = node.where(node.guard, indices, node.like(indices, 0))
    if node.is_known(0):
        node.codes.looked_up.add(node.operation.outputs[0])
    return node.graph.add(op, data, indices, *updates)


@translates("Gather", inputs=2, axis=ANY)
def _gather(node: Context) -> Value:
    shape, axis = node.shape(), node.axis(node["axis"])
    if node.is_known(1) and len(runs := _runs(node.known(1), shape[axis], axis)) <= _MOST_RUNS:
        joined = node.join([node.cut(node.value(0), axis, run) for run in runs], axis)
        return node.reshape(joined, (*shape[:axis], *node.shape(1), *shape[axis + 1 :]))
    return _indexed(node, ops.Gather(axis))


def _runs(indices: Known, size: int, axis: int) -> list[range]:
    """The first of the evenly spaced runs that the indices make."""
    require(
        indices.dtype.kind == "i" and indices.size > 0 and -size <= indices.min() <= indices.max() < size,
        f"its indices must be integers within the {size} positions of axis {axis}",
    )
    runs: list[range] = []
    for index in (int(each) % size for each in indices.flat):
        last = runs[-1] if runs else range(0)
        step = index - last[-1] if last else 0
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, index + step, step)
        elif len(runs) > _MOST_RUNS:
            break
        else:
            runs.append(range(index, index + 1))
    return runs


@translates("GatherElements", inputs=2, axis=ANY)
def _gather_elements(node: Context) -> Value:
    return _indexed(node, ops.GatherElements(node.axis(node["axis"])))


@translates("GatherND", inputs=2, batch_dims=ANY)
def _gather_points(node: Context) -> Value:
    return _indexed(node, ops.GatherND(node.get("batch_dims", 0)))


@translates("Scatter", "ScatterElements", "ScatterND", inputs=3, axis=ANY, reduction=_REDUCTIONS)
def _scatter(node: Context) -> Value:
    reduction = None if node.get("reduction", "none") == "none" else node["reduction"]
    if node.operation.type == "ScatterND":
        return _indexed(node, ops.ScatterND(reduction=reduction))
    return _indexed(node, ops.ScatterElements(axis=node.axis(node["axis"]), reduction=reduction))


def _is_at(node: Context, places: str, axis: int, count: int) -> str:
    """For int64 places whose `axis` has size 1: whether each of `count` positions along it is the place."""
    node.budget.spend([count])
    positions = np.arange(count, dtype=np.int64).reshape(
        -1, *[1] * (len(node.graph.shape(places)) - axis - 1)
    )
    return node.combine("equal", places, node.tensor_of(positions))


@translates("OneHot", inputs=3, axis=ANY)
def _one_hot(node: Context) -> str:
    require(1 <= node.number(1, 0) < 2**31, "its depth must be from 1 to 2,147,483,647")
    require(node.shape(2) == (2,), "it needs two values")
    shape, depth = node.shape(), int(node.number(1, 0))
    axis = node.axis(node["axis"], len(shape) + 1)
    places = lowering.reshape(
        node.graph, node.cast(node.tensor(), "int64"), (*shape[:axis], 1, *shape[axis:])
    )
    from_end = node.combine("add", places, node.like(places, depth))
    places = node.where(node.combine("less", places, node.like(places, 0)), from_end, places)
    off, on = (node.tensor_of(node.cut(node.value(2), 0, range(index, index + 1))) for index in (0, 1))
    return node.where(_is_at(node, places, axis, depth), on, off)


@translates("Hardmax", axis=ANY)
def _hardmax(node: Context) -> str:
    shape, axis, x = node.shape(), node.axis(node["axis"]), node.tensor()
    if node.opset < 13:  # it spanned all the axes from this one on
        x = lowering.reshape(node.graph, x, (*shape[:axis], int(np.prod(shape[axis:]))))
    best = _is_at(node, node.graph.add(ops.ArgMax(axis), x), axis, node.graph.shape(x)[axis])
    return lowering.reshape(node.graph, node.cast(best), shape)


@translates("Trilu", inputs=2, upper=(0, 1))
def _triangle(node: Context) -> str:
    require(len(node.shape()) >= 2, "it needs a matrix")
    rows, columns = node.shape()[-2:]
    node.budget.spend((rows, columns))
    above = node.tensor_of(np.arange(columns, dtype=np.int64) - np.arange(rows)[:, None])
    diagonal = node.tensor_of(node.reshape(node.value(1), ())) if node.has(1) else node.like(above, 0)
    x, kept = node.tensor(), node.combine("greater_equal" if node["upper"] else "less_equal", above, diagonal)
    return node.where(kept, x, node.like(x, 0))


@translates("ReverseSequence", inputs=2, batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequences(node: Context) -> str:
    shape, time, batch = node.shape(), node.axis(node["time_axis"]), node.axis(node["batch_axis"])
    require(
        time != batch and node.shape(1) == (shape[batch],), "it needs a length for each item of the batch"
    )

    def along(axis: int) -> tuple[int, ...]:
        return tuple(size if index == axis else 1 for index, size in enumerate(shape))

    steps = node.tensor_of(np.arange(shape[time], dtype=np.int64).reshape(along(time)))
    lengths = lowering.reshape(node.graph, node.tensor(1), along(batch))
    mirrored = node.combine("sub", lengths, steps, node.like(steps, 1))
    places = lowering.broadcast(
        node.graph, node.where(node.combine("less", steps, lengths), mirrored, steps), shape
    )
    return node.graph.add(ops.GatherElements(time), node.tensor(), places)


@translates("ArgMax", "ArgMin", axis=ANY, keepdims=(0, 1), select_last_index=(0, 1))
def _arg_max(node: Context) -> Value:
    shape, axis = node.shape(), node.axis(node["axis"])
    op = ops.ArgMax(axis, node.operation.type == "ArgMin", bool(node.get("select_last_index")))
    places = node.move(op, node.value(0))
    return places if node["keepdims"] else node.reshape(places, (*shape[:axis], *shape[axis + 1 :]))


@translates("TopK", inputs=2, outputs=2, axis=ANY, largest=(0, 1), sorted=(0, 1))
def _top_k(node: Context) -> list[Value]:
    axis = node.axis(node["axis"])
    places = node.move(ops.TopK(axis, int(node.number(1, 0)), bool(node["largest"])), node.value(0))
    return [node.move(ops.GatherElements(axis), node.value(0), places), places]


@translates("CumSum", inputs=2, exclusive=(0, 1), reverse=(0, 1))
def _running_sum(node: Context) -> Value:
    axis = node.axis(int(node.number(1, 0)))
    return node.move(ops.CumSum(axis, bool(node["exclusive"]), bool(node["reverse"])), node.value(0))
