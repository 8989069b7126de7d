"""Products that normalise, gate or reorder their operand's rows."""

from dataclasses import replace

import numpy as np

from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.left_rows import Prologue
from netlap_engine.backends.cpu.kernels.maps import Map, in_a_row
from netlap_engine.backends.cpu.kernels.normalisation import LayerNorm
from netlap_engine.backends.cpu.kernels.strided import Axis, Strided
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.backends.cpu.lowering.convolutions import job_of_image
from netlap_engine.backends.cpu.lowering.elementwise import as_pixels, as_rows, constant, rearranged
from netlap_engine.backends.cpu.lowering.jobs import ProductJob
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.products import job_of_rows, row_by_row
from netlap_engine.backends.cpu.lowering.registry import lowers
from netlap_engine.backends.cpu.views import View, channels_last
from netlap_engine.graph import Node
from netlap_engine.passes.prologues import NORM_ROLES, GatedConv, PreparedLinear
from netlap_engine.rounding import round_up


@lowers(PreparedLinear)
def prepared_linear(plan: CpuPlan, node: Node, op: PreparedLinear, output: View) -> None:
    job, depth = job_of_rows(plan, node, output), node.weights["weight"].shape[1]
    rows = as_rows(plan, job.source, depth)
    if op.norm is None:
        _launch(plan, job, rows, Map(*_one_line(depth, 2), ()), [], op.order)
        return
    rows = rows if rows.element == FLOAT32 else rearranged(plan, rows, (0, 1), FLOAT32)
    kernel = LayerNorm(*_one_line(depth, 2), op.norm.epsilon, op.norm.centred)
    _launch(
        plan, job, rows, kernel, [packing.vector(node.weights.get(r), depth) for r in NORM_ROLES], op.order
    )


@lowers(GatedConv)
def gated_convolution(plan: CpuPlan, node: Node, op: GatedConv, output: View) -> None:
    job, depth = job_of_image(plan, node, output), node.weights["weight"].shape[1]
    image = as_pixels(plan, job.source, evenly_spaced=True)
    rows, gate = (
        image.transposed(channels_last(len(image.shape))),
        as_rows(plan, plan.operand(node, 1), depth),
    )
    kernel = Map(*_one_line(depth, 3), in_a_row(["mul", *filter(None, [op.before])], 2))
    _launch(plan, job, as_rows(plan, rows, depth), kernel, [gate], None)


def _one_line(size: int, tensors: int) -> tuple[tuple[Axis, ...], Axis, int, int, int]:
    """The fields of a `Strided` kernel."""
    return (), Axis(size, (1,) * tensors), round_up(size, 4 * LINE), 0, 1


def _launch(
    plan: CpuPlan,
    job: ProductJob,
    rows: View,
    kernel: Strided,
    others: list[View],
    order: tuple[int, ...] | None,
) -> None:
    """Where threads share rows and each would prepare them all, that is done once, beforehand."""
    (count, depth), prologue = rows.shape, Prologue(kernel, rows.strides[0], order is not None)
    if order is None and not costs.repays_fusing(job.machine, prologue, count, job.weight.shape[0]):
        ready = View.fresh(rows.shape, element=job.arithmetic.inputs)
        down = Axis(count, (ready.strides[0], rows.strides[0], 0)[: len(kernel.line.strides)])
        kernel = replace(kernel, outer=(down,), per_task=plan.machine.per_task(count, 2 * depth))
        plan.launch(kernel, **dict(zip(kernel.arguments, [ready, rows, *others], strict=True)))
        row_by_row(plan, ready, job)
        return
    views = others if order is None else [*others, constant(np.array(order, np.int32))]
    ends = {**job.ends, **dict(zip(prologue.arguments, views, strict=True))}
    row_by_row(plan, rows, replace(job, ends=ends), prologue)
