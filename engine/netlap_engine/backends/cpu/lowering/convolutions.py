"""Convolutions: which kernel runs each, on weights packed how."""

import math

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT16
from netlap_engine.backends.cpu.kernels import stem
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic, BFloatDot, Half
from netlap_engine.backends.cpu.kernels.base import Image
from netlap_engine.backends.cpu.kernels.depthwise import Depthwise
from netlap_engine.backends.cpu.kernels.finish import Finish
from netlap_engine.backends.cpu.lowering import costs, reductions, winograd
from netlap_engine.backends.cpu.lowering.elementwise import as_pixels
from netlap_engine.backends.cpu.lowering.jobs import ProductJob, job_for
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.products import windowed_product
from netlap_engine.backends.cpu.lowering.registry import lowers
from netlap_engine.backends.cpu.views import View, channels_last
from netlap_engine.graph import Node
from netlap_engine.passes.pooling import HALVING, PooledConv
from netlap_engine.rounding import ceil_div, round_up

WIDEST_DEPTHWISE = 31  # its taps along a row are unrolled
LONG_RUN = 48  # adjacent values under a window, as in a Fourier transform; gathering them is a plain copy
DEEP_STEM = 64  # values under a window; from here on, bf16 gains more from AMX than gathering costs


def job_of_image(plan: CpuPlan, node: Node, output: View) -> ProductJob:
    assert output.image.channel == 1 and output.image.row == output.image.width * output.image.pixel
    added, twin = node.epilogue.residual, plan.twins.get(node.name)
    residual = None if added is None else as_pixels(plan, plan.views[added], evenly_spaced=True)
    residual_pitch, twin_pitch = (view.image.pixel if view else None for view in (residual, twin))
    finish = Finish(output.image.pixel, residual_pitch=residual_pitch, twin_pitch=twin_pitch)
    return job_for(plan, node, finish, residual=residual, twin=twin, output=output)


@lowers(ops.Conv)
def convolution(plan: CpuPlan, node: Node, op: ops.Conv, output: View) -> None:
    job, pooled = job_of_image(plan, node, output), isinstance(op, PooledConv)
    source = job.source
    if _is_stem(job, op, source.image):
        _stem(plan, op, source, job)
        return
    is_picture = op.groups == 1 and source.image.channels <= stem.MOST_CHANNELS
    source = as_pixels(plan, source, element=job.arithmetic.inputs if is_picture else None)
    shrink = 2 if pooled else 1
    size = output.shape[-2] * shrink, output.shape[-1] * shrink  # without an odd edge that pooling drops
    choice = (
        None if _has_narrow_groups(job, op, source.image) else winograd.choose(job, op, source.image, size)
    )
    pools_apart = pooled and not (choice and choice.scheme.is_square)
    unpooled = View.fresh(
        (*output.shape[:-2], *size), channels_last(len(output.shape)), element=output.element
    )
    if pools_apart:
        job = job_of_image(plan, node, unpooled)
    if choice:
        winograd.launch(plan, op, source, job, choice, size)
    elif _has_narrow_groups(job, op, source.image):
        _depthwise(plan, op, source, job)
    else:
        windowed_product(plan, op.window, op.groups, source, job, size)
    if pools_apart:
        reductions.pool_view(plan, HALVING, unpooled, output)


def _bf16_on_amx(job: ProductJob) -> bool:
    """On these CPUs, the vector instruction for bf16 is slower than those for float32."""
    return isinstance(job.arithmetic, BFloatDot) and job.arithmetic.has_amx


def _is_stem(job: ProductJob, op: ops.Conv, image: Image) -> bool:
    suits_amx = _bf16_on_amx(job) and image.channels * op.window.taps >= DEEP_STEM
    has_long_rows = op.window.kernel[1] * image.channels >= LONG_RUN and image.pixel == image.channels
    return op.groups == 1 and image.channels <= stem.MOST_CHANNELS and not (suits_amx or has_long_rows)


def _stem(plan: CpuPlan, op: ops.Conv, source: View, job: ProductJob) -> None:
    job = job.computing_in(Arithmetic(job.machine.isa)) if _bf16_on_amx(job) else job
    image, output, arithmetic = source.image, job.output.image, job.arithmetic
    pooled = isinstance(op, PooledConv)
    depth = image.channels * op.window.kernel[0] * stem.steps_across(op.window, arithmetic.pack)
    tile = costs.best_tile(arithmetic, output.width * (1 + pooled), op.filters, depth, even_rows=pooled)
    band = min(plan.machine.per_task(output.height, output.width * op.filters), 8) * (1 + pooled)
    kernel = stem.Stem(arithmetic, image, op.window, output, tile, band, job.finish, pooled)
    weights = packing.stem_panels(job.weight, op.window, tile.columns, arithmetic)
    plan.launch(kernel, source=source, offsets=packing.table(kernel.offsets()), weights=weights, **job.ends)


def _has_narrow_groups(job: ProductJob, op: ops.Conv, image: Image) -> bool:
    isa, group = job.machine.isa, image.channels // op.groups
    if op.filters == image.channels:
        fits = isa.lanes % group == 0 and group <= isa.registers // 2
    else:  # several filters for each channel
        fits = (
            group == 1 and isa.lanes % (op.filters // op.groups) == 0 and not job.arithmetic.totals.is_integer
        )
    return op.groups > 1 and fits and op.window.kernel[1] <= WIDEST_DEPTHWISE


def _depthwise(plan: CpuPlan, op: ops.Conv, source: View, job: ProductJob) -> None:
    isa, output, group = plan.machine.isa, job.output.image, source.image.channels // op.groups
    arithmetic, zeros, multiplier = job.arithmetic, None, op.filters // source.image.channels
    if arithmetic.totals.is_integer:
        zeros = packing.zeros(source.image.width * source.image.pixel + output.channels, source.element)
    elif isinstance(arithmetic, Half) and group == multiplier == 1:
        source = as_pixels(plan, source, element=FLOAT16)
    else:  # there is little to gain: the weights are few, and bf16 would have to be shuffled into pairs
        arithmetic = Arithmetic(isa)
    most = min(8, (isa.registers - 1) // (group + 1))  # each pixel has its sums and its input in registers
    if group == 1 and op.window.kernel[1] > 3 and isa.registers >= 32:
        most = 14
    pixels = math.ceil(output.width / math.ceil(output.width / most))
    if job.output.element.grid and output.width > most >= 4:  # codes are made four vectors at a time
        pixels = most // 4 * 4
    work = output.width * op.window.taps * group // 4  # for one channel of one row
    in_l1 = plan.machine.caches.l1d // 3 // (4 * op.window.taps * group)
    per_task = plan.machine.per_task(output.height * output.channels, work + 1)
    parts = ceil_div(output.channels, min(in_l1 + 1, per_task))
    channels = round_up(ceil_div(output.channels, parts), job.output.element.per_line)
    band = min(max(1, per_task // channels), 16)
    kernel = Depthwise(
        arithmetic, source.image, op.window, output, group, pixels, channels, band, job.finish, multiplier
    )
    plan.launch(
        kernel, source=source, zeros=zeros, weights=packing.rotations(job.weight, arithmetic), **job.ends
    )
