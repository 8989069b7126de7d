"""Convolutions and matrix products: which kernel runs each, on weights packed how."""

import math
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.kernels.base import LINE, Finish, Image
from netlap_engine.backends.cpu.kernels.depthwise import Depthwise
from netlap_engine.backends.cpu.kernels.gemm import Batch, Gather, Gemm
from netlap_engine.backends.cpu.kernels.stem import Stem
from netlap_engine.backends.cpu.kernels.winograd import Patches, Winograd, WinogradInput
from netlap_engine.backends.cpu.lowering import costs, reductions
from netlap_engine.backends.cpu.lowering.elementwise import apply, as_pixels, rearranged
from netlap_engine.backends.cpu.lowering.plan import Plan
from netlap_engine.backends.cpu.lowering.pooled import PooledConv
from netlap_engine.backends.cpu.views import Buffer, View, channels_last
from netlap_engine.backends.rounding import ceil_div, round_up
from netlap_engine.graph import Node
from netlap_engine.passes.pooling import HALVING
from netlap_engine.weights import Weight

STEM_CHANNELS = 4  # with no more, a gather would copy a few values at a time
WIDEST_DEPTHWISE = 31  # its taps along a row are unrolled


@dataclass(frozen=True)
class _Job:
    """What every product kernel needs besides its left operand."""

    weight: Weight
    bias: View
    residual: View | None
    output: View
    finish: Finish
    pooled: bool = False

    @property
    def ends(self) -> dict[str, View | None]:
        return {"bias": self.bias, "residual": self.residual, "output": self.output}


def _job(node: Node, output: View, residual: View | None, residual_pitch: int | None) -> _Job:
    first, final = node.epilogue.activation, node.epilogue.final
    assert isinstance(first, ops.Activation | None) and isinstance(final, ops.Activation | None)
    weight = node.weights["weight"]
    bias = packing.vector(node.weights.get("bias"), weight.shape[0])
    return _Job(weight, bias, residual, output, Finish(first, residual_pitch, final))


def convolution(plan: Plan, node: Node, op: ops.Conv, output: View) -> None:
    assert output.image.channel == 1 and output.image.row == output.image.width * output.image.pixel
    added = node.epilogue.residual
    residual = None if added is None else as_pixels(plan, plan.views[added], evenly_spaced=True)
    job = _job(node, output, residual, residual.image.pixel if residual else None)
    job = replace(job, pooled=isinstance(op, PooledConv))
    source = plan.operand(node)
    if op.groups == 1 and source.image.channels <= STEM_CHANNELS:
        _stem(plan, op, source, job)
        return
    source = as_pixels(plan, source)
    shrink = 2 if job.pooled else 1
    size = output.shape[-2] * shrink, output.shape[-1] * shrink  # without an odd edge that pooling drops
    if choice := _winograd_choice(plan, op, source.image, size):
        _winograd(plan, op, source, job, choice, size)
        return
    if job.pooled:  # the remaining kernels leave the pooling to its own
        job = replace(job, output=View.fresh((*output.shape[:-2], *size), channels_last(len(output.shape))))
    if _has_narrow_groups(plan, op, source.image):
        _depthwise(plan, op, source, job)
    else:
        _windowed_product(plan, op.window, op.groups, source, job, size, job.output.image.pixel)
    if job.pooled:
        reductions.pool_view(plan, HALVING, job.output, output)


def _stem(plan: Plan, op: ops.Conv, source: View, job: _Job) -> None:
    image, output, shrink = source.image, job.output.image, 2 if job.pooled else 1
    depth = image.channels * op.window.taps
    tile = costs.best_tile(plan.machine.isa, output.width * shrink, op.filters, depth, even_rows=job.pooled)
    rows = plan.machine.per_task(output.height, output.width * op.filters)
    kernel = Stem(image, op.window, output, tile, min(rows, 8) * shrink, job.finish, job.pooled)
    weights = packing.panels(job.weight, image.channels, 1, tile.columns)
    plan.launch(kernel, source=source, offsets=packing.table(kernel.offsets()), weights=weights, **job.ends)


def _has_narrow_groups(plan: Plan, op: ops.Conv, image: Image) -> bool:
    isa, group = plan.machine.isa, image.channels // op.groups
    fits = isa.lanes % group == 0 and group <= isa.registers // 2
    return op.groups > 1 and op.filters == image.channels and fits and op.window.kernel[1] <= WIDEST_DEPTHWISE


