"""MediaPipe's custom convolution and pooling."""

import itertools
import struct
from dataclasses import replace

import tflite

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.images import each_image, window
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed
from netlap_engine.ops.checks import require
from netlap_engine.ops.reduction import LOWEST

_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}  # by their numbers in LiteRT's C interface
_POOL_OPTIONS = ("stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
_INDEX_MARGIN = 0.1  # indices are floats, and have this added so that cutting them to integers is safe


def _with_options(node: Context, *names: str) -> Context:
    """These operators hold a C structure of integers, of which the padding is the first."""
    layout = struct.Struct(f"<{1 + len(names)}i")
    require(len(node.operation.custom_options) >= layout.size, "its options are cut short")
    padding, *numbers = layout.unpack_from(node.operation.custom_options)
    options = {"padding": _PADDINGS.get(padding), **dict(zip(names, numbers, strict=True))}
    return replace(node, operation=replace(node.operation, options=options))


@translates("Convolution2DTransposeBias")
def _transposed_conv(node: Context) -> Computed:
    """Unlike TRANSPOSE_CONV, it is trimmed by the padding that a convolution of its input would get."""
    node = _with_options(node, "stride_w", "stride_h")
    weight, bias = node.filters(1, CHANNELS_FIRST), node.bias(2).get("bias")
    trimmed = window(node, weight.shape[2:], node.shape(0, 4)[1:3])
    return each_image(node, lambda x: deconvolve(node.graph, x, weight, bias, trimmed))


def _taps(node: Context) -> tuple[int, int]:
    height, width = node["filter_height"], node["filter_width"]
    require(
        min(height, width) >= 1 and height * width <= MAX_PIECES, f"its window cannot be {height}x{width}"
    )
    return height, width


@translates("MaxPoolingWithArgmax2D")
def _pool_with_places(node: Context) -> list[Result]:
    """A place counts within its window."""
    node = _with_options(node, *_POOL_OPTIONS)
    graph, (batch, *extents, channels) = node.graph, node.shape(0, 4)
    padded = window(node, _taps(node), tuple(extents))
    (rows, columns), (top, left, bottom, right) = padded.output_size(*extents), padded.pads
    x = graph.add(ops.Pad(((0, 0), (top, bottom), (left, right), (0, 0)), LOWEST), node.tensor())

    def under(tap: tuple[int, ...]) -> str:
        down, across = (
            range(start, start + size * step, step)
            for start, size, step in zip(tap, (rows, columns), padded.stride, strict=True)
        )
        seen = graph.add(ops.Slice((range(batch), down, across, range(channels))), x)
        return node.reshape(seen, (1, *graph.shape(seen)))

    stack = graph.add(ops.Concat(0), *map(under, itertools.product(*map(range, padded.kernel))))
    largest, places = (
        node.reshape(graph.add(op, stack), graph.shape(stack)[1:])
        for op in (ops.Reduce("max", (0,)), ops.ArgMax(0))
    )
    return [
        node.activated(largest),
        lowering.scaled(graph, lowering.cast(graph, places, "float32"), 1.0, _INDEX_MARGIN),
    ]


@translates("MaxUnpooling2D")
def _unpool(node: Context) -> str:
    node = _with_options(node, *_POOL_OPTIONS)
    graph, (height, width), (batch, rows, columns, channels) = node.graph, _taps(node), node.shape(0, 4)
    if (node["stride_h"], node["stride_w"]) != (height, width):
        raise UnsupportedError("its stride must be its window's size")
    x, places = (node.reshape(node.tensor(index), (batch, rows, 1, columns, 1, channels)) for index in (0, 1))
    taps = [[[[row * width + column] for column in range(width)]] for row in range(height)]
    chosen = node.combine("equal", node.apply("floor", places), lowering.constant(graph, taps))
    return node.reshape(
        graph.add(ops.Where(), chosen, x, node.like(x, 0)), (batch, rows * height, columns * width, channels)
    )
