"""Convolution and InnerProduct once their weights are read: in float, or in int8 with the scales that follow.

ncnn's scales multiply: a code is round(value * scale). A layer quantises its own input, unless the layer
before has *requantised* it, in which case the blob holds bytes.
"""

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.elementwise import fused_activation
from netlap_engine.formats.ncnn.param import FEATURE_MASK
from netlap_engine.formats.ncnn.weights_file import Int8
from netlap_engine.graph import Op
from netlap_engine.ops.quantize import UnsetGrid
from netlap_engine.weights import Array, Quantized, Stored, Unset, Weight

IN_INT8 = ("Convolution", "ConvolutionDepthWise", "InnerProduct")
INT8 = 8  # their parameter
SCALE_FOR_EACH_GROUP, ONE_SCALE, REQUANTISES = 1, 2, 100  # its values, the last as an addend
_MASK_WITHOUT_INT8 = 8


def add_product(layer: Context, op: Op, x: str, weights: dict[str, Weight]) -> str:
    graph, mode = layer.graph, layer.integer(INT8)
    if not mode:
        return fused_activation(layer, graph.add(op, x, weights=weights))
    if layer.integer(FEATURE_MASK) & _MASK_WITHOUT_INT8:
        raise UnsupportedError(f"it has int8 scales, but parameter {FEATURE_MASK} switches int8 off")
    scales = layer.cursor.raw((_scale_count(layer, weights["weight"].shape[0]),))
    stated = _grid(layer, "input")
    if (actual := layer.requantised.get(x)) is None:
        x, actual = graph.add(ops.Quantize(stated), x), stated
    if not isinstance(scales, Unset):
        # ncnn divides by the scale that this layer states, whichever scale made the bytes.
        weights = {**weights, "weight": _quantized(weights["weight"], scales, actual.scale / stated.scale)}
    result = fused_activation(layer, graph.add(op, x, weights=weights))
    if mode <= REQUANTISES or layer.entry.type == "InnerProduct":
        return result
    grid = layer.requantised[layer.entry.outputs[0]] = _grid(layer, "output")
    return graph.add(ops.Quantize(grid), result)


def follow_requantised(layer: Context, is_int8: bool) -> None:
    """Note the blobs that a Split makes of bytes. A float layer would take such bytes for floats."""
    for name in filter(layer.requantised.__contains__, layer.entry.inputs):
        if layer.entry.type == "Split":
            layer.requantised.update(dict.fromkeys(layer.entry.outputs, layer.requantised[name]))
        elif not is_int8:
            raise UnsupportedError(
                f"it reads {name[:80]!r}, which is requantised to int8; only Split and int8 layers can"
            )


def _scale_count(layer: Context, filters: int) -> int:
    if layer.entry.type != "ConvolutionDepthWise":
        return filters
    modes = (SCALE_FOR_EACH_GROUP, ONE_SCALE)
    mode = layer.choice(INT8, "int8 mode", (*modes, *(mode + REQUANTISES for mode in modes)))
    groups = layer.integer(7, 1)
    if filters % groups:
        raise ModelError(f"{groups} groups do not divide {filters} filters")
    return groups if mode % REQUANTISES == SCALE_FOR_EACH_GROUP else 1


def _grid(layer: Context, which: str) -> ops.Grid:
    stored = layer.cursor.raw((1,))
    if isinstance(stored, Unset):
        return UnsetGrid()
    if not 0 < (scale := stored.load().item()) < np.inf:
        raise ModelError(f"its {which} scale is {scale:g}; it must be a positive number")
    return ops.Grid(scale)


def _quantized(weight: Weight, stored: Weight, factor: float) -> Quantized:
    """A filter of zeros has the scale 0 or, from ncnn's own tools, infinity."""
    scales = stored.load().repeat(weight.shape[0] // stored.size)
    with np.errstate(all="ignore"):
        scales = np.where(np.isposinf(scales), 0, scales)
        steps = np.where(scales == 0, 0, factor / scales.astype(np.float64)).astype(np.float32)
    if not (usable := np.isfinite(steps) & (steps >= 0)).all():
        row = int(usable.argmin())
        raise ModelError(f"the weight scale of its filter {row} is {scales[row]:g}; it must be positive or 0")
    codes = weight if isinstance(weight, Int8) else _Rounded(weight, scales, stored)
    return Quantized(codes, Stored(steps, ("steps", stored.key, len(steps), factor)))


class _Rounded(Weight):
    """The codes that ncnn makes of float weights as it loads them."""

    def __init__(self, weight: Weight, scales: Array, stored: Weight) -> None:
        super().__init__(weight.shape, ("rounded", weight.key, stored.key))
        self._weight = weight
        self._scales = scales.reshape(-1, *[1] * (len(weight.shape) - 1))

    def rows(self, start: int, stop: int) -> Array:
        with np.errstate(over="ignore"):
            return ops.Grid(1.0).steps(self._weight.rows(start, stop) * self._scales[start:stop])