def _depthwise(plan: Plan, op: ops.Conv, source: View, job: _Job) -> None:
    isa, output, group = plan.machine.isa, job.output.image, source.image.channels // op.groups
    most = min(8, (isa.registers - 1) // (group + 1))  # each pixel has its sums and its input in registers
    pixels = math.ceil(output.width / math.ceil(output.width / most))
    work = output.width * op.window.taps * group // 4  # for one channel of one row
    in_l1 = plan.machine.caches.l1d // 3 // (4 * op.window.taps * group)
    per_task = plan.machine.per_task(output.height * output.channels, work + 1)
    channels = round_up(ceil_div(output.channels, ceil_div(output.channels, min(in_l1 + 1, per_task))), LINE)
    band = min(max(1, per_task // channels), 16)
    kernel = Depthwise(source.image, op.window, output, group, pixels, channels, band, job.finish)
    plan.launch(kernel, source=source, weights=packing.rotations(job.weight, isa.lanes), **job.ends)


def _winograd_choice(
    plan: Plan, op: ops.Conv, image: Image, size: tuple[int, int]
) -> costs.WinogradChoice | None:
    window, machine = op.window, plan.machine
    taps, stride = window.kernel[0], window.stride[0]
    depth = window.taps * image.channels // op.groups
    if machine.winograd_limit is not None and 4 * depth * op.filters > machine.winograd_limit:
        return None
    if window != ops.Window((taps, taps), (stride, stride), window.pads) or _has_narrow_groups(
        plan, op, image
    ):
        return None
    problem = costs.WinogradProblem(
        *size, image.channels, op.filters, op.groups, taps, stride, isinstance(op, PooledConv)
    )
    cycles, choice = costs.plan_winograd(machine, problem) or (math.inf, None)
    direct, _ = costs.plan_gemm(machine, math.prod(size), op.filters // op.groups, depth, op.groups, True)
    return choice if cycles < direct else None


def _winograd(
    plan: Plan, op: ops.Conv, source: View, job: _Job, choice: costs.WinogradChoice, size: tuple[int, int]
) -> None:
    image = source.image
    fetches = 4 * max(source.size, job.output.size) > plan.machine.caches.l2
    patches = Patches(image, choice.scheme, op.window.pads[:2], size, choice.block, fetches)
    zeros = packing.zeros(image.width * image.pixel + image.channels)
    inputs: dict[str, View | None] = {"source": source, "zeros": zeros, "transformed": None}
    if choice.shared:
        inputs["transformed"] = View(Buffer(patches.blocks * patches.block_pitch), (), ())
        per_task = plan.machine.per_task(patches.count, patches.size**2 * image.channels)
        plan.launch(WinogradInput(patches, per_task), **inputs)
        inputs["source"] = None
    spills = op.groups == 1 and (choice.shared or 4 * patches.block_pitch > plan.machine.caches.l2 // 2)
    blocking = choice.tile, choice.chunk, choice.shared, spills
    kernel = Winograd(patches, job.output.image, op.groups, *blocking, job.finish, job.pooled)
    weights = packing.winograd_panels(job.weight, choice.scheme, choice.tile.columns)
    plan.launch(kernel, weights=weights, **inputs, **job.ends)


def _windowed_product(
    plan: Plan, window: ops.Window, groups: int, source: View, job: _Job, size: tuple[int, int], pitch: int
) -> None:
    image = source.image
    channels, filters = image.channels // groups, job.weight.shape[0] // groups
    rows, depth = math.prod(size), channels * window.taps
    in_place = window == ops.Window((1, 1)) and image.row == size[1] * image.pixel
    _, blocking = costs.plan_gemm(plan.machine, rows, filters, depth, groups, not in_place)
    width = blocking.tile.columns
    a = image.pixel if in_place else Gather(replace(image, channels=channels), window, size[1])
    batch = Batch(groups, channels, round_up(filters, width) * depth, filters, filters)
    kernel = Gemm(
        rows, filters, depth, a, width, width * depth, pitch, blocking, job.finish, (batch,) * (groups > 1)
    )
    plan.launch(kernel, a=source, b=packing.panels(job.weight, channels, groups, width), **job.ends)


def _as_rows(plan: Plan, view: View, width: int) -> View:
    """As a matrix with `width` adjacent values in a row, taken in row-major order."""
    shape = (view.size // width, width)
    rows = view.reshaped(shape)
    if rows is not None and (rows.strides[1] == 1 or width == 1):
        return rows
    copy = View.fresh(shape)
    apply(plan, copy.split(view.shape), [view])
    return copy


def linear(plan: Plan, node: Node, op: ops.Linear | ops.Dense, output: View) -> None:
    """A 1x1 convolution over the rows; or, for a dense layer on an image, one window that covers it."""
    filters, depth = node.weights["weight"].shape
    source, added = plan.operand(node), node.epilogue.residual
    residual = None if added is None else _as_rows(plan, plan.views[added], filters)
    job = _job(node, output, residual, residual.strides[0] if residual else None)
    pitch = output.split((output.size // filters, filters)).strides[0]
    is_image = len(source.shape) >= 3 and math.prod(source.shape[:-3]) == 1
    if isinstance(op, ops.Dense) and is_image and source.image.channel == 1:
        _windowed_product(
            plan, ops.Window((source.shape[-2], source.shape[-1])), 1, source, job, (1, 1), pitch
        )
    else:
        rows = _as_rows(plan, source, depth)
        pixels = rows.transposed((1, 0)).split((depth, 1, rows.shape[0]))
        _windowed_product(plan, ops.Window((1, 1)), 1, pixels, job, (1, rows.shape[0]), pitch)


def matmul(plan: Plan, node: Node, op: ops.MatMul, output: View) -> None:
    a, b = plan.operand(node, 0), plan.operand(node, 1)
    *batch_shape, rows, columns = output.shape
    depth = a.shape[-1]
    if a.strides[-1] != 1 and depth > 1:
        a = rearranged(plan, a, range(len(a.shape)))
    padded = View.fresh((*b.shape[:-1], round_up(columns, LINE)))  # the kernel reads whole vectors of it
    right = padded.part(len(b.shape) - 1, range(columns))
    apply(plan, right, [b])
    a, right = (view.broadcast((*batch_shape, *view.shape[-2:])) for view in (a, right))
    batches = tuple(
        Batch(count, a.strides[axis], right.strides[axis], output.strides[axis])
        for axis, count in enumerate(batch_shape)
        if count > 1
    )
    _, blocking = costs.plan_gemm(plan.machine, rows, columns, depth, math.prod(batch_shape), False)
    pitches = a.strides[-2], right.strides[-2], blocking.tile.columns, output.strides[-2]
    kernel = Gemm(rows, columns, depth, *pitches, blocking, Finish(), batches)
    plan.launch(kernel, a=a, b=right, bias=packing.zeros(columns), residual=None, output=output)
