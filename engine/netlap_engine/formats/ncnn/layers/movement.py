"""Layers that move values without changing them."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import AUTOMATIC, Context
from netlap_engine.formats.ncnn.param import MAX_RANK
from netlap_engine.graph import format_shape
from netlap_engine.weights import Weight, as_weight


def permutations(rank: int) -> list[tuple[int, ...]]:
    """The order of axes for each value of Permute's parameter: they are numbered lexicographically."""
    return list(itertools.permutations(range(rank)))


def memory_data(layer: Context) -> str:
    shape = layer.stated_shape() or (1,)
    if min(shape) < 1:
        raise ModelError(f"its shape is {format_shape(shape)}")
    if layer.entry.outputs[0] in layer.token_ids:
        ids = layer.cursor.integers(shape, "<i4") or as_weight(np.zeros(shape, np.int32))
        return layer.constant(ids)
    take = layer.cursor.raw if layer.choice(21, "load type", (0, 1), 1) else layer.cursor.tagged
    return layer.graph.add(ops.Constant(shape), weights={"value": take((math.prod(shape),))})


def noop(layer: Context) -> Iterator[str]:
    """It passes inputs on in order. One that has no output to go to is still computed, as in ncnn."""
    inputs, count = layer.entry.inputs, len(layer.entry.outputs)
    if count > len(inputs):
        raise ModelError("it has more outputs than inputs")
    for x in inputs[:count]:
        yield layer.graph.add(ops.Identity(), x, *inputs[count:])


def split(layer: Context) -> Iterator[str]:
    return itertools.repeat(layer.x, len(layer.entry.outputs))


def flatten(layer: Context) -> str:
    return layer.reshaped(layer.x, (math.prod(layer.shape),))


def reshape(layer: Context) -> str:
    stated, old = tuple(layer.evaluated(6)[::-1]) or layer.stated_shape(AUTOMATIC), layer.shape
    if len(stated) > MAX_RANK:
        raise ModelError(f"a blob cannot have {len(stated)} dimensions")
    # A 0 copies the input's w, h, d or c, which is 1 if the input has no such axis.
    channels, depth = (old[0] if len(old) > 2 else 1), (old[1] if len(old) > 3 else 1)
    copied = (*((channels, depth) if len(stated) == 4 else (channels,)), *(1, *old)[-2:])
    sizes = [size or same for size, same in zip(stated[::-1], copied[::-1], strict=False)][::-1]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = math.prod(old) // -math.prod(sizes)
    if min(sizes, default=0) < 1:
        raise ModelError(f"cannot reshape {format_shape(old)} to {format_shape(stated)}")
    return layer.reshaped(layer.x, tuple(sizes))


def squeeze(layer: Context) -> str:
    shape = layer.shape
    keys = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (2, 11, 1, 0)}[len(shape)]
    axes = [layer.axis(axis) for axis in layer.integers(3)]
    axes = axes or [axis for axis, key in enumerate(keys) if layer.integer(key)]
    kept = tuple(size for axis, size in enumerate(shape) if size > 1 or axis not in axes)
    return layer.reshaped(layer.x, kept or (1,))


def expand_dims(layer: Context) -> str:
    written, sizes = layer.integers(3), list(layer.shape)
    rank = len(sizes) + len(written)
    if rank > MAX_RANK:
        raise ModelError(f"a blob cannot have {rank} dimensions")
    for axis in sorted(layer.axis(axis, rank) for axis in written):
        sizes.insert(axis, 1)
    return layer.reshaped(layer.x, tuple(sizes))


def permute(layer: Context) -> str:
    orders = permutations(len(layer.shape))
    code = layer.choice(0, "order", range(len(orders))) if len(orders) > 1 else 0
    return layer.graph.add(ops.Transpose(orders[code]), layer.x) if code else layer.x


def concat(layer: Context) -> str:
    axis = layer.axis(layer.integer(0))
    return layer.graph.add(ops.Concat(axis), *layer.entry.inputs) if len(layer.entry.inputs) > 1 else layer.x


def slice_(layer: Context) -> Iterator[str]:
    axis, count = layer.axis(layer.integer(1)), len(layer.entry.outputs)
    extent = layer.shape[axis]
    sizes, cuts = layer.integers(0), layer.integers(2)
    if count > (len(cuts) + 1 if cuts else len(sizes)):
        raise ModelError(f"it has {count} outputs, but fewer slices")
    stops = [*(cut + extent if cut < 0 else cut for cut in cuts[: count - 1]), extent]
    start = 0
    for index in range(count):
        if cuts:
            stop = stops[index]
        elif sizes[index] == AUTOMATIC:  # an equal share of what is left
            stop = start + (extent - start) // (count - index)
        else:
            stop = start + sizes[index]
        yield layer.graph.add(ops.Slice.along(layer.shape, axis, range(start, stop)), layer.x)
        start = stop


def crop(layer: Context) -> str:
    shape = layer.shape
    computed = [layer.evaluated(key) for key in (19, 20, 21)]
    starts, ends, axes = computed if computed[0] else map(layer.integers, (9, 10, 11))
    kept = (
        _listed_ranges(layer, starts, ends, axes or list(range(len(starts))))
        if starts
        else _offset_ranges(layer)
    )
    return layer.x if kept == list(map(range, shape)) else layer.graph.add(ops.Slice(tuple(kept)), layer.x)


