"""Everything that is a strided map: arithmetic, activations, and the copies that views cannot avoid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.chains import TERMS, Chain
from netlap_engine.backends.cpu.elements import Element
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.maps import Interleave, Map, Term, Transposing, in_a_row
from netlap_engine.backends.cpu.kernels.strided import Axis
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.machine import LEAST_TASK
from netlap_engine.backends.cpu.views import View, channels_last
from netlap_engine.graph import Node, Op
from netlap_engine.rounding import ceil_div

TRANSPOSED_PIECE = 64  # cache lines that a transposing copy keeps in L1 until it has used them up


def merged_axes(views: Sequence[View], axes: Sequence[int], shape: Sequence[int]) -> list[Axis]:
    """The given axes in the last view's memory order, joined wherever all views are evenly spaced."""
    merged: list[Axis] = []
    for axis in sorted((a for a in axes if shape[a] > 1), key=lambda a: -abs(views[-1].strides[a])):
        size, strides = shape[axis], tuple(view.strides[axis] for view in views)
        if merged and merged[-1].strides == tuple(size * stride for stride in strides):
            size *= merged.pop().size
        merged.append(Axis(size, strides))
    return merged


def axes_in_order_of(leader: View, views: Sequence[View]) -> list[Axis]:
    """All axes of some views of one shape, joined where that can be; at least one."""
    merged = merged_axes([*views, leader], range(len(leader.shape)), leader.shape)
    return [Axis(axis.size, axis.strides[:-1]) for axis in merged] or [Axis(1, (1,) * len(views))]


def walk(plan: CpuPlan, outer: Sequence[Axis], line: Axis, piece: int, work: int = 1) -> dict[str, Any]:
    """The fields of a `Strided` kernel; `work` is how many elements it reads for each of the line's."""
    units = math.prod(axis.size for axis in outer) * ceil_div(line.size, piece)
    per_task = plan.machine.per_task(units, min(piece, line.size) * work)
    return {
        "outer": tuple(outer),
        "line": line,
        "piece": piece,
        "pieces_at": len(outer),
        "per_task": per_task,
    }


def apply(plan: CpuPlan, output: View, operands: Sequence[View], steps: Sequence[Op | str] = ()) -> None:
    """Start from the first operand. Each step is of one operand, or a kind of Binary with the next."""
    evaluate(plan, output, operands, in_a_row(steps, len(operands)))


def evaluate(plan: CpuPlan, output: View, operands: Sequence[View], terms: Sequence[Term]) -> None:
    is_copy = not terms and output.element == operands[0].element
    if is_copy:
        output, operands = output.unscaled, [operands[0].unscaled]
    views = [output, *(operand.broadcast(output.shape) for operand in operands)]
    axes = axes_in_order_of(output, views)
    if is_copy and _interleaves(axes):
        *outer, line, ways = axes
        plan.launch(
            Interleave(**walk(plan, outer, line, LEAST_TASK), ways=ways), output=output, source=views[1]
        )
        return
    if not terms and (pair := _crossing(axes, views, plan.machine.isa.lanes)):
        fields = walk(
            plan,
            [axis for axis in axes if all(axis is not own for own in pair)],
            pair[0],
            TRANSPOSED_PIECE,
            pair[1].size,
        )
        plan.launch(Transposing(**fields, across=pair[1]), output=output, source=views[1])
        return
    line = min(reversed(axes), key=lambda axis: _cost_per_element(axis, plan.machine.isa.lanes))
    axes.remove(line)
    scattered = [index for index, stride in enumerate(line.strides) if abs(stride) > 1]
    if scattered and axes:  # go next along the axis that uses the rest of the cache lines just touched
        axes.sort(key=lambda axis: 0 < abs(axis.strides[scattered[0]]) < LINE)
        fields = walk(plan, axes, line, TRANSPOSED_PIECE)
        fields["pieces_at"] -= 1
    else:
        fields = walk(plan, axes, line, LEAST_TASK)
    kernel = Map(**fields, terms=tuple(terms))
    plan.launch(kernel, **dict(zip(kernel.arguments, views, strict=True)))


def _interleaves(axes: Sequence[Axis]) -> bool:
    """Whether a copy with these axes takes from a few adjacent runs in turn, as a channel shuffle does."""
    return (
        len(axes) > 1
        and axes[-1].size in (2, 3, 4)
        and (axes[-2].strides, axes[-1].strides[0]) == ((axes[-1].size, 1), 1)
    )


