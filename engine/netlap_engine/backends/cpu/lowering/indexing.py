"""Reading and writing at computed places: gathers, scatters and grid sampling."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from netlap_engine import ops
from netlap_engine.backends.cpu.kernels.indexed import Gather, Scatter
from netlap_engine.backends.cpu.kernels.sampling import GridSample
from netlap_engine.backends.cpu.kernels.strided import Axis
from netlap_engine.backends.cpu.lowering.elementwise import apply, axes_in_order_of, walk
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.machine import LEAST_TASK
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node, Op
from netlap_engine.ops.indexing import Outside, out_of_range


@dataclass(frozen=True)
class _Places:
    """For each axis of the values, the axis of the table and of the indices that moves with it, if any."""

    in_table: Sequence[int | None]
    in_indices: Sequence[int | None]
    chosen: range  # the table's axes along which the indices say where

    @classmethod
    def of(cls, op: Op, table: View, indices: View) -> "_Places":
        axes, own = range(len(table.shape)), range(len(indices.shape))
        match op:
            case ops.Gather():
                before, after = axes[: op.axis], axes[op.axis + 1 :]
                in_indices = [*_none(before), *own, *_none(after)]
                return cls([*before, *_none(own), *after], in_indices, axes[op.axis :][:1])
            case ops.GatherElements() | ops.ScatterElements():
                return cls([None if axis == op.axis else axis for axis in axes], own, axes[op.axis :][:1])
        assert isinstance(op, ops.GatherND | ops.ScatterND)
        shared, stop = op.batch_dims, op.batch_dims + indices.shape[-1]
        in_table = [*axes[:shared], *_none(own[shared:-1]), *axes[stop:]]
        return cls(in_table, [*own[:-1], *_none(axes[stop:])], axes[shared:stop])


def _none(axes: range) -> list[None]:
    return [None] * len(axes)


def _seen_from(values: View, view: View, axes: Sequence[int | None]) -> View:
    return replace(view, shape=values.shape, strides=tuple(0 if a is None else view.strides[a] for a in axes))


def _axis(view: View, axis: int) -> Axis:
    return Axis(view.shape[axis], (view.strides[axis],))


def _indexed(
    plan: CpuPlan, node: Node, values: View, table: View, order: View
) -> tuple[dict[str, Any], dict[str, View]]:
    """The fields and arguments of an `Indexed` kernel that visits the values in the order of that view."""
    indices = plan.operand(node, 1)
    places = _Places.of(node.op, table, indices)
    views = [
        values,
        _seen_from(values, table, places.in_table),
        _seen_from(values, indices, places.in_indices),
    ]
    *outer, line = axes_in_order_of(order, views)
    chosen = tuple(_axis(table, axis) for axis in places.chosen)
    apart = indices.strides[-1] if len(chosen) > 1 else 0
    faults = View.of_faults(*(functools.partial(_outside, node, axis.size) for axis in chosen))
    fields = {**walk(plan, outer, line, LEAST_TASK), "chosen": chosen, "apart": apart}
    return fields, {"values": values, "table": table, "indices": indices, "faults": faults}


def _outside(node: Node, size: int, index: int) -> Exception:
    return out_of_range(node.sources[-1] if node.sources else node.name, Outside(index, size))


@lowers(ops.Gather, ops.GatherElements, ops.GatherND, when=any_type, writes_anywhere=True)
def gather(plan: CpuPlan, node: Node, op: Op, output: View) -> None:
    fields, arguments = _indexed(plan, node, output, plan.operand(node), order=output)
    plan.launch(Gather(**fields), **arguments)


@lowers(ops.ScatterElements, ops.ScatterND, when=any_type, writes_anywhere=True)
def scatter(plan: CpuPlan, node: Node, op: ops.ScatterElements | ops.ScatterND, output: View) -> None:
    """The updates go in row-major order, so that the last of those for one place wins."""
    updates = plan.operand(node, 2)
    apply(plan, output, [plan.operand(node)])
    fields, arguments = _indexed(plan, node, updates, output, order=View.fresh(updates.shape))
    fields["per_task"] = updates.size
    plan.launch(Scatter(**fields, reduction=op.reduction), **arguments)


@lowers(ops.GridSample, writes_anywhere=True)
def grid_sample(plan: CpuPlan, node: Node, op: ops.GridSample, output: View) -> None:
    source, grid = plan.operand(node, 0), plan.operand(node, 1)
    spatial = range(2, len(source.shape))
    points = replace(grid, shape=grid.shape[:-1], strides=grid.strides[:-1])
    views = [
        _seen_from(points, output, [0, *spatial]),
        _seen_from(points, source, [0, *_none(spatial)]),
        points,
    ]
    *outer, line = axes_in_order_of(points, views)
    if line.strides[1]:  # the lanes must share one image
        outer, line = [*outer, line], Axis(1, (1, 0, 1))
    kernel = GridSample(
        **walk(plan, outer, line, 256, source.shape[1]),
        op=op,
        channels=Axis(source.shape[1], (output.strides[1], source.strides[1])),
        spatial=tuple(_axis(source, axis) for axis in reversed(spatial)),
        apart=grid.strides[-1],
    )
    plan.launch(kernel, output=output, source=source, grid=grid)
