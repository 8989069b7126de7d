"""Pooling in one and two dimensions: by a window, of the whole, or to a size."""

import math
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import AUTOMATIC, Context
from netlap_engine.formats.ncnn.layers import windows
from netlap_engine.rounding import ceil_div

MAX_UNEVEN_WINDOWS = 1024  # along an axis: each becomes two nodes


@windows.on_image
def pooling(layer: Context, x: str) -> str:
    kind = ("max", "mean")[layer.choice(0, "pooling type", (0, 1))]
    if layer.integer(4):
        return layer.reshaped(layer.graph.add(ops.Reduce(kind, (1, 2)), x), layer.shape[:1])
    return _adaptive(layer, x, kind) if layer.integer(7) else _sliding(layer, x, kind)


def _sliding(layer: Context, x: str, kind: str) -> str:
    kernel, stride = windows.pair(layer, 1, "the kernel size", 0), windows.pair(layer, 2, "the stride", 1)
    window = ops.Window(kernel, stride, windows.stated_pads(layer, 3, 13, 14, 15))
    mode, count_padding = layer.choice(5, "padding mode", range(4)), kind == "mean" and bool(layer.integer(6))
    if mode == 0:
        window = _rounding_up(window, *layer.image()[1:])
    elif mode > 1:
        x, automatic = windows.same(layer, x, window, odd_before=mode == 3)
        if kind == "mean" and not count_padding and any(window.pads):
            x = _without_border(layer, windows.padded(layer, x, automatic)[0], window)
        else:
            window, count_padding = automatic, kind == "mean"
    return layer.graph.add(ops.Pool(kind, window, count_padding), x)


def _rounding_up(window: ops.Window, height: int, width: int) -> ops.Window:
    """The remainder is C's, so an input that is smaller than the kernel gets a stride more."""
    top, left, bottom, right = window.pads
    spare = (height + top + bottom - window.kernel[0], width + left + right - window.kernel[1])
    tails = (int(math.fmod(*each)) for each in zip(spare, window.stride, strict=True))
    down, across = (tail and stride - tail for tail, stride in zip(tails, window.stride, strict=True))
    return replace(window, pads=(top, left, bottom + down, right + across))


def _without_border(layer: Context, x: str, window: ops.Window) -> str:
    """A mean counts automatic padding. What it leaves out is a border as wide as the stated pads."""
    (channels, height, width), (top, left, bottom, right) = layer.graph.shape(x), window.pads
    return layer.graph.add(
        ops.Slice((range(channels), range(top, height - bottom), range(left, width - right))), x
    )


def _adaptive(layer: Context, x: str, kind: str) -> str:
    graph, (_, height, width) = layer.graph, layer.image()
    keys = (18 if 18 in layer.entry.values else 8, 8)
    rows, columns = (
        extent if layer.integer(key) == AUTOMATIC else layer.positive(key, "the output size")
        for key, extent in zip(keys, (height, width), strict=True)
    )
    size = (1 if layer.is_1d else rows, columns)
    if size == (1, 1):
        return graph.add(ops.Reduce(kind, (1, 2)), x)
    kernel, stride = [1, 1], [1, 1]
    for axis, (extent, count) in enumerate(zip((height, width), size, strict=True)):
        step = extent // count
        if extent % count in (0, 1) and step:  # then all the windows have one size, and are evenly spaced
            kernel[axis], stride[axis] = step + extent % count, step
        else:
            x = _window_by_window(layer, x, kind, axis + 1, count)
    window = ops.Window((kernel[0], kernel[1]), (stride[0], stride[1]))
    return graph.add(ops.Pool(kind, window), x) if window.taps > 1 else x


def _window_by_window(layer: Context, x: str, kind: str, axis: int, count: int) -> str:
    graph, extent = layer.graph, layer.graph.shape(x)[axis]
    if count > MAX_UNEVEN_WINDOWS:
        raise UnsupportedError(f"{count:,} uneven windows are over the limit of {MAX_UNEVEN_WINDOWS:,}")
    spans = (range(extent * i // count, ceil_div(extent * (i + 1), count)) for i in range(count))
    parts = [graph.add(ops.Reduce(kind, (axis,)), lowering.cut(graph, x, axis, span)) for span in spans]
    return graph.add(ops.Concat(axis), *parts)
