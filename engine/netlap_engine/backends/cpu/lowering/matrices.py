"""Products of two computed tensors. Neither can be packed beforehand, so only AMX makes bf16 worth it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import BFLOAT16, FLOAT32
from netlap_engine.backends.cpu.kernels.amx import SIDE
from netlap_engine.backends.cpu.kernels.amx_attention import RUN, AmxAttend
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.attention import QUERIES, Attend, Matrices
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.finish import ENDS, Finish
from netlap_engine.backends.cpu.kernels.gemm import Batch, Gemm
from netlap_engine.backends.cpu.kernels.linear_attention import TOKENS, AttendLinearly
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Tile
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.backends.cpu.lowering.elementwise import apply, constant, rearranged, surround
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import lowers
from netlap_engine.backends.cpu.views import Packed, View
from netlap_engine.graph import Node
from netlap_engine.passes.attention import Attention
from netlap_engine.passes.linear_attention import LinearAttention
from netlap_engine.rounding import ceil_div, round_up

MOST_KEYS = 128  # in a block, so that its scores stay in L1


@lowers(ops.MatMul)
def matmul(plan: CpuPlan, node: Node, op: ops.MatMul, output: View) -> None:
    a, b = _in_rows(plan, plan.operand(node, 0)), _in_whole_vectors(plan, plan.operand(node, 1))
    *batch, rows, columns = output.shape
    depth, machine = a.shape[-1], replace(plan.machine, arithmetic=Arithmetic(plan.machine.isa))
    a, b = (view.broadcast((*batch, *view.shape[-2:])) for view in (a, b))
    batches = tuple(
        Batch(count, a.strides[axis], b.strides[axis], output.strides[axis])
        for axis, count in enumerate(batch)
        if count > 1
    )
    _, blocking = costs.plan_gemm(machine, rows, columns, depth, math.prod(batch), False)
    blocking = replace(blocking, waits_in_output=output.element == FLOAT32)
    pitches = a.strides[-2], b.strides[-2], blocking.tile.columns
    kernel = Gemm(
        machine.arithmetic, rows, columns, depth, *pitches, blocking, Finish(output.strides[-2]), batches
    )
    plan.launch(kernel, a=a, b=b, **{**dict.fromkeys(ENDS), "bias": packing.zeros(columns), "output": output})


@lowers(Attention)
def attention(plan: CpuPlan, node: Node, op: Attention, output: View) -> None:
    queries, keys, values, *masks = (plan.views[name] for name in node.inputs)
    (*batch, count, width), (depth, length) = output.shape, keys.shape[-2:]
    arithmetic = Arithmetic(plan.machine.isa)
    on_amx = plan.machine.arithmetic.has_amx
    if on_amx:
        keys, values = _in_whole_runs(plan, _swapped(keys)), _in_whole_runs(plan, _swapped(values))
    else:
        keys = _swapped(keys if keys.element == FLOAT32 else _in_rows(plan, keys))
        if values.strides[-1] != 1 or width % arithmetic.lanes or values.element != FLOAT32:
            values = _in_whole_vectors(plan, values)
    views = [output, _in_rows(plan, queries), keys, values, *(_by_key(plan, mask) for mask in masks)]
    operands = tuple(_matrices(view, batch) for view in views)

    def best(tiles: Iterable[Tile], *size: int) -> Tile:
        return min(tiles, key=lambda tile: costs.product_cycles(arithmetic, tile, *size))

    scoring = best((t for t in costs.tiles(arithmetic) if QUERIES % t.columns == 0), length, count, depth)
    mixing = best((t for t in costs.tiles(arithmetic) if QUERIES % t.rows == 0), count, width, length)
    block = round_up(
        ceil_div(length, ceil_div(length, MOST_KEYS)), RUN if on_amx else math.lcm(scoring.rows, UNROLL)
    )
    sizes = tuple(batch), count, length, depth, width
    kernel = (AmxAttend if on_amx else Attend)(arithmetic, *sizes, op.scale, operands, scoring, mixing, block)
    plan.launch(kernel, **dict(zip(kernel.arguments, views, strict=True)))


@lowers(LinearAttention)
def linear_attention(plan: CpuPlan, node: Node, op: LinearAttention, output: View) -> None:
    (*batch, count, width), (length, depth) = output.shape, plan.operand(node, 1).shape[-2:]
    views = [output]
    for view in (plan.views[name] for name in node.inputs):
        views.append(view if view.strides[-1] == 1 else rearranged(plan, view, range(len(view.shape))))
    arithmetic = Arithmetic(plan.machine.isa)
    tile = min(
        (tile for tile in costs.tiles(arithmetic) if TOKENS % tile.rows == 0),
        key=lambda tile: costs.product_cycles(arithmetic, tile, count, width, depth),
    )
    operands = tuple(_matrices(view, batch) for view in views)
    kernel = AttendLinearly(arithmetic, op, tuple(batch), count, length, depth, width, operands, tile)
    plan.launch(kernel, **dict(zip(kernel.arguments, views, strict=True)))


def _matrices(view: View, batch: Sequence[int]) -> Matrices:
    *steps, row, column = view.broadcast((*batch, *view.shape[-2:])).strides
    return Matrices(tuple(steps), row, column)


def _in_whole_runs(plan: CpuPlan, view: View) -> View:
    """A copy in bf16, with zeros after each row, and room for whole tiles of rows."""
    *batch, rows, columns = view.shape
    whole = View.fresh((*batch, round_up(rows, SIDE), round_up(columns, RUN)), element=BFLOAT16)
    copy = whole.part(len(batch), range(rows))
    pads = [(0, 0)] * (len(batch) + 1) + [(0, -columns % RUN)]
    surround(plan, copy, view, pads, constant(np.zeros((), np.float32)))
    return copy


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.transposed((*range(rank - 2), rank - 1, rank - 2))


def _by_key(plan: CpuPlan, mask: View) -> View:
    """With a row for each key."""
    mask = _swapped(mask.broadcast((1,) * (2 - len(mask.shape)) + mask.shape))
    own = mask.sliced(
        [range(size if stride else 1) for size, stride in zip(mask.shape, mask.strides, strict=True)]
    )
    return own if own.shape[-1] == 1 else _in_whole_vectors(plan, own)


def _in_rows(plan: CpuPlan, view: View) -> View:
    is_ready = (view.strides[-1] == 1 or view.shape[-1] == 1) and view.element == FLOAT32
    return view if is_ready else rearranged(plan, view, range(len(view.shape)), FLOAT32)


def _in_whole_vectors(plan: CpuPlan, view: View) -> View:
    """A copy with room after each row, as a product's right operand needs."""
    *others, columns = view.shape
    copy = View.fresh((*others, round_up(columns, LINE))).part(len(others), range(columns))
    if isinstance(view.buffer, Packed) and view.element == FLOAT32:
        return packing.copied(view, copy)
    apply(plan, copy, [view])
    return copy
