"""Operators that cut, join, pad and repeat."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.tflite import quantization
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.indexing import slice_from_computed
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed, permuted
from netlap_engine.graph import DTYPES, format_shape
from netlap_engine.ops.checks import require


@translates("CONCATENATION")
def _concatenation(node: Context) -> Computed:
    order, rank = node.order(0, *range(node.count)), len(node.shape())
    parts = [node.tensor(index, order) for index in range(node.count) if 0 not in node.shape(index, rank)]
    require(bool(parts), "it has nothing to join")
    joined = node.graph.add(ops.Concat(order.index(node.axis(node["axis"]))), *parts)
    return Computed(node.activated(joined), order)


@translates("PACK")
def _pack(node: Context) -> str:
    shape = node.shape()
    axis = node.axis(node["axis"], len(shape) + 1)
    require(all(node.shape(index) == shape for index in range(node.count)), "its inputs differ in shape")
    parts = (
        node.reshape(node.tensor(index), (*shape[:axis], 1, *shape[axis:])) for index in range(node.count)
    )
    return node.graph.add(ops.Concat(axis), *parts)


def _sliced(node: Context, ranges: Sequence[range], index: int = 0) -> Computed | None:
    """None if nothing is left, which a graph's tensor cannot be."""
    order = node.order(index)
    op = ops.Slice(tuple(ranges[axis] for axis in order))
    return Computed(node.graph.add(op, node.tensor(index, order)), order) if all(ranges) else None


def _pieces(node: Context, index: int, axis: int, sizes: Sequence[int]) -> list[Result]:
    shape = node.shape(index)
    require(
        min(sizes, default=-1) >= 0 and sum(sizes) == shape[axis], f"it cannot cut {shape[axis]} values so"
    )
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    cuts = [ops.Slice.along(shape, axis, range(*pair)).ranges for pair in ends]
    return [_sliced(node, ranges, index) or np.empty([*map(len, ranges)]) for ranges in cuts]


