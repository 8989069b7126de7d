"""What runs as a plain matrix product: dense layers, and any convolution with no better kernel.

One level of Strassen gains only 3 to 7% on the largest 1x1 convolutions, for 1.75 times the weights.
"""

import math
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.kernels import amx
from netlap_engine.backends.cpu.kernels.finish import Finish
from netlap_engine.backends.cpu.kernels.gemm import Batch, Gemm
from netlap_engine.backends.cpu.kernels.left_rows import Gather, Prologue
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.backends.cpu.lowering.elementwise import as_rows
from netlap_engine.backends.cpu.lowering.jobs import ProductJob, job_for
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import lowers
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node
from netlap_engine.rounding import ceil_div, round_up


def windowed_product(
    plan: CpuPlan,
    window: ops.Window,
    groups: int,
    source: View,
    job: ProductJob,
    size: tuple[int, int],
    prologue: Prologue | None = None,
) -> None:
    """The job's `ends` have a prologue's arguments too."""
    image, arithmetic = source.image, job.arithmetic
    channels, filters = image.channels // groups, job.weight.shape[0] // groups
    rows, steps = math.prod(size), ceil_div(channels * window.taps, arithmetic.pack)
    on_amx = costs.suits_amx(arithmetic, rows, filters, steps)
    slabs = amx.slabs_of(window, channels, arithmetic.pack) if on_amx else 1
    steps = round_up(steps, amx.run_length(steps // slabs)) if on_amx else steps
    depth, is_integer = steps * arithmetic.pack, arithmetic.totals.is_integer
    in_place = (
        window == ops.Window((1, 1))
        and not prologue
        and image.row == size[1] * image.pixel
        and image.pixel > 0  # what is read beyond the last row must lie after it
        and source.element == arithmetic.operand(source.element)
        and (depth == channels or is_integer)  # a weight of zero cancels any code, but not a NaN
    )
    if in_place and source.element != FLOAT32:
        read_rows = round_up(rows, amx.SIDE) if on_amx else rows
        source.reserve((read_rows - 1) * image.pixel + image.channels - channels + depth)
    problem = (
        job.machine,
        rows,
        filters,
        steps,
        groups,
        costs.copies_in(prologue) if prologue else not in_place,
    )
    slab_rows = window.dilation[0] * size[1]
    _, blocking = costs.plan_amx(*problem, (slabs, slab_rows)) if on_amx else costs.plan_gemm(*problem)
    blocking = replace(blocking, waits_in_output=job.output.element == arithmetic.totals)
    width = blocking.tile.columns
    gathered = replace(window, kernel=(window.kernel[0] // slabs, window.kernel[1]))
    a = image.pixel if in_place else prologue or Gather(replace(image, channels=channels), gathered, size[1])
    batches = (Batch(groups, channels, round_up(filters, width) * depth, filters, filters),) * (groups > 1)
    pitches = a, width * arithmetic.pack, width * depth
    fields = arithmetic, rows, filters, steps, *pitches, blocking, job.finish, batches
    kernel = amx.AmxGemm(*fields, slabs, slab_rows) if on_amx else Gemm(*fields)
    weights = packing.panels(job.weight, channels, groups, width, arithmetic, steps)
    plan.launch(kernel, a=source, b=weights, **job.ends)


def row_by_row(plan: CpuPlan, rows: View, job: ProductJob, prologue: Prologue | None = None) -> None:
    """A 1x1 convolution over the rows of a matrix."""
    count, depth = rows.shape
    pixels = rows.transposed((1, 0)).split((depth, 1, count))
    windowed_product(plan, ops.Window((1, 1)), 1, pixels, job, (1, count), prologue)


def job_of_rows(plan: CpuPlan, node: Node, output: View) -> ProductJob:
    filters, added = node.weights["weight"].shape[0], node.epilogue.residual
    residual = None if added is None else as_rows(plan, plan.views[added], filters)
    pitch = output.split((output.size // filters, filters)).strides[0]
    finish = Finish(pitch, residual_pitch=residual.strides[0] if residual else None)
    return job_for(plan, node, finish, residual=residual, output=output)


@lowers(ops.Linear, ops.Dense)
def linear(plan: CpuPlan, node: Node, op: ops.Linear | ops.Dense, output: View) -> None:
    """A dense layer on an image is one window that covers it."""
    job = job_of_rows(plan, node, output)
    source = job.source
    is_image = len(source.shape) >= 3 and math.prod(source.shape[:-3]) == 1
    if isinstance(op, ops.Dense) and is_image and source.image.channel == 1:
        windowed_product(plan, ops.Window((source.shape[-2], source.shape[-1])), 1, source, job, (1, 1))
    else:
        row_by_row(plan, as_rows(plan, source, job.weight.shape[1]), job)
