"""When a convolution runs by Winograd's method, and how."""

import math
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT16, FLOAT32
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic, ShortPairs, Shorts
from netlap_engine.backends.cpu.kernels.base import Image
from netlap_engine.backends.cpu.kernels.winograd import Patches, Winograd, WinogradInput
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.backends.cpu.lowering.jobs import ProductJob
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.views import Buffer, View
from netlap_engine.passes.pooling import PooledConv


def _arithmetic(job: ProductJob) -> Arithmetic:
    """Transformed weights need more digits than bf16 has, so where they are only stored, it is in fp16."""
    arithmetic = job.arithmetic
    if arithmetic.totals.is_integer:
        return ShortPairs(arithmetic.isa) if arithmetic.isa.is_x86 else Shorts(arithmetic.isa)
    only_stored = arithmetic.inputs == FLOAT32 != arithmetic.weights
    return replace(arithmetic, weights=FLOAT16) if only_stored else arithmetic


def choose(job: ProductJob, op: ops.Conv, image: Image, size: tuple[int, int]) -> costs.WinogradChoice | None:
    """None where the plain way is faster, as with any instruction that takes four bytes at once."""
    machine, arithmetic = job.machine, job.arithmetic
    own = _arithmetic(job) if arithmetic.totals.is_integer else arithmetic
    channels, limit = image.channels // op.groups, machine.winograd_limit
    if (
        arithmetic.pack > 2
        or arithmetic.has_amx
        or (own.totals.is_integer and own.isa.architecture == "riscv64")  # untested: qemu 7.2 aborts on it
        or channels % own.pack
        or (limit is not None and own.weights.size * job.weight.size > limit)
    ):
        return None
    depth = op.window.taps * channels // arithmetic.pack
    direct, _ = costs.plan_gemm(machine, math.prod(size), op.filters // op.groups, depth, op.groups, True)
    direct *= arithmetic.instructions / own.instructions
    problem = costs.WinogradProblem(
        *size, image.channels, op.filters, op.groups, op.window, isinstance(op, PooledConv)
    )
    while found := costs.plan_winograd(replace(machine, arithmetic=own), problem):
        cycles, choice = found
        if cycles >= direct:
            return None
        if not choice.scheme.whole or _stays_exact(job, choice.scheme.divisor):
            return choice
        problem = replace(problem, most_points=choice.scheme.points - 1)
    return None


def _stays_exact(job: ProductJob, divisor: int) -> bool:
    """Whether every sum that the codes can make fits 32 bits, times the twos in the divisor."""
    room, grid = 2**31 // (divisor & -divisor), job.source.element.grid
    assert grid
    above, below = 127 - grid.zero, 128 + grid.zero  # how far a code can lie from its zero
    if 128 * math.prod(job.weight.shape[1:]) * max(above, below) < room:
        return True
    for _, slab in job.weight.slabs():
        rows = slab.reshape(len(slab), -1)
        lengths, leanings = np.abs(rows).sum(1, dtype=np.float64), abs(rows.sum(1, dtype=np.float64))
        if (lengths * (above + below) + leanings * abs(above - below)).max() / 2 >= room:
            return False
    return True


def launch(
    plan: CpuPlan,
    op: ops.Conv,
    source: View,
    job: ProductJob,
    choice: costs.WinogradChoice,
    size: tuple[int, int],
) -> None:
    image, arithmetic, l2 = source.image, _arithmetic(job), plan.machine.caches.l2
    element = arithmetic.inputs
    fetches = element.size * max(source.size, job.output.size) > l2
    patches = Patches(image, choice.scheme, op.window.pads[:2], size, choice.block, fetches, element)
    zeros = packing.zeros(image.width * image.pixel + image.channels, source.element)
    inputs: dict[str, View | None] = {"source": source, "zeros": zeros, "transformed": None}
    if choice.shared:
        buffer = Buffer(element.words(patches.blocks * patches.block_pitch))
        inputs["transformed"] = View(buffer, (), (), 0, element)
        per_task = plan.machine.per_task(patches.count, choice.scheme.positions * image.channels)
        plan.launch(WinogradInput(patches, per_task), **inputs)
        inputs["source"] = None
    spills = op.groups == 1 and (choice.shared or element.size * patches.block_pitch > l2 // 2)
    blocking = choice.tile, choice.chunk, choice.shared, spills
    pooled = isinstance(op, PooledConv) and choice.scheme.is_square
    kernel = Winograd(arithmetic, patches, job.output.image, op.groups, *blocking, job.finish, pooled)
    weights = packing.winograd_panels(job.weight, choice.scheme, choice.tile.columns, arithmetic)
    plan.launch(kernel, weights=weights, **inputs, **job.ends)
