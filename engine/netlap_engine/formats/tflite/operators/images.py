"""Convolution, pooling and resizing, of tensors that are N x H x W x C in the file."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tflite

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering, padding
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape

MAX_SIZE = 1 << 20


def each_image(node: Context, apply: Callable[[str], str], index: int = 0) -> Computed:
    """Our operators take one image, so a batch is cut up."""
    graph, batch = node.graph, node.shape(index, 4)[0]
    if batch > MAX_PIECES:
        raise UnsupportedError(f"a batch of {batch:,} is over the limit of {MAX_PIECES:,}")
    x = node.tensor(index, CHANNELS_FIRST)
    results = [apply(lowering.cut(graph, x, 0, range(each, each + 1))) for each in range(batch)]
    return Computed(results[0] if batch == 1 else graph.add(ops.Concat(0), *results), CHANNELS_FIRST)


def window(node: Context, kernel: Shape, extents: Shape) -> ops.Window:
    """Padded as the options say, for an image of those `extents`."""
    stride = node["stride_h"], node["stride_w"]
    dilation = (node.operation.options.get(f"dilation_{axis}_factor", 1) for axis in "hw")
    require(min(stride) >= 1, f"stride is {min(stride)}; it must be 1 or more")
    unpadded = ops.Window((kernel[0], kernel[1]), stride, dilation=(next(dilation), next(dilation)))
    require(node["padding"] in (tflite.Padding.SAME, tflite.Padding.VALID), "its padding is of no known kind")
    return (
        padding.same(unpadded, extents, odd_before=False)
        if node["padding"] == tflite.Padding.SAME
        else unpadded
    )


@translates("CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(node: Context) -> Computed:
    _, *extents, channels = node.shape(0, 4)
    weight = node.filters(1, CHANNELS_FIRST if node.operation.type == "CONV_2D" else (3, 0, 1, 2))
    filters, depth, *kernel = weight.shape
    op = ops.Conv(filters, window(node, tuple(kernel), tuple(extents)), max(channels // depth, 1))
    weights = {"weight": weight, **node.bias(2)}
    return each_image(node, lambda x: node.activated(node.graph.add(op, x, weights=weights)))


@translates("TRANSPOSE_CONV")
def _transposed_conv(node: Context) -> Computed:
    """It is padded as the convolution that would turn its output into its input."""
    _, *size, filters = wanted = node.integers(0, 4)
    weight, bias = node.filters(1, CHANNELS_FIRST), node.bias(3, data=2).get("bias")
    require(
        filters == weight.shape[0] and 1 <= min(size) <= max(size) <= MAX_SIZE,
        f"it cannot make {format_shape(wanted)}",
    )
    padded, extents = window(node, weight.shape[2:], tuple(size)), node.shape(2, 4)[1:3]
    full = [(extents[axis] - 1) * padded.stride[axis] + padded.kernel[axis] for axis in (0, 1)]
    top, left = padded.pads[:2]
    trimmed = replace(padded, pads=(top, left, full[0] - top - size[0], full[1] - left - size[1]))
    activation = node.fused_activation()
    return each_image(
        node, lambda x: deconvolve(node.graph, x, weight, bias, trimmed, activation=activation), 2
    )


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def _pool(node: Context) -> Computed:
    graph, extents, kind = node.graph, node.shape(0, 4)[1:3], node.operation.type
    padded = window(node, (node["filter_height"], node["filter_width"]), extents)
    name = "max" if kind == "MAX_POOL_2D" else "mean"
    is_global = padded.kernel == extents and padded.output_size(*padded.kernel) == (1, 1) and name == "mean"
    op = ops.Reduce(name, (2, 3)) if is_global and not any(padded.pads) else ops.Pool(name, padded)

    def pooled(x: str) -> str:
        if kind == "L2_POOL_2D":
            return node.apply("sqrt", graph.add(op, node.combine("mul", x, x)))
        return graph.add(op, x)

    return each_image(node, lambda x: node.activated(pooled(x)))


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(node: Context) -> Computed:
    (_, *extents, _), size = node.shape(0, 4), node.integers(1, 2)
    require(1 <= min(size) <= max(size) <= MAX_SIZE, f"the new size {size} is not within 1..{MAX_SIZE}")
    is_linear, aligned = node.operation.type == "RESIZE_BILINEAR", node["align_corners"]
    down, across = (
        (old - 1) / (new - 1) if aligned and new > 1 else old / new
        for old, new in zip(extents, size, strict=True)
    )
    top, left = ((step - is_linear) / 2 * node["half_pixel_centers"] for step in (down, across))
    mode = "linear" if is_linear else "round_up" if aligned else "floor"
    op = ops.Resize((size[0], size[1]), mode, (down, across), (top, left))
    return each_image(node, lambda x: node.graph.add(op, x) if is_linear else _nearest(node, op, x))


def _nearest(node: Context, op: ops.Resize, x: str) -> str:
    """LiteRT works places out in float32, which at some sizes picks another pixel than exact arithmetic."""
    graph, extents, places = node.graph, node.graph.shape(x)[2:], []
    for size, step, extent in zip(op.size, op.step, extents, strict=True):
        position = (
            np.arange(size, dtype=np.float32) + np.float32(node["half_pixel_centers"] / 2)
        ) * np.float32(step)
        places.append(
            np.minimum(np.floor(position.astype(np.float64) + node["align_corners"] / 2), extent - 1)
        )
    if node.is_float(x) and all(
        np.array_equal(places[axis], op.taps(axis, extents[axis])[0]) for axis in (0, 1)
    ):
        return graph.add(op, x)
    for axis, picked in enumerate(places, 2):
        x = graph.add(ops.Gather(axis), x, lowering.constant(graph, picked, "int32"))
    return x


@translates("DEPTH_TO_SPACE", moves=True)
def _depth_to_space(node: Context) -> Computed:
    block = (node["block_size"],) * 2
    return each_image(node, lambda x: lowering.depth_to_space(node.graph, x, block, blocks_first=True))


@translates("SPACE_TO_DEPTH", moves=True)
def _space_to_depth(node: Context) -> Computed:
    return each_image(
        node, lambda x: lowering.space_to_depth(node.graph, x, node["block_size"], blocks_first=True)
    )


@translates("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_norm(node: Context) -> Computed:
    size = 2 * node["radius"] + 1
    terms = node["alpha"] * size, node["beta"], node["bias"]
    return each_image(node, lambda x: lowering.local_response_norm(node.graph, x, 1, size, *terms))