def _crossing(axes: Sequence[Axis], views: Sequence[View], lanes: int) -> tuple[Axis, Axis] | None:
    """The axes along which a copy's source and output are adjacent, if they span most of a square."""
    if any(view.element.is_integer or view.element.is_exact for view in views):
        return None
    along_output, along_source = (next((a for a in axes if a.strides[i] == 1), None) for i in (0, 1))
    if not along_source or not along_output or along_source is along_output:
        return None
    return (along_source, along_output) if min(along_source.size, along_output.size) > lanes // 2 else None


def _cost_per_element(line: Axis, lanes: int) -> float:
    """Rough cycles with `line` in the lanes: scattered lanes move one by one, and a line has a set-up."""
    scattered = sum(stride not in (0, 1) for stride in line.strides) + 0.25 * (line.strides[0] != 1)
    return scattered + (ceil_div(line.size, lanes) * len(line.strides) + 8) / line.size


def constant(values: NDArray[Any]) -> View:
    return View.contiguous(packing.table(values).buffer, values.shape, Element(values.dtype.name))


def rearranged(plan: CpuPlan, view: View, order: Sequence[int], element: Element | None = None) -> View:
    """A copy with its axes in `order`."""
    key = (view, tuple(order), element or view.element, plan.guards)
    if key not in plan.rearranged:
        plan.rearranged[key] = View.fresh(view.shape, order, element=key[2])
        apply(plan, plan.rearranged[key], [view])
    return plan.rearranged[key]


def as_pixels(plan: CpuPlan, view: View, evenly_spaced: bool = False, element: Element | None = None) -> View:
    """The image with its channels adjacent and, if asked, one pitch from each pixel to the next."""
    image = view.image
    ready = (
        image.channel == 1
        and image.pixel > 0
        and (not evenly_spaced or image.row == image.width * image.pixel)
        and element in (None, view.element)
    )
    return view if ready else rearranged(plan, view, channels_last(len(view.shape)), element)


def as_rows(plan: CpuPlan, view: View, width: int) -> View:
    """As a matrix with `width` adjacent values in a row, taken in row-major order."""
    shape = (view.size // width, width)
    rows = view.reshaped(shape)
    if rows is not None and (rows.strides[1] == 1 or width == 1):
        return rows
    copy = View.fresh(shape, element=view.element)
    apply(plan, copy.split(view.shape), [view])
    return copy


@lowers(ops.Constant, ops.Identity, ops.Slice, ops.Transpose, ops.Broadcast, when=any_type)
def nothing(plan: CpuPlan, node: Node, op: Op, output: View) -> None:
    """The layout has made it a view, so there is nothing to launch."""


@lowers(ops.Quantize)
def quantize(plan: CpuPlan, node: Node, op: ops.Quantize, output: View) -> None:
    if plan.twins.get(node.inputs[0]) != output:
        apply(plan, output, [plan.operand(node)])


@lowers(Chain, *TERMS, ops.Affine, ops.BatchNorm, when=any_type, writes_anywhere=True)  # as a Chain
def chain(plan: CpuPlan, node: Node, op: Chain, output: View) -> None:
    evaluate(plan, output, [plan.views[name] for name in node.inputs], op.terms)


@lowers(ops.Reshape, when=any_type)
def reshape(plan: CpuPlan, node: Node, op: ops.Reshape, output: View) -> None:
    apply(plan, output.split(plan.operand(node).shape), [plan.operand(node)])


@lowers(ops.Concat, when=any_type)
def concat(plan: CpuPlan, node: Node, op: ops.Concat, output: View) -> None:
    start = 0
    for operand in (plan.views[name] for name in node.inputs):
        part = output.part(op.axis, range(start, start + operand.shape[op.axis]))
        start += operand.shape[op.axis]
        if operand != part:
            apply(plan, part, [operand])


@lowers(ops.Pad, when=any_type)
def pad(plan: CpuPlan, node: Node, op: ops.Pad, output: View) -> None:
    value = np.array(op.value, output.element.dtype if output.element.is_exact else np.float32)
    surround(plan, output, plan.operand(node), op.pads, constant(value))


def surround(plan: CpuPlan, output: View, source: View, pads: Sequence[tuple[int, int]], value: View) -> None:
    for axis, (before, after) in enumerate(pads):
        size = output.shape[axis]
        for margin in (range(before), range(size - after, size)):
            if margin:
                apply(plan, output.part(axis, margin), [value])
        output = output.part(axis, range(before, size - after))
    if source != output:
        apply(plan, output, [source])


@lowers(ops.Upsample, when=any_type)
def upsample(plan: CpuPlan, node: Node, op: ops.Upsample, output: View) -> None:
    channels, height, width = plan.operand(node).shape[-3:]
    repeated = output.split((channels, height, op.factors[0], width, op.factors[1]))
    apply(plan, repeated, [plan.operand(node).split((channels, height, 1, width, 1))])
