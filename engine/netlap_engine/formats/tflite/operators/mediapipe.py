"""MediaPipe's custom operators."""

import struct
from dataclasses import replace

import tflite

from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.operators.images import each_image, window
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import CHANNELS_FIRST, Computed
from netlap_engine.ops.checks import require

_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}  # by their numbers in LiteRT's C interface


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
