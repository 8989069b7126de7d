"""Convolutions and matrix products: which kernel runs each, on weights packed how."""

import math
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT16, FLOAT32
from netlap_engine.backends.cpu.kernels import amx, stem
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic, BFloatDot, Half
from netlap_engine.backends.cpu.kernels.base import LINE, Image
from netlap_engine.backends.cpu.kernels.depthwise import Depthwise
from netlap_engine.backends.cpu.kernels.finish import ENDS, Finish
from netlap_engine.backends.cpu.kernels.gemm import Batch, Gather, Gemm
from netlap_engine.backends.cpu.kernels.winograd import Patches, Winograd, WinogradInput
from netlap_engine.backends.cpu.lowering import costs, reductions
from netlap_engine.backends.cpu.lowering.elementwise import apply, as_pixels, rearranged
from netlap_engine.backends.cpu.lowering.jobs import Job, job_for
from netlap_engine.backends.cpu.lowering.plan import Plan
from netlap_engine.backends.cpu.lowering.pooled import PooledConv
from netlap_engine.backends.cpu.views import Buffer, View, channels_last
from netlap_engine.backends.rounding import ceil_div, round_up
from netlap_engine.graph import Node
from netlap_engine.passes.pooling import HALVING

WIDEST_DEPTHWISE = 31  # its taps along a row are unrolled
DEEP_STEM = 64  # values under a window; from here on, bf16 gains more from AMX than gathering costs


def convolution(plan: Plan, node: Node, op: ops.Conv, output: View) -> None:
    assert output.image.channel == 1 and output.image.row == output.image.width * output.image.pixel
    added, twin = node.epilogue.residual, plan.twins.get(node.name)
    residual = None if added is None else as_pixels(plan, plan.views[added], evenly_spaced=True)
    residual_pitch, twin_pitch = (view.image.pixel if view else None for view in (residual, twin))

    def job_into(target: View) -> Job:
        finish = Finish(target.image.pixel, residual_pitch=residual_pitch, twin_pitch=twin_pitch)
        return job_for(plan, node, finish, residual=residual, twin=twin, output=target)

    job, pooled = job_into(output), isinstance(op, PooledConv)
    source = job.source
    if _is_stem(job, op, source.image):
        _stem(plan, op, source, job)
        return
    is_picture = op.groups == 1 and source.image.channels <= stem.MOST_CHANNELS
    source = as_pixels(plan, source, element=job.arithmetic.inputs if is_picture else None)
    shrink = 2 if pooled else 1
    size = output.shape[-2] * shrink, output.shape[-1] * shrink  # without an odd edge that pooling drops
    if choice := _winograd_choice(job, op, source.image, size):
        _winograd(plan, op, source, job, choice, size)
        return
    unpooled = output
    if pooled:  # the remaining kernels leave the pooling to its own
        order = channels_last(len(output.shape))
        unpooled = View.fresh((*output.shape[:-2], *size), order, element=output.element)
        job = job_into(unpooled)
    if _has_narrow_groups(job, op, source.image):
        _depthwise(plan, op, source, job)
    else:
        _windowed_product(plan, op.window, op.groups, source, job, size)
    if pooled:
        reductions.pool_view(plan, HALVING, unpooled, output)


def _bf16_on_amx(job: Job) -> bool:
    """On these CPUs, the vector instruction for bf16 is slower than those for float32."""
    return isinstance(job.arithmetic, BFloatDot) and job.machine.isa.has("amx-bf16")


def _is_stem(job: Job, op: ops.Conv, image: Image) -> bool:
    suits_amx = _bf16_on_amx(job) and image.channels * op.window.taps >= DEEP_STEM
    return op.groups == 1 and image.channels <= stem.MOST_CHANNELS and not suits_amx


def _stem(plan: Plan, op: ops.Conv, source: View, job: Job) -> None:
    job = job.computing_in(Arithmetic(job.machine.isa)) if _bf16_on_amx(job) else job
    image, output, arithmetic = source.image, job.output.image, job.arithmetic
    pooled = isinstance(op, PooledConv)
    depth = image.channels * op.window.kernel[0] * stem.steps_across(op.window, arithmetic.pack)
    tile = costs.best_tile(arithmetic, output.width * (1 + pooled), op.filters, depth, even_rows=pooled)
    band = min(plan.machine.per_task(output.height, output.width * op.filters), 8) * (1 + pooled)
    kernel = stem.Stem(arithmetic, image, op.window, output, tile, band, job.finish, pooled)
    weights = packing.stem_panels(job.weight, op.window, tile.columns, arithmetic)
    plan.launch(kernel, source=source, offsets=packing.table(kernel.offsets()), weights=weights, **job.ends)


def _has_narrow_groups(job: Job, op: ops.Conv, image: Image) -> bool:
    isa, group = job.machine.isa, image.channels // op.groups
    fits = isa.lanes % group == 0 and group <= isa.registers // 2
    return op.groups > 1 and op.filters == image.channels and fits and op.window.kernel[1] <= WIDEST_DEPTHWISE


