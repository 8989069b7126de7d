"""A deconvolution as an ordinary convolution, whose results are then interleaved."""

import math
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.checks import image, require, require_groups, require_weights
from netlap_engine.ops.window import MAX_EXTENT
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Array, Unset, Weight


def deconvolve(
    graph: GraphBuilder,
    x: str,
    weight: Weight,
    bias: Weight | None,
    window: ops.Window,
    *,
    groups: int = 1,
    output_padding: tuple[int, int] = (0, 0),
    activation: ops.Activation | None = None,
) -> str:
    """Input pixel i adds tap k of each filter to pixel `i * stride + k * dilation`. The window's pads then
    trim that picture (negative ones extend it), and `output_padding` extends its bottom and right.

    `weight` is (filters, channels / groups, kernel height, kernel width). The output pixels that have the
    same place within a stride, a *phase*, meet the same taps; so each phase is an ordinary convolution, all
    phases are one convolution with more filters, and `depth_to_space` interleaves them.
    """
    channels, *extents = image(graph.shape(x))
    filters, phases = weight.shape[0], math.prod(window.stride)
    require_groups(groups, channels, filters)
    given = {"weight": weight.shape} | ({} if bias is None else {"bias": bias.shape})
    require_weights(given, weight=(filters, channels // groups, *window.kernel), bias=(filters,))
    rows, columns = (_Axis.plan(window, axis, extents[axis], output_padding[axis]) for axis in (0, 1))

    phased = _PhaseFilters(weight, rows, columns)
    weights: dict[str, Weight] = {"weight": Unset(phased.shape) if isinstance(weight, Unset) else phased}
    if bias is not None:
        weights["bias"] = lowering.derived(bias, (filters * phases,), "repeat", lambda b: b.repeat(phases))
    pads = (rows.pads[0], columns.pads[0], rows.pads[1], columns.pads[1])
    gather = ops.Window((rows.kernel, columns.kernel), (1, 1), pads, (rows.dilation, columns.dilation))
    x = graph.add(ops.Conv(filters * phases, gather, groups), x, weights=weights)
    if activation is not None:  # here it fuses with the convolution
        x = graph.add(activation, x)
    x = lowering.depth_to_space(graph, x, window.stride)
    whole = tuple(map(range, graph.shape(x)))
    kept = (*whole[:-2], rows.kept, columns.kept)
    return x if kept == whole else graph.add(ops.Slice(kept), x)


@dataclass(frozen=True)
class _Axis:
    """One direction of a deconvolution, as the convolution that computes its phases."""

    stride: int
    places: tuple[tuple[int, int], ...]  # for each tap: its phase, and its place in the new kernel
    kernel: int
    dilation: int
    pads: tuple[int, int]
    kept: range  # the wanted pixels, once the phases are interleaved

    @classmethod
    def plan(cls, window: ops.Window, axis: int, extent: int, output_padding: int) -> "_Axis":
        taps, stride, dilation = window.kernel[axis], window.stride[axis], window.dilation[axis]
        for name, value in (("size", taps), ("stride", stride), ("dilation", dilation)):
            require(1 <= value <= MAX_EXTENT, f"{name} is {value}, not in 1..{MAX_EXTENT}")
        start = window.pads[axis]
        stop = (extent - 1) * stride + window.span[axis] - window.pads[axis + 2] + output_padding
        require(start < stop, "the padding leaves nothing of the output")
        delays, phases = zip(*(divmod(tap * dilation, stride) for tap in range(taps)), strict=True)
        reach, spacing = delays[-1], math.gcd(*delays) or 1
        places = tuple(
            (phase, (reach - delay) // spacing) for phase, delay in zip(phases, delays, strict=True)
        )
        first, last = min(start // stride, reach), max((stop - 1) // stride, extent - 1)
        kept = range(start - first * stride, stop - first * stride)
        return cls(stride, places, reach // spacing + 1, spacing, (reach - first, last - extent + 1), kept)


class _PhaseFilters(Weight):
    """Row (filter, vertical phase, horizontal phase) holds the taps of that filter which that phase meets."""

    def __init__(self, weight: Weight, rows: _Axis, columns: _Axis) -> None:
        filters, depth = weight.shape[:2]
        shape = (filters * rows.stride * columns.stride, depth, rows.kernel, columns.kernel)
        super().__init__(
            shape, ("phases", weight.key, rows.stride, rows.places, columns.stride, columns.places)
        )
        self._weight = weight
        self._axes = rows, columns

    def rows(self, start: int, stop: int) -> Array:
        rows, columns = self._axes
        phases = rows.stride * columns.stride
        taps = self._weight.rows(start // phases, ceil_div(stop, phases))
        spread = np.zeros((len(taps), rows.stride, columns.stride, *self.shape[1:]), np.float32)
        for y, (phase_y, place_y) in enumerate(rows.places):
            for x, (phase_x, place_x) in enumerate(columns.places):
                spread[:, phase_y, phase_x, :, place_y, place_x] = taps[:, :, y, x]
        return spread.reshape(-1, *self.shape[1:])[start % phases :][: stop - start]
