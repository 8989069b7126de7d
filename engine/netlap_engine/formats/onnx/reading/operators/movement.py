"""Operators that move values. Most work alike on computed tensors and on known ones of any type."""

import itertools
import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.operators.windows import each_image
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import broadcast, require
from netlap_engine.rounding import ceil_div


@translates("Identity")
def _identity(node: Context) -> Value:
    return node.value(0)


@translates("Dropout", inputs=3, outputs=2, ratio=ANY, seed=ANY)
def _dropout(node: Context) -> list[Value]:
    if node.number(2, 0):
        raise UnsupportedError("training mode is not supported; export the model in evaluation mode")
    results: list[Value] = [node.value(0), np.broadcast_to(True, node.shape())]
    return results[: len(node.operation.outputs)]


@translates("Reshape", inputs=2, allowzero=(0, 1))
def _reshape(node: Context) -> Value:
    old, wanted = node.shape(), node.integers(1) or []
    copies = not node.get("allowzero")
    new = [old[i] if copies and size == 0 and i < len(old) else size for i, size in enumerate(wanted)]
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    require(
        min(new, default=0) >= 0 and math.prod(new) == math.prod(old),
        f"cannot reshape {format_shape(old)} to {wanted}; was the model exported for another input size?",
    )
    return node.reshape(node.value(0), new)


@translates("Flatten", axis=ANY)
def _flatten(node: Context) -> Value:
    shape = node.shape()
    axis = len(shape) if node["axis"] == len(shape) else node.axis(node["axis"])
    return node.reshape(node.value(0), (math.prod(shape[:axis]), math.prod(shape[axis:])))


@translates("Squeeze", inputs=2, axes=ANY)
def _squeeze(node: Context) -> Value:
    shape, listed = node.shape(), node.integers(1, "axes")
    axes = node.axes(listed) if listed else [axis for axis, size in enumerate(shape) if size == 1]
    require(all(shape[axis] == 1 for axis in axes), f"cannot squeeze axes {axes} of {format_shape(shape)}")
    return node.reshape(node.value(0), [size for axis, size in enumerate(shape) if axis not in axes])


@translates("Unsqueeze", inputs=2, axes=ANY)
def _unsqueeze(node: Context) -> Value:
    shape, listed = list(node.shape()), node.integers(1, "axes") or []
    for axis in sorted(node.axes(listed, len(shape) + len(listed))):
        shape.insert(axis, 1)
    return node.reshape(node.value(0), shape)


@translates("Transpose", perm=ANY)
def _transpose(node: Context) -> Value:
    order = node.get("perm", range(len(node.shape()))[::-1])
    return node.move(ops.Transpose(tuple(order)), node.value(0))


@translates("Concat", inputs=None, axis=ANY)
def _concat(node: Context) -> Value:
    filled = [index for index in range(node.count) if 0 not in node.shape(index)] or range(node.count)
    known = all(map(node.is_known, filled))
    parts = [node.value(index) if known else node.tensor(index) for index in filled]
    return node.join(parts, node.axis(node["axis"], len(node.shape_of(parts[0]))))


@translates("Split", inputs=2, outputs=None, axis=ANY, split=ANY, num_outputs=ANY)
def _split(node: Context) -> list[Value]:
    axis, count = node.axis(node["axis"]), len(node.operation.outputs)
    total, sizes = node.shape()[axis], node.integers(1, "split")
    if sizes is None:
        share = ceil_div(total, count)
        sizes = [*[share] * (count - 1), total - share * (count - 1)]
    require(
        len(sizes) == count == node.get("num_outputs", count) and sum(sizes) == total and min(sizes) >= 0,
        f"cannot split {total} values into {count} parts of {sizes}",
    )
    ends = itertools.accumulate(sizes, initial=0)
    return [node.cut(node.value(0), axis, range(*pair)) for pair in itertools.pairwise(ends)]


@translates(
    "Slice",
    inputs=5,
)
def _slice(node: Context) -> Value:
    shape, starts, ends = node.shape(), node.integers(1) or [], node.integers(2) or []
    axes, steps = node.axes(node.integers(3) or range(len(starts))), node.integers(4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    require(0 not in steps, "a step is 0")
    whole = tuple(map(range, shape))
    ranges = list(whole)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        kept = whole[axis][max(start, -shape[axis]) : end : step]
        ranges[axis] = kept if len(kept) > 1 else range(kept[0], kept[0] + 1) if kept else range(0)
    return node.value(0) if tuple(ranges) == whole else node.move(ops.Slice(tuple(ranges)), node.value(0))


@translates("Expand", inputs=2)
def _expand(node: Context) -> Value:
    old, wanted = node.shape(), node.integers(1) or []
    require(min(wanted, default=1) >= 1, f"cannot expand {format_shape(old)} to {format_shape(wanted)}")
    shape = broadcast([old, tuple(wanted)], "expand")
    return lowering.broadcast(
        node.graph, lowering.reshape(node.graph, node.tensor(), (1,) * (len(shape) - len(old)) + old), shape
    )


@translates("Tile", inputs=2)
def _tile(node: Context) -> Value:
    return lowering.tile(node.graph, node.tensor(), node.integers(1) or [])


@translates("Pad", inputs=4, mode=("constant", "edge", "reflect", "wrap"))
def _pad(node: Context) -> Value:
    shape, amounts = node.shape(), node.integers(1) or []
    axes = node.axes(node.integers(3) or range(len(shape)))
    require(len(amounts) == 2 * len(axes), f"{len(axes)} axes need {2 * len(axes)} pads, not {len(amounts)}")
    pads = [(0, 0)] * len(shape)
    x = node.value(0) if node["mode"] == "constant" else node.tensor()
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        kept = range(max(-before, 0), shape[axis] - max(-after, 0))
        if (before or after) and not kept:
            raise UnsupportedError("pads that leave nothing of the input are not supported")
        x = node.cut(x, axis, kept)
        pads[axis] = (max(before, 0), max(after, 0))
    if isinstance(x, str) and node["mode"] != "constant":
        for axis, pair in enumerate(pads):
            x = lowering.pad_from_inside(node.graph, x, axis, *pair, node["mode"])
        return x
    if not np.any(pads):
        return x
    if not node.has(2) or node.is_known(2):
        return node.move(ops.Pad(tuple(pads), node.number(2, 0.0)), x)
    inside = node.move(ops.Pad(tuple(pads)), np.ones(node.shape_of(x), bool))
    padded, filling = node.move(ops.Pad(tuple(pads)), x), node.reshape(node.value(2), ())
    return node.where(*map(node.tensor_of, (inside, padded, filling)))


@translates("DepthToSpace", "SpaceToDepth", blocksize=ANY, mode=("DCR", "CRD"))
def _blocks(node: Context) -> str:
    block, blocks_first = node["blocksize"], node.get("mode", "DCR") == "DCR"
    require(len(node.shape()) == 4, f"expected four axes, got {format_shape(node.shape())}")

    def one_image(x: str) -> str:
        if node.operation.type == "SpaceToDepth":
            return lowering.space_to_depth(node.graph, x, block, blocks_first=blocks_first)
        return lowering.depth_to_space(node.graph, x, (block, block), blocks_first=blocks_first)

    return each_image(node, one_image)