def _listed_ranges(layer: Context, starts: list[int], ends: list[int], axes: list[int]) -> list[range]:
    if not len(starts) == len(ends) == len(axes):
        raise ModelError("its starts, ends and axes differ in length")
    kept = list(map(range, layer.shape))
    for axis, start, end in zip(map(layer.axis, axes), starts, ends, strict=True):
        kept[axis] = kept[axis][
            None if start == AUTOMATIC else start : None if end in (0, AUTOMATIC) else end
        ]
    return kept


def _offset_ranges(layer: Context) -> list[range]:
    """Each axis has an offset, a size and an offset from its end. A second input gives the sizes."""
    w, h, d, c = (0, 3, 6), (1, 4, 7), (13, 14, 15), (2, 5, 8)
    keys = ((w,), (h, w), (c, h, w), (c, d, h, w))[len(layer.shape) - 1]
    model = layer.graph.shape(layer.entry.inputs[-1])
    if len(model) != len(layer.shape) or layer.integer(0) == AUTOMATIC:
        raise UnsupportedError("its second input must be a blob of the same rank, whose shape it takes")
    kept = []
    for extent, wanted, axis_keys in zip(layer.shape, model, keys, strict=True):
        start, size, margin = map(layer.integer, axis_keys)
        room = extent - start - margin
        if len(layer.entry.inputs) == 1:
            wanted = room if size == AUTOMATIC else min(size, room)
        kept.append(range(start, start + wanted))
    return kept


def padding(layer: Context) -> str:
    top, bottom, left, right, front, behind = map(layer.integer, (0, 1, 2, 3, 7, 8))
    rank = len(layer.shape)
    pads = ((0, 0), (front, behind), (top, bottom), (left, right))[-rank:]
    kind = layer.choice(4, "padding type", range(3))
    if layer.integer(6):
        return _padded_by_channel(
            layer, pads, layer.cursor.raw((layer.positive(6, "the value count"),)), kind
        )
    if kind == 0:
        return layer.graph.add(ops.Pad(pads, layer.number(5)), layer.x)
    x = layer.x
    for axis, (before, after) in enumerate(pads):
        x = lowering.pad_from_inside(layer.graph, x, axis, before, after, "edge" if kind == 1 else "reflect")
    return x


def _padded_by_channel(layer: Context, pads: tuple[tuple[int, int], ...], values: Weight, kind: int) -> str:
    graph, rank = layer.graph, len(layer.shape)
    if kind or rank < 3 or any(pads[0]) or values.size != layer.shape[0]:
        raise UnsupportedError("a value for each channel goes only with constant padding within the channels")
    zeros = lowering.broadcast(graph, lowering.constant(graph, [0.0]), layer.shape)
    border = graph.add(ops.Affine(), graph.add(ops.Pad(pads, 1.0), zeros), weights={"scale": values})
    return lowering.combine(graph, "add", graph.add(ops.Pad(pads), layer.x), border)


def tile(layer: Context) -> str:
    """By a count for each axis, the last for the width, or else along one axis."""
    if not (repeats := layer.integers(2)):
        axis = layer.axis(layer.integer(0))
        repeats = [layer.integer(1, 1) if each == axis else 1 for each in range(len(layer.shape))]
    rank = max(len(repeats), len(layer.shape))
    if rank > MAX_RANK:
        raise ModelError(f"a blob cannot have {rank} dimensions")
    x = layer.reshaped(layer.x, (*[1] * rank, *layer.shape)[-rank:])
    return lowering.tile(layer.graph, x, [*[1] * rank, *repeats][-rank:])


def focus(layer: Context) -> str:
    """YOLOv5's first layer: the four pixels of each block in turn, down and then across."""
    channels, height, width = layer.image()
    x = layer.graph.add(ops.Slice((range(channels), range(height // 2 * 2), range(width // 2 * 2))), layer.x)
    x = layer.reshaped(x, (channels, height // 2, 2, width // 2, 2))
    return layer.reshaped(
        layer.graph.add(ops.Transpose((4, 2, 0, 1, 3)), x), (4 * channels, height // 2, width // 2)
    )


def flip(layer: Context) -> str:
    axes = [layer.axis(axis) for axis in layer.integers(0)]
    kept = (range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(layer.shape))
    return layer.graph.add(ops.Slice(tuple(kept)), layer.x)


def shuffle_channel(layer: Context) -> str:
    channels, height, width = layer.image()
    groups = layer.positive(0, "the group count", 1)
    if channels % groups:
        raise ModelError(f"{groups} groups do not divide {channels} channels")
    groups = channels // groups if layer.integer(1) else groups
    x = layer.reshaped(layer.x, (groups, channels // groups, height, width))
    return layer.reshaped(layer.graph.add(ops.Transpose((1, 0, 2, 3)), x), layer.shape)


def reorg(layer: Context) -> str:
    stride, mode = layer.positive(0, "the stride", 1), layer.choice(1, "mode", (0, 1))
    return lowering.space_to_depth(layer.graph, layer.x, stride, blocks_first=mode == 1)


def pixel_shuffle(layer: Context) -> str:
    factor, mode = layer.positive(0, "the factor", 1), layer.choice(1, "mode", (0, 1))
    return lowering.depth_to_space(layer.graph, layer.x, (factor, factor), blocks_first=mode == 1)
