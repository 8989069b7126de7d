"""Pooling, resizing, reductions, normalisations and detection heads."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.kernels.normalisation import LayerNorm, Softmax
from netlap_engine.backends.cpu.kernels.reduction import IN_FLIGHT, Reduction
from netlap_engine.backends.cpu.kernels.resample import Pooling, Resizing
from netlap_engine.backends.cpu.kernels.strided import Axis
from netlap_engine.backends.cpu.lowering.elementwise import apply, as_pixels, merged_axes, walk
from netlap_engine.backends.cpu.lowering.means import partial_means
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node


@lowers(ops.Pool)
def pool(plan: CpuPlan, node: Node, op: ops.Pool, output: View) -> None:
    pool_view(plan, op, as_pixels(plan, plan.operand(node)), output)


def pool_view(plan: CpuPlan, op: ops.Pool, source: View, output: View) -> None:
    if op.kind == "max" and source.element == output.element:
        source, output = source.unscaled, output.unscaled
    image = output.image
    per_task = plan.machine.per_task(image.height * image.width, image.channels * op.window.taps)
    plan.launch(Pooling(source.image, image, per_task, op), source=source, output=output)


@lowers(ops.Resize)
def resize(plan: CpuPlan, node: Node, op: ops.Resize, output: View) -> None:
    source, image = as_pixels(plan, plan.operand(node)), output.image
    rows, columns = (
        packing.table(np.stack([words.view(np.int32) for words in op.taps(axis, source.shape[axis - 2])], 1))
        for axis in (0, 1)
    )
    per_task = plan.machine.per_task(image.height * image.width, image.channels)
    kernel = Resizing(source.image, image, per_task, op.mode == "linear")
    plan.launch(kernel, source=source, rows=rows, columns=columns, output=output)


@lowers(ops.Reduce, when=any_type, writes_anywhere=True)
def reduce(plan: CpuPlan, node: Node, op: ops.Reduce, output: View) -> None:
    if sums := partial_means(plan, op, plan.operand(node)):
        plan.read_instead[node.name] = sums
    reduce_view(plan, op, output, sums or plan.operand(node))


def reduce_view(plan: CpuPlan, op: ops.Reduce, output: View, *factors: View) -> None:
    """Of one source, or of the product of two with the same shape."""
    shape = factors[0].shape
    views = [output.broadcast(shape), *factors]
    kept = merged_axes(views, [axis for axis in range(len(shape)) if axis not in op.axes], shape)
    reduced = merged_axes(views, op.axes, shape)
    along_line = bool(reduced) and (not kept or abs(reduced[-1].strides[-1]) < abs(kept[-1].strides[-1]))
    line = reduced.pop() if along_line else kept.pop() if kept else Axis(1, (1,) * len(views))
    piece = line.size if along_line else IN_FLIGHT * plan.machine.isa.lanes
    fields = walk(plan, kept, line, piece, math.prod(axis.size for axis in reduced))
    kernel = Reduction(**fields, kind=op.kind, reduced=tuple(reduced), along_line=along_line)
    plan.launch(kernel, **dict(zip(kernel.arguments, views, strict=True)))


@lowers(ops.MatMul, when=lambda graph, node: graph.dtype(node.name) != "float32", writes_anywhere=True)
def integer_matmul(plan: CpuPlan, node: Node, op: ops.MatMul, output: View) -> None:
    a, b = plan.operand(node, 0), plan.operand(node, 1)
    *batch, rows, columns = output.shape
    factors = a.split((*a.shape, 1)), b.split((*b.shape[:-2], 1, *b.shape[-2:]))
    terms = (factor.broadcast((*batch, rows, a.shape[-1], columns)) for factor in factors)
    reduce_view(plan, ops.Reduce("sum", (len(batch) + 1,)), output.split((*batch, rows, 1, columns)), *terms)


def whole_lines(output: View, source: View, axis: int) -> tuple[list[Axis], Axis, int]:
    others = merged_axes([output, source], [a for a in range(len(source.shape)) if a != axis], source.shape)
    return others, Axis(source.shape[axis], (output.strides[axis], source.strides[axis])), source.shape[axis]


def softmax_view(plan: CpuPlan, output: View, source: View, axis: int) -> None:
    plan.launch(Softmax(**walk(plan, *whole_lines(output, source, axis), 4)), output=output, source=source)


@lowers(ops.Softmax, writes_anywhere=True)
def softmax(plan: CpuPlan, node: Node, op: ops.Softmax, output: View) -> None:
    softmax_view(plan, output, plan.operand(node), op.axis)


@lowers(ops.LayerNorm, writes_anywhere=True)
def layer_norm(plan: CpuPlan, node: Node, op: ops.LayerNorm, output: View) -> None:
    source = plan.operand(node)
    fields = walk(plan, *whole_lines(output, source, len(source.shape) - 1), 2)
    kernel = LayerNorm(**fields, epsilon=op.epsilon, centred=op.centred)
    scale, bias = (packing.vector(node.weights.get(role), source.shape[-1]) for role in ("scale", "bias"))
    plan.launch(kernel, output=output, source=source, scale=scale, bias=bias)


@lowers(ops.YoloHead, writes_anywhere=True)
def yolo_head(plan: CpuPlan, node: Node, op: ops.YoloHead, output: View) -> None:
    shape = (len(op.anchors), op.fields, *output.shape[-2:])
    for fields, functions in op.parts():
        target, source = (view.split(shape).part(1, fields) for view in (output, plan.operand(node)))
        if functions and isinstance(functions[0], ops.Softmax):
            softmax_view(plan, target, source, functions[0].axis)
        else:
            apply(plan, target, [source], [step for step in functions if isinstance(step, ops.Activation)])
