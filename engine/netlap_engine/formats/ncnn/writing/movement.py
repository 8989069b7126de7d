"""Operators that move values without changing them."""

import math

from netlap_engine import ops
from netlap_engine.formats.ncnn.layers.movement import permutations
from netlap_engine.formats.ncnn.param import MAX_RANK, Value
from netlap_engine.formats.ncnn.writing.draft import Blob, Draft
from netlap_engine.graph import Node, Op
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Shape


def same_values(draft: Draft, node: Node, op: Op) -> Blob:
    first, *also_computed = map(draft.held, node.inputs)
    return draft.add("Noop", [first, *also_computed], first.shape) if also_computed else first


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _as_rows(shape: Shape, axis: int) -> Shape:
    """An image whose rows are the positions along `axis`."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def concat(draft: Draft, node: Node, op: ops.Concat) -> Blob:
    view, axis = draft.around(draft.graph.shape(node.name), op.axis)
    parts = [draft.held(name, _resized(view, axis, draft.graph.shape(name)[op.axis])) for name in node.inputs]
    return draft.add("Concat", parts, view, {0: axis}) if len(parts) > 1 else parts[0]


def slice_(draft: Draft, node: Node, op: ops.Slice) -> Blob:
    """Slices that together are the whole of their input become one layer, at the first of them."""
    (source,), shape = node.inputs, draft.graph.shape(node.inputs[0])
    if node.name in draft.blobs:
        return draft.blobs[node.name]
    index = next((i for i, kept in enumerate(op.ranges) if kept != range(shape[i])), 0)
    sizes = _tiling(draft.readers[source], shape, index)
    if len(sizes) < 2 or node.name not in sizes:
        return _cropped(draft, node, op)
    view, axis = draft.around(shape, index)
    shapes = [_resized(view, axis, size) for size in sizes.values()]
    blobs = draft.add_many("Slice", [draft.held(source, view)], shapes, {0: tuple(sizes.values()), 1: axis})
    draft.blobs.update(zip(sizes, blobs, strict=True))
    return draft.blobs[node.name]


def _tiling(readers: list[Node], shape: Shape, axis: int) -> dict[str, int]:
    """The readers that cut a plain run from `axis`, in order and with its length, if those runs tile it."""
    runs = []
    for reader in readers:
        if isinstance(reader.op, ops.Slice):
            start, stop = reader.op.ranges[axis].start, reader.op.ranges[axis].stop
            if reader.op == ops.Slice.along(shape, axis, range(start, stop)):
                runs.append((start, stop, reader.name))
    runs.sort()
    meet = [*(start for start, _, _ in runs), shape[axis]] == [0, *(stop for _, stop, _ in runs)]
    return {name: stop - start for start, stop, name in runs} if meet else {}


def _cropped(draft: Draft, node: Node, op: ops.Slice) -> Blob:
    """Steps are taken last, by pooling with a window of one pixel."""
    x, shape = draft.held(node.inputs[0]), draft.graph.shape(node.inputs[0])
    steps = [abs(kept.step) if len(kept) > 1 else 1 for kept in op.ranges]
    for index, kept in enumerate(op.ranges):
        view, axis = draft.around(shape, index)
        start, end = min(kept[0], kept[-1]), max(kept[0], kept[-1]) + 1
        if len(range(0, shape[index], steps[index])) > len(kept) or start > 0 or kept[0] > kept[-1]:
            values: dict[int, Value] = {9: (start,), 10: (end,), 11: (axis,)}
            x = draft.add("Crop", [draft.reshaped(x, view)], _resized(view, axis, end - start), values)
            shape = _resized(shape, index, end - start)
        if kept[0] > kept[-1]:
            x = draft.add("Flip", [x], x.shape, {0: (axis,)})
    if len(shape) >= 3 and max(steps[-2:]) > 1:
        x = _every(draft, draft.reshaped(x, (math.prod(shape[:-2]), *shape[-2:])), *steps[-2:])
        shape, steps = (*shape[:-2], *x.shape[1:]), steps[:-2]
    for index, step in enumerate(steps):
        if step > 1:
            x = _every(draft, draft.reshaped(x, _as_rows(shape, index)), step, 1)
            shape = _resized(shape, index, x.shape[1])
    return x


def _every(draft: Draft, x: Blob, down: int, across: int) -> Blob:
    shape = (x.shape[0], ceil_div(x.shape[1], down), ceil_div(x.shape[2], across))
    return draft.add("Pooling", [x], shape, {1: 1, 2: across, 12: down, 5: 1})


def pad(draft: Draft, node: Node, op: ops.Pad) -> Blob:
    x, shape = draft.held(node.inputs[0]), draft.graph.shape(node.inputs[0])

    def padded(x: Blob, *pads: tuple[int, int]) -> Blob:
        values = dict(zip((7, 8, 0, 1, 2, 3), sum(pads, ()), strict=True))
        return draft.add("Padding", [x], ops.Pad(pads).infer([x.shape], {}), {**values, 5: float(op.value)})

    if len(shape) >= 3 and op.infer([shape], {})[:-3] == (1,) * (len(shape) - 3):
        return padded(draft.image(node), *op.pads[-3:])
    for axis, pads in enumerate(op.pads):
        if any(pads):
            x = padded(draft.reshaped(x, _as_rows(shape, axis)), (0, 0), pads, (0, 0))
            shape = _resized(shape, axis, x.shape[1])
    return x


def transpose(draft: Draft, node: Node, op: ops.Transpose) -> Blob:
    x, whole = draft.held(node.inputs[0]), draft.graph.shape(node.inputs[0])
    if blocks := _between_blocks_and_channels(draft, x, whole, op):
        return blocks
    shape, order = _fewest_axes(whole, op.order)
    if len(shape) <= 1:
        return x
    if order == (1, 0, 2) and len(x.shape) == 3 and x.shape[0] == shape[0] * shape[1]:
        return draft.add("ShuffleChannel", [x], x.shape, {0: shape[0]})
    dropped = len(whole) - len(x.shape)
    if dropped >= 0 and x.shape == whole[dropped:] and op.order[:dropped] == tuple(range(dropped)):
        return _permuted(draft, x, tuple(axis - dropped for axis in op.order[dropped:]))
    if len(shape) <= MAX_RANK:
        return _permuted(draft, draft.reshaped(x, shape), order)
    axes = list(range(len(shape)))
    for place, axis in enumerate(order):  # bring one axis at a time to its place
        if (now := axes.index(axis)) != place:
            groups = axes[:place], axes[place:now], [axis], axes[now + 1 :]
            view = tuple(math.prod(shape[member] for member in group) for group in groups)
            x = _permuted(draft, draft.reshaped(x, view), (0, 2, 1, 3))
            axes.insert(place, axes.pop(now))
    return x


def _between_blocks_and_channels(draft: Draft, x: Blob, shape: Shape, op: ops.Transpose) -> Blob | None:
    """PixelShuffle or Reorg, if this is one of their transpositions with square blocks."""
    if len(shape) != 5:
        return None
    result = op.infer([shape], {})
    for mode, order in enumerate(((0, 3, 1, 4, 2), (2, 3, 0, 4, 1))):
        channels, rows, size, columns, across = result
        if op.order == order and size == across:
            x = draft.reshaped(x, (channels * size**2, rows, columns))
            return draft.add("PixelShuffle", [x], (channels, rows * size, columns * size), {0: size, 1: mode})
    for mode, order in enumerate(((0, 2, 4, 1, 3), (2, 4, 0, 1, 3))):
        channels, rows, size, columns, across = shape
        if op.order == order and size == across:
            x = draft.reshaped(x, (channels, rows * size, columns * size))
            return draft.add("Reorg", [x], (channels * size**2, rows, columns), {0: size, 1: mode})
    return None


def _permuted(draft: Draft, x: Blob, order: tuple[int, ...]) -> Blob:
    shape = tuple(x.shape[axis] for axis in order)
    return draft.add("Permute", [x], shape, {0: permutations(len(order)).index(order)})


def _fewest_axes(shape: Shape, order: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """The same transposition without axes of size 1, and with axes that stay neighbours joined."""
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in kept):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = sorted(runs)
    return tuple(math.prod(shape[axis] for axis in run) for run in before), tuple(map(before.index, runs))