@translates("SPLIT")
def _split(node: Context) -> list[Result]:
    axis, count = node.axis(node.integers(0, 1)[0], len(node.shape(1))), len(node.operation.outputs)
    return _pieces(node, 1, axis, [node.shape(1)[axis] // count for _ in range(count)])


@translates("SPLIT_V", moves=True)
def _split_unevenly(node: Context) -> list[Result]:
    sizes, axis = node.integers(1), node.axis(*node.integers(2, 1))
    rest = node.shape()[axis] - sum(sizes) - 1
    return _pieces(node, 0, axis, [rest if size == -1 else size for size in sizes])


@translates("UNPACK", moves=True)
def _unpack(node: Context) -> list[Result]:
    axis = node.axis(node["axis"])
    pieces = _pieces(node, 0, axis, [1] * min(node.shape()[axis], MAX_PIECES))
    return [node.without_axes(each, {axis}) if isinstance(each, Computed) else each for each in pieces]


@translates("SLICE", moves=True)
def _slice(node: Context) -> Result:
    shape = node.shape()
    sizes = node.integers(2, len(shape))
    if not node.is_known(1):
        return slice_from_computed(node, sizes)
    axes = zip(node.integers(1, len(shape)), sizes, shape, strict=True)
    ranges = [range(start, extent if size == -1 else start + size) for start, size, extent in axes]
    require(
        all(0 <= kept.start <= kept.stop <= extent for kept, extent in zip(ranges, shape, strict=True)),
        f"the slice reaches outside its {format_shape(shape)} input",
    )
    return _sliced(node, ranges) or np.empty([*map(len, ranges)])


@translates("STRIDED_SLICE", moves=True)
def _strided_slice(node: Context) -> Result:
    """It is a subscript as NumPy has them."""
    shape, subscript = node.shape(), _subscript(node)
    skipped = len(shape) - sum(isinstance(each, slice | int) for each in subscript)
    require(skipped >= 0 and subscript.count(...) <= 1, f"its subscript does not fit {format_shape(shape)}")
    gap = subscript.index(...) if ... in subscript else len(subscript)
    ranges, result = list[range](), []
    for each in (*subscript[:gap], *[slice(None)] * skipped, *subscript[gap + 1 :]):
        if isinstance(each, slice):
            ranges.append(range(shape[len(ranges)])[each])
            result.append(len(ranges[-1]))
        elif isinstance(each, int):
            size = shape[len(ranges)]
            require(-size <= each < size, f"the index {each} is outside an axis of size {size}")
            ranges.append(range(each % size, each % size + 1))
        else:
            result.append(1)
    if not (part := _sliced(node, ranges)):
        return np.empty(result)
    return part if node.shape_of(part) == tuple(result) else node.reshape(node.tensor_of(part), result)


def _subscript(node: Context) -> list[object]:
    starts = node.integers(1)
    entries = zip(starts, node.integers(2, len(starts)), node.integers(3, len(starts)), strict=True)
    subscript: list[object] = []
    for index, (start, stop, step) in enumerate(entries):
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        open_start, open_end, is_gap, is_new, shrinks = (node[f"{name}_mask"] >> index & 1 for name in masks)
        require(step != 0, "a stride is 0")
        if is_gap or is_new:
            subscript.append(... if is_gap else None)
        elif shrinks:
            subscript.append(0 if open_start else start)
        else:
            stop += start * bool(node["offset"])
            subscript.append(slice(None if open_start else start, None if open_end else stop, step))
    return subscript


@translates("REVERSE_V2", moves=True)
def _reverse(node: Context) -> Result:
    axes = set(map(node.axis, node.integers(1)))
    ranges = [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(node.shape())]
    return _sliced(node, ranges) or node.value(0)


@translates("TILE")
def _tile(node: Context) -> Computed:
    order = node.order(0)
    repeats = permuted(node.integers(1, len(order)), order)
    return Computed(lowering.tile(node.graph, node.tensor(0, order), repeats), order)


def _pairs(node: Context, index: int, count: int) -> list[tuple[int, int]]:
    amounts = node.integers(index, 2 * count)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@translates("PAD", moves=True)
@translates("PADV2")
def _pad(node: Context) -> Computed:
    pads, dtype = _pairs(node, 1, len(node.shape())), quantization.graph_type(node.declared(0))
    is_border = len(pads) == 4 and pads[0] == pads[3] == (0, 0)  # which a convolution may take in
    order = CHANNELS_FIRST if is_border else node.order(0)
    value = node.number(2) if node.has(2) else 0.0
    require(
        dtype in DTYPES and (not value or dtype == quantization.graph_type(node.declared(2))),
        "its value has another type",
    )
    return Computed(
        node.graph.add(ops.Pad(tuple(pads[axis] for axis in order), value), node.tensor(0, order)), order
    )


@translates("MIRROR_PAD", moves=True)
def _mirror_pad(node: Context) -> Computed:
    """Mode 0 mirrors about the last value, and mode 1 repeats it."""
    graph, order, edge = node.graph, node.order(0), int(not node["mode"])
    x, pads = node.tensor(0, order), _pairs(node, 1, len(order))
    for axis, size in enumerate(graph.shape(x)):
        before, after = pads[order[axis]]
        require(
            0 <= min(before, after) <= max(before, after) <= size - edge,
            f"it cannot mirror {size} values so far",
        )
        parts = (range(size)[edge:][:before][::-1], range(size), range(size)[::-1][edge:][:after])
        if before or after:
            x = graph.add(ops.Concat(axis), *(lowering.cut(graph, x, axis, kept) for kept in parts if kept))
    return Computed(x, order)


def _block(node: Context) -> list[int]:
    block = node.integers(1)
    require(
        0 < len(block) < len(node.shape()) and min(block) >= 1, f"its block {block} does not fit its input"
    )
    return block


@translates("SPACE_TO_BATCH_ND", moves=True)
def _space_to_batch(node: Context) -> str:
    block, rank = _block(node), len(node.shape())
    count = len(block)
    pads = ((0, 0), *_pairs(node, 2, count), *[(0, 0)] * (rank - 1 - count))
    x = node.graph.add(ops.Pad(pads), node.tensor())
    batch, *sizes = node.graph.shape(x)
    reduced = [size // side for size, side in zip(sizes, block, strict=False)]
    x = node.reshape(
        x, (batch, *itertools.chain(*zip(reduced, block, strict=True)), math.prod(sizes[count:]))
    )
    x = lowering.transpose(node.graph, x, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return node.reshape(x, (batch * math.prod(block), *reduced, *sizes[count:]))


@translates("BATCH_TO_SPACE_ND", moves=True)
def _batch_to_space(node: Context) -> str:
    block, (images, *sizes) = _block(node), node.shape()
    count, batch = len(block), images // math.prod(block)
    x = node.reshape(node.tensor(), (*block, batch, *sizes[:count], math.prod(sizes[count:])))
    woven = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    x = lowering.transpose(node.graph, x, (count, *woven, 2 * count + 1))
    enlarged = [size * side for size, side in zip(sizes, block, strict=False)]
    x = node.reshape(x, (batch, *enlarged, *sizes[count:]))
    for axis, (before, after) in enumerate(_pairs(node, 2, count)):
        x = lowering.cut(node.graph, x, axis + 1, range(before, enlarged[axis] - after))
    return x
