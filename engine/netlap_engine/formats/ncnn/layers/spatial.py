"""Convolution, deconvolution, pooling and resizing."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import padding
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.elementwise import own_activation
from netlap_engine.formats.ncnn.layers.products import INT8, add_product
from netlap_engine.weights import Shape, Weight

SAME_UPPER, SAME_LOWER = -233, -234  # as pads: keep the size, with an odd pixel after or before

MAX_SCALE = 2**15  # by which Interp enlarges or shrinks


def _pair(layer: Context, key: int, what: str, default: int) -> tuple[int, int]:
    """Vertical and horizontal. The vertical one has the key plus ten, and defaults to the other."""
    horizontal = layer.positive(key, what, default)
    return layer.positive(key + 10, what, horizontal), horizontal


def _pads(
    layer: Context, left_key: int, top_key: int, right_key: int, bottom_key: int
) -> tuple[int, int, int, int]:
    left = layer.integer(left_key)
    top = layer.integer(top_key, left)
    return top, left, layer.integer(bottom_key, top), layer.integer(right_key, left)


def _filter_window(layer: Context) -> ops.Window:
    return ops.Window(
        _pair(layer, 1, "the kernel size", 0),
        _pair(layer, 3, "the stride", 1),
        _pads(layer, 4, 14, 15, 16),
        _pair(layer, 2, "the dilation", 1),
    )


def _groups(layer: Context) -> int:
    return layer.positive(7, "the group count", 1) if layer.entry.type.endswith("DepthWise") else 1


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
    graph, x, window, groups = layer.graph, layer.x, _filter_window(layer), _groups(layer)
    if len(layer.shape) == 1 and window.taps == groups == 1:
        weights = _filters(layer, layer.shape[0])
        return add_product(layer, ops.Dense((layer.integer(0),)), x, weights)
    channels, *extents = layer.image()
    if set(window.pads) in ({SAME_UPPER}, {SAME_LOWER}):
        window = padding.same(window, extents, odd_before=SAME_LOWER in window.pads)
    if any(window.pads) and (value := layer.number(18)):
        if layer.integer(INT8):
            raise UnsupportedError(f"an int8 layer can be padded only with 0, not {value:g} (parameter 18)")
        top, left, bottom, right = window.pads
        x = graph.add(ops.Pad(((0, 0), (top, bottom), (left, right)), value), x)
        window = replace(window, pads=(0, 0, 0, 0))
    weights = _filters(layer, channels // groups, *window.kernel)
    return add_product(layer, ops.Conv(layer.integer(0), window, groups), x, weights)


def deconvolution(layer: Context) -> str:
    window, groups = _filter_window(layer), _groups(layer)
    channels, *extents = layer.image()
    extra = layer.integer(19, layer.integer(18)), layer.integer(18)
    wanted = layer.integer(21, layer.integer(20)), layer.integer(20)
    if min(window.pads) < 0:
        if min(wanted) < 1 or set(window.pads) not in ({SAME_UPPER}, {SAME_LOWER}):
            raise UnsupportedError("negative padding needs an output size")
        whole = ((extents[i] - 1) * window.stride[i] + window.span[i] + extra[i] for i in (0, 1))
        excess = [size - kept for size, kept in zip(whole, wanted, strict=True)]
        window = padding.shared_out(window, excess, odd_before=SAME_LOWER in window.pads)
    elif min(wanted) > 0 and not any(window.pads):
        raise UnsupportedError(f"an output size needs the padding {SAME_UPPER} or {SAME_LOWER}")
    weights = _filters(layer, channels // groups, *window.kernel)
    return deconvolve(
        layer.graph,
        layer.x,
        weights["weight"],
        weights.get("bias"),
        window,
        groups=groups,
        output_padding=extra,
        activation=own_activation(layer),
    )


def pooling(layer: Context) -> str:
    graph, kind = layer.graph, ("max", "mean")[layer.choice(0, "pooling type", (0, 1))]
    channels, height, width = layer.image()
    if layer.integer(4):
        return layer.reshaped(graph.add(ops.Reduce(kind, (1, 2)), layer.x), (channels,))
    if layer.integer(7):
        return _adaptive_pooling(layer, kind)
    window = ops.Window(_pair(layer, 1, "the kernel size", 0), _pair(layer, 2, "the stride", 1))
    mode = layer.choice(5, "padding mode", range(4))
    top, left, bottom, right = _pads(layer, 3, 13, 14, 15)
    count_padding = kind == "mean" and bool(layer.integer(6))
    if mode == 0:  # extra padding rounds the size up
        bottom += -(height + top + bottom - window.kernel[0]) % window.stride[0]
        right += -(width + left + right - window.kernel[1]) % window.stride[1]
    elif mode > 1:
        if kind == "mean" and not count_padding and any((top, left, bottom, right)):
            raise UnsupportedError("a mean with both automatic and stated padding is not supported")
        top, left, bottom, right = padding.same(window, (height, width), odd_before=mode == 3).pads
        count_padding = kind == "mean"  # ncnn leaves only stated padding out of a mean
    return graph.add(ops.Pool(kind, replace(window, pads=(top, left, bottom, right)), count_padding), layer.x)


def _adaptive_pooling(layer: Context, kind: str) -> str:
    _, height, width = layer.image()
    rows, columns = _pair(layer, 8, "the output size", 0)
    if (rows, columns) == (1, 1):
        return layer.graph.add(ops.Reduce(kind, (1, 2)), layer.x)
    if height % rows or width % columns:
        raise UnsupportedError(f"{rows}x{columns} windows of one size do not tile the {height}x{width} input")
    size = (height // rows, width // columns)
    return layer.graph.add(ops.Pool(kind, ops.Window(size, size)), layer.x)


class InterpSettings(NamedTuple):
    linear: bool
    size: tuple[int, int] = (0, 0)  # if 0, the scales decide
    scales: tuple[float, float] = (1.0, 1.0)
    align_corners: bool = False


def resampling(extents: Shape, values: InterpSettings) -> ops.Resize:
    """What Interp does to an image of this height and width."""
    size, linear = values.size, values.linear
    if by_scale := 0 in size:
        if not all(1 / MAX_SCALE < scale < MAX_SCALE for scale in values.scales):
            raise ModelError(f"cannot resize by {values.scales[0]:g} and {values.scales[1]:g}")
        size = int(np.float32(values.scales[0]) * extents[0]), int(np.float32(values.scales[1]) * extents[1])
    if min(size) < 1:
        raise ModelError(f"cannot resize to {size[0]}x{size[1]}")
    if linear and values.align_corners:
        down, across = ((extents[i] - 1) / max(size[i] - 1, 1) for i in (0, 1))
        return ops.Resize(size, "linear", (down, across))
    down, across = (1 / values.scales[i] if by_scale else extents[i] / size[i] for i in (0, 1))
    if linear:
        return ops.Resize(size, "linear", (down, across), ((down - 1) / 2, (across - 1) / 2))
    return ops.Resize(size, "floor", (down, across))


def interp(layer: Context) -> str:
    extents = layer.image()[1:]
    size = layer.image(-1)[1:] if layer.integer(5) else (layer.integer(3), layer.integer(4))
    linear, scales = layer.choice(0, "resize type", (1, 2)) == 2, (layer.number(1, 1), layer.number(2, 1))
    resize = resampling(extents, InterpSettings(linear, size, scales, bool(layer.integer(6))))
    if resize.size == extents:
        return layer.x
    factors = resize.size[0] // extents[0], resize.size[1] // extents[1]
    repeats = not linear and all(math.isclose(factors[i] * resize.step[i], 1) for i in (0, 1))
    return layer.graph.add(ops.Upsample(factors) if repeats else resize, layer.x)
