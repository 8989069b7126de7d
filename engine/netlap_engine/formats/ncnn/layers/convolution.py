"""Convolution and deconvolution, in one and two dimensions."""

import math
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import padding
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers import windows
from netlap_engine.formats.ncnn.layers.elementwise import own_activation
from netlap_engine.formats.ncnn.layers.products import INT8, add_product
from netlap_engine.weights import Weight

SAME_UPPER, SAME_LOWER = -233, -234  # as pads: keep the size, with an odd pixel after or before


def _filter_window(layer: Context) -> ops.Window:
    return ops.Window(
        windows.pair(layer, 1, "the kernel size", 0),
        windows.pair(layer, 3, "the stride", 1),
        windows.stated_pads(layer, 4, 14, 15, 16),
        windows.pair(layer, 2, "the dilation", 1),
    )


def _groups(layer: Context) -> int:
    return layer.positive(7, "the group count", 1) if "DepthWise" in layer.entry.type else 1


def _filters(layer: Context, *filter_shape: int) -> dict[str, Weight]:
    shape = (layer.positive(0, "the output count"), *filter_shape)
    if (count := layer.positive(6, "the weight count")) != math.prod(shape):
        raise ModelError(
            f"it has {count:,} weights, but {shape[0]} filters for an input of {layer.shape[0]} channels "
            f"need {math.prod(shape):,}"
        )
    weights = {"weight": layer.cursor.tagged(shape, has_scales=bool(layer.integer(INT8)))}
    if layer.integer(5):
        weights["bias"] = layer.cursor.raw(shape[:1])
    return weights


def convolution(layer: Context) -> str:
    if len(layer.shape) == 1 and not layer.is_1d and _filter_window(layer).taps == _groups(layer) == 1:
        weights = _filters(layer, layer.shape[0])
        return add_product(layer, ops.Dense((layer.integer(0),)), layer.x, weights)
    return _convolve(layer)


@windows.on_image
def _convolve(layer: Context, x: str) -> str:
    window, groups = _filter_window(layer), _groups(layer)
    if set(window.pads) in ({SAME_UPPER}, {SAME_LOWER}):
        x, window = windows.same(layer, x, window, odd_before=SAME_LOWER in window.pads)
    if any(window.pads) and (value := layer.number(18)):
        if layer.integer(INT8):
            raise UnsupportedError(f"an int8 layer can be padded only with 0, not {value:g} (parameter 18)")
        x, window = windows.padded(layer, x, window, value)
    weights = _filters(layer, layer.shape[0] // groups, *window.kernel)
    return add_product(layer, ops.Conv(layer.integer(0), window, groups), x, weights)


@windows.on_image
def deconvolution(layer: Context, x: str) -> str:
    window, groups = _filter_window(layer), _groups(layer)
    extra = 0 if layer.is_1d else layer.integer(19, layer.integer(18)), layer.integer(18)
    weights = _filters(layer, layer.shape[0] // groups, *window.kernel)
    return deconvolve(
        layer.graph,
        x,
        weights["weight"],
        weights.get("bias"),
        _trimming(layer, window, extra),
        groups=groups,
        output_padding=extra,
        activation=own_activation(layer),
    )


def _trimming(layer: Context, window: ops.Window, extra: tuple[int, int]) -> ops.Window:
    """The window with the pads that a deconvolution cuts off: as stated, or to leave its output size."""
    if max(window.pads) > 0:
        if min(window.pads) < 0:
            raise ModelError(f"its pads {window.pads} are partly positive and partly negative")
        return window
    wanted = 1 if layer.is_1d else layer.integer(21, layer.integer(20)), layer.integer(20)
    if min(wanted) < 1:
        return replace(window, pads=(0, 0, 0, 0))
    if SAME_UPPER not in window.pads and SAME_LOWER not in window.pads:
        raise ModelError(f"an output size needs the padding {SAME_UPPER} or {SAME_LOWER}")
    extents = layer.image()[1:]
    excess = [(extents[i] - 1) * window.stride[i] + window.span[i] + extra[i] - wanted[i] for i in (0, 1)]
    return padding.shared_out(window, excess, odd_before=SAME_UPPER not in window.pads)