def _depthwise(plan: Plan, op: ops.Conv, source: View, job: Job) -> None:
    isa, output, group = plan.machine.isa, job.output.image, source.image.channels // op.groups
    arithmetic, zeros = job.arithmetic, None
    if arithmetic.totals.is_integer:
        zeros = packing.zeros(source.image.width * source.image.pixel + output.channels, source.element)
    elif isinstance(arithmetic, Half) and group == 1:
        source = as_pixels(plan, source, element=FLOAT16)
    else:  # there is little to gain: the weights are few, and bf16 would have to be shuffled into pairs
        arithmetic = Arithmetic(isa)
    most = min(8, (isa.registers - 1) // (group + 1))  # each pixel has its sums and its input in registers
    pixels = math.ceil(output.width / math.ceil(output.width / most))
    if job.output.element.grid and output.width > most >= 4:  # codes are made four vectors at a time
        pixels = most // 4 * 4
    work = output.width * op.window.taps * group // 4  # for one channel of one row
    in_l1 = plan.machine.caches.l1d // 3 // (4 * op.window.taps * group)
    per_task = plan.machine.per_task(output.height * output.channels, work + 1)
    parts = ceil_div(output.channels, min(in_l1 + 1, per_task))
    channels = round_up(ceil_div(output.channels, parts), job.output.element.per_line)
    band = min(max(1, per_task // channels), 16)
    kernel = Depthwise(arithmetic, source.image, op.window, output, group, pixels, channels, band, job.finish)
    plan.launch(
        kernel, source=source, zeros=zeros, weights=packing.rotations(job.weight, arithmetic), **job.ends
    )


def _for_winograd(job: Job) -> Job:
    """Transformed weights need more digits than bf16 has, so where they are only stored, it is in fp16."""
    only_stored = job.arithmetic.inputs == FLOAT32 != job.arithmetic.weights
    return job.computing_in(replace(job.arithmetic, weights=FLOAT16)) if only_stored else job


def _winograd_choice(
    job: Job, op: ops.Conv, image: Image, size: tuple[int, int]
) -> costs.WinogradChoice | None:
    window, machine, arithmetic = op.window, job.machine, job.arithmetic
    taps, stride, channels = window.kernel[0], window.stride[0], image.channels // op.groups
    weight_bytes = arithmetic.weights.size * job.weight.size
    if (
        arithmetic.totals.is_integer
        or _bf16_on_amx(job)
        or channels % arithmetic.pack
        or (machine.winograd_limit is not None and weight_bytes > machine.winograd_limit)
        or window != ops.Window((taps, taps), (stride, stride), window.pads)
        or _has_narrow_groups(job, op, image)
    ):
        return None
    problem = costs.WinogradProblem(
        *size, image.channels, op.filters, op.groups, taps, stride, isinstance(op, PooledConv)
    )
    cycles, choice = costs.plan_winograd(machine, problem) or (math.inf, None)
    depth = window.taps * channels // arithmetic.pack
    direct, _ = costs.plan_gemm(machine, math.prod(size), op.filters // op.groups, depth, op.groups, True)
    return choice if cycles < direct else None


def _winograd(
    plan: Plan, op: ops.Conv, source: View, job: Job, choice: costs.WinogradChoice, size: tuple[int, int]
) -> None:
    image, arithmetic, l2 = source.image, _for_winograd(job).arithmetic, plan.machine.caches.l2
    element = arithmetic.inputs
    fetches = element.size * max(source.size, job.output.size) > l2
    patches = Patches(image, choice.scheme, op.window.pads[:2], size, choice.block, fetches, element)
    zeros = packing.zeros(image.width * image.pixel + image.channels, source.element)
    inputs: dict[str, View | None] = {"source": source, "zeros": zeros, "transformed": None}
    if choice.shared:
        buffer = Buffer(element.words(patches.blocks * patches.block_pitch))
        inputs["transformed"] = View(buffer, (), (), 0, element)
        per_task = plan.machine.per_task(patches.count, patches.size**2 * image.channels)
        plan.launch(WinogradInput(patches, per_task), **inputs)
        inputs["source"] = None
    spills = op.groups == 1 and (choice.shared or element.size * patches.block_pitch > l2 // 2)
    blocking = choice.tile, choice.chunk, choice.shared, spills
    pooled = isinstance(op, PooledConv)
    kernel = Winograd(arithmetic, patches, job.output.image, op.groups, *blocking, job.finish, pooled)
    weights = packing.winograd_panels(job.weight, choice.scheme, choice.tile.columns, arithmetic)
    plan.launch(kernel, weights=weights, **inputs, **job.ends)


def _windowed_product(
    plan: Plan, window: ops.Window, groups: int, source: View, job: Job, size: tuple[int, int]
) -> None:
    image, arithmetic = source.image, job.arithmetic
    channels, filters = image.channels // groups, job.weight.shape[0] // groups
    rows, steps = math.prod(size), ceil_div(channels * window.taps, arithmetic.pack)
    on_amx = costs.suits_amx(arithmetic, rows, filters, steps)
    slabs = amx.slabs_of(window, channels, arithmetic.pack) if on_amx else 1
    steps = round_up(steps, amx.run_length(steps // slabs)) if on_amx else steps
    depth, is_integer = steps * arithmetic.pack, arithmetic.totals.is_integer
    in_place = (
        window == ops.Window((1, 1))
        and image.row == size[1] * image.pixel
        and image.pixel > 0  # what is read beyond the last row must lie after it
        and source.element == arithmetic.operand(source.element)
        and (depth == channels or is_integer)  # a weight of zero cancels any code, but not a NaN
    )
    if in_place and source.element != FLOAT32:
        read_rows = round_up(rows, amx.SIDE) if on_amx else rows
        source.reserve((read_rows - 1) * image.pixel + image.channels - channels + depth)
    problem = job.machine, rows, filters, steps, groups, not in_place
    slab_rows = window.dilation[0] * size[1]
    _, blocking = costs.plan_amx(*problem, (slabs, slab_rows)) if on_amx else costs.plan_gemm(*problem)
    blocking = replace(blocking, waits_in_output=job.output.element == arithmetic.totals)
    width = blocking.tile.columns
    gathered = replace(window, kernel=(window.kernel[0] // slabs, window.kernel[1]))
    a = image.pixel if in_place else Gather(replace(image, channels=channels), gathered, size[1])
    batches = (Batch(groups, channels, round_up(filters, width) * depth, filters, filters),) * (groups > 1)
    pitches = a, width * arithmetic.pack, width * depth
    fields = arithmetic, rows, filters, steps, *pitches, blocking, job.finish, batches
    kernel = amx.AmxGemm(*fields, slabs, slab_rows) if on_amx else Gemm(*fields)
    weights = packing.panels(job.weight, channels, groups, width, arithmetic, steps)
    plan.launch(kernel, a=source, b=weights, **job.ends)


def _as_rows(plan: Plan, view: View, width: int) -> View:
    """As a matrix with `width` adjacent values in a row, taken in row-major order."""
    shape = (view.size // width, width)
    rows = view.reshaped(shape)
    if rows is not None and (rows.strides[1] == 1 or width == 1):
        return rows
    copy = View.fresh(shape, element=view.element)
    apply(plan, copy.split(view.shape), [view])
    return copy


def linear(plan: Plan, node: Node, op: ops.Linear | ops.Dense, output: View) -> None:
    """A 1x1 convolution over the rows; or, for a dense layer on an image, one window that covers it."""
    filters, depth = node.weights["weight"].shape
    added = node.epilogue.residual
    residual = None if added is None else _as_rows(plan, plan.views[added], filters)
    pitch = output.split((output.size // filters, filters)).strides[0]
    finish = Finish(pitch, residual_pitch=residual.strides[0] if residual else None)
    job = job_for(plan, node, finish, residual=residual, output=output)
    source = job.source
    is_image = len(source.shape) >= 3 and math.prod(source.shape[:-3]) == 1
    if isinstance(op, ops.Dense) and is_image and source.image.channel == 1:
        _windowed_product(plan, ops.Window((source.shape[-2], source.shape[-1])), 1, source, job, (1, 1))
    else:
        rows = _as_rows(plan, source, depth)
        pixels = rows.transposed((1, 0)).split((depth, 1, rows.shape[0]))
        _windowed_product(plan, ops.Window((1, 1)), 1, pixels, job, (1, rows.shape[0]))


def matmul(plan: Plan, node: Node, op: ops.MatMul, output: View) -> None:
    """In float32, whatever the precision: neither operand can be packed beforehand."""
    a, b = plan.operand(node, 0), plan.operand(node, 1)
    *batch_shape, rows, columns = output.shape
    depth, machine = a.shape[-1], replace(plan.machine, arithmetic=Arithmetic(plan.machine.isa))
    if (a.strides[-1] != 1 and depth > 1) or a.element != FLOAT32:
        a = rearranged(plan, a, range(len(a.shape)), FLOAT32)
    padded = View.fresh((*b.shape[:-1], round_up(columns, LINE)))  # the kernel reads whole vectors of it
    right = padded.part(len(b.shape) - 1, range(columns))
    apply(plan, right, [b])
    a, right = (view.broadcast((*batch_shape, *view.shape[-2:])) for view in (a, right))
    batches = tuple(
        Batch(count, a.strides[axis], right.strides[axis], output.strides[axis])
        for axis, count in enumerate(batch_shape)
        if count > 1
    )
    _, blocking = costs.plan_gemm(machine, rows, columns, depth, math.prod(batch_shape), False)
    blocking = replace(blocking, waits_in_output=output.element == FLOAT32)
    pitches = a.strides[-2], right.strides[-2], blocking.tile.columns
    kernel = Gemm(
        machine.arithmetic, rows, columns, depth, *pitches, blocking, Finish(output.strides[-2]), batches
    )
    ends = {**dict.fromkeys(ENDS), "bias": packing.zeros(columns), "output": output}
    plan.launch(kernel, a=a, b=right, **ends)
