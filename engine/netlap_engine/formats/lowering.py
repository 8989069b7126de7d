"""Layers that several formats have, built from the operators that every back end has kernels for.

Each function appends nodes to `graph` and returns the tensor that holds the result.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.checks import image, require, require_weights
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.ops.window import MAX_EXTENT
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Array, Computed, Shape, Stored, Unset, Weight

MAX_NEIGHBOURS = 1024  # that a local response normalisation sums: each becomes two nodes


def filled(count: int, value: float) -> Weight:
    """A vector of one repeated value."""
    return Stored(np.broadcast_to(np.float32(value), count), ("filled", count, value))


def reshape(graph: GraphBuilder, x: str, shape: Shape) -> str:
    return x if graph.shape(x) == shape else graph.add(ops.Reshape(shape), x)


def cut(graph: GraphBuilder, x: str, axis: int, kept: range) -> str:
    shape = graph.shape(x)
    return x if kept == range(shape[axis]) else graph.add(ops.Slice.along(shape, axis, kept), x)


def depth_to_space(graph: GraphBuilder, x: str, block: tuple[int, int], *, blocks_first: bool = False) -> str:
    """Channels (channel, dy, dx) become pixels, as in PixelShuffle; (dy, dx, channel) if `blocks_first`."""
    depth, height, width = image(graph.shape(x))
    require(
        min(block) >= 1 and depth % math.prod(block) == 0, f"{block} blocks do not divide {depth} channels"
    )
    channels = depth // math.prod(block)
    shape = (*graph.shape(x)[:-3], channels, height * block[0], width * block[1])
    if block == (1, 1):
        return x
    split, order = (
        ((*block, channels), (2, 3, 0, 4, 1)) if blocks_first else ((channels, *block), (0, 3, 1, 4, 2))
    )
    x = graph.add(ops.Transpose(order), reshape(graph, x, (*split, height, width)))
    return reshape(graph, x, shape)


def space_to_depth(graph: GraphBuilder, x: str, block: int, *, blocks_first: bool = False) -> str:
    """The inverse of `depth_to_space`."""
    channels, height, width = image(graph.shape(x))
    require(
        block >= 1 and height % block == width % block == 0,
        f"blocks of {block} do not divide the {height}x{width} input",
    )
    shape = (*graph.shape(x)[:-3], channels * block**2, height // block, width // block)
    x = reshape(graph, x, (channels, height // block, block, width // block, block))
    x = graph.add(ops.Transpose((2, 4, 0, 1, 3) if blocks_first else (0, 2, 4, 1, 3)), x)
    return reshape(graph, x, shape)


def pad_from_inside(graph: GraphBuilder, x: str, axis: int, before: int, after: int, mode: str) -> str:
    """Pad one axis with its own values: the "edge" repeated, a mirror image ("reflect"), or "wrap"."""
    size = graph.shape(x)[axis]
    most = {"edge": MAX_EXTENT, "reflect": size - 1, "wrap": size}[mode]
    require(
        0 <= min(before, after) <= max(before, after) <= most,
        f"{mode} padding of {size} values must be within 0..{most}, not {before} and {after}",
    )
    if not before and not after:
        return x
    head, tail = {
        "edge": (range(min(before, 1)), range(size - min(after, 1), size)),
        "reflect": (range(before, 0, -1), range(size - 2, size - 2 - after, -1)),
        "wrap": (range(size - before, size), range(after)),
    }[mode]

    def side(kept: range, count: int) -> list[str]:
        return [cut(graph, x, axis, kept)] * (count // len(kept)) if count else []

    return graph.add(ops.Concat(axis), *side(head, before), x, *side(tail, after))


def prelu(graph: GraphBuilder, x: str, slopes: Weight, axis: int) -> str:
    """A leaky rectifier with a slope for each position along `axis`."""
    below = graph.add(ops.Activation("clip", LOWEST, 0.0), x)
    below = graph.add(ops.Affine(axis), below, weights={"scale": slopes})
    return graph.add(ops.Binary("add"), graph.add(ops.Activation("relu"), x), below)


def standardise(graph: GraphBuilder, x: str, rows: int, epsilon: float) -> str:
    """Zero mean and unit variance within each of `rows` equal runs: the heart of group and instance norm."""
    shape = graph.shape(x)
    require(rows >= 1 and math.prod(shape) % rows == 0, f"{rows} groups do not divide the input")
    width = math.prod(shape) // rows
    x = reshape(graph, x, (rows, width))
    x = graph.add(ops.LayerNorm(epsilon), x, weights={"scale": filled(width, 1.0)})
    return reshape(graph, x, shape)


def local_response_norm(
    graph: GraphBuilder, x: str, axis: int, size: int, alpha: float, beta: float, bias: float
) -> str:
    """x * (bias + alpha * the mean square of `size` neighbours along `axis`) ^ -beta"""
    shape = graph.shape(x)
    require(1 <= size <= MAX_NEIGHBOURS, f"size is {size}, not in 1..{MAX_NEIGHBOURS}")
    pads = tuple(((size - 1) // 2, size // 2) if index == axis else (0, 0) for index in range(len(shape)))
    squares = graph.add(ops.Pad(pads), graph.add(ops.Binary("mul"), x, x))
    shifted = [cut(graph, squares, axis, range(first, first + shape[axis])) for first in range(size)]
    total = functools.reduce(lambda a, b: graph.add(ops.Binary("add"), a, b), shifted)
    norm = graph.add(ops.Activation("affine", alpha / size, bias), total)
    return graph.add(ops.Binary("mul"), x, graph.add(ops.Activation("power", -beta), norm))


def deconvolution(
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
    require(
        groups >= 1 and channels % groups == 0 and filters % groups == 0,
        f"{groups} groups do not divide {channels} channels and {filters} filters",
    )
    given = {"weight": weight.shape} | ({} if bias is None else {"bias": bias.shape})
    require_weights(given, weight=(filters, channels // groups, *window.kernel), bias=(filters,))
    rows, columns = (_Axis.plan(window, axis, extents[axis], output_padding[axis]) for axis in (0, 1))

    phased = _PhaseFilters(weight, rows, columns)
    weights: dict[str, Weight] = {"weight": Unset(phased.shape) if isinstance(weight, Unset) else phased}
    if isinstance(bias, Unset):
        weights["bias"] = Unset((filters * phases,))
    elif bias is not None:
        weights["bias"] = Computed((filters * phases,), "repeat", lambda values: values.repeat(phases), bias)
    pads = (rows.pads[0], columns.pads[0], rows.pads[1], columns.pads[1])
    gather = ops.Window((rows.kernel, columns.kernel), (1, 1), pads, (rows.dilation, columns.dilation))
    x = graph.add(ops.Conv(filters * phases, gather, groups), x, weights=weights)
    if activation is not None:  # here it fuses with the convolution
        x = graph.add(activation, x)
    x = depth_to_space(graph, x, window.stride)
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
