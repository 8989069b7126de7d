"""Interp: resizing an image, the rows of a matrix, or a vector into an image."""

import math
from typing import NamedTuple

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.resampling import Line, resample
from netlap_engine.weights import Shape

MAX_SCALE = 2**15  # by which Interp enlarges or shrinks
_NEAREST, _CUBIC = 1, 3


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
    shape, kind = layer.shape, layer.choice(0, "resize type", (1, 2, 3))
    if len(shape) > 3:
        raise UnsupportedError("it takes at most three dimensions")
    image = ((*shape, 1, 1), (shape[0], 1, shape[-1]), shape)[len(shape) - 1]
    size, scales = _size(layer), (layer.number(1, 1), layer.number(2, 1))
    if len(shape) == 2:  # only its rows are resized
        size, scales = (int(0 not in size), size[1]), (1.0, scales[1])
    resize = resampling(image[1:], InterpSettings(kind != _NEAREST, size, scales, bool(layer.integer(6))))
    x = layer.reshaped(layer.x, image)
    if len(shape) == 1:
        return lowering.broadcast(layer.graph, x, (*shape, *resize.size))
    x = x if resize.size == image[1:] else _resized(layer, x, resize, kind)
    return layer.reshaped(x, (shape[0], resize.size[1])) if len(shape) == 2 else x


def _size(layer: Context) -> tuple[int, int]:
    if sizes := layer.evaluated(9):  # width first
        return sizes[1] if len(sizes) > 1 else (1, *layer.shape)[-2], sizes[0]
    if layer.integer(5):
        height, width = (1, *layer.graph.shape(layer.entry.inputs[-1]))[-2:]
        return height, width
    return layer.integer(3), layer.integer(4)


def _resized(layer: Context, x: str, resize: ops.Resize, kind: int) -> str:
    if kind == _CUBIC:
        for axis in (1, 0):
            line = Line(resize.size[axis], "cubic", resize.step[axis], resize.origin[axis])
            x = resample(layer.graph, x, axis + 1, line)
        return x
    _, height, width = layer.graph.shape(x)
    factors = resize.size[0] // height, resize.size[1] // width
    repeats = kind == _NEAREST and all(math.isclose(factors[i] * resize.step[i], 1) for i in (0, 1))
    return layer.graph.add(ops.Upsample(factors) if repeats else resize, x)
