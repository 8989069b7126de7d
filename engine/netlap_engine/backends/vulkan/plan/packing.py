"""Weights in the shaders' layouts. Nothing is read until a block is uploaded, and then slab by slab."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.vulkan.plan.dispatch import Constants
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Block, Region
from netlap_engine.errors import NetlapWarning
from netlap_engine.ops import Grid
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import SLAB_ELEMENTS, Array, Quantized, Weight

LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class Grouping:
    """Which vectors of channels each run of filters reads; shaders/groups.glsl explains."""

    channels: int
    filters: int
    groups: int
    run: int
    vector: int

    @property
    def span(self) -> int:
        """In vectors."""
        firsts = np.arange(0, self.filters, self.run)
        lasts = np.minimum(firsts + self.run, self.filters) - 1
        ends = self._first_channel(lasts) + self.channels // self.groups
        starts = self._first_channel(firsts) // self.vector * self.vector
        return ceil_div(int((ends - starts).max()), self.vector)

    def constants(self, first_filter: int) -> Constants:
        if self.groups == 1:
            return {"SPAN": self.span}
        return {
            "SPAN": self.span,
            "LAST_SPAN_START": self._last_start,
            "GROUP_FILTERS": self.filters // self.groups,
            "GROUP_CHANNELS": self.channels // self.groups,
            "FIRST_FILTER": first_filter,
        }

    def positions(self, filters: NDArray[Any]) -> NDArray[Any]:
        """Where each filter's own channels begin within its span."""
        starts = np.minimum(
            self._first_channel(filters // self.run * self.run) // self.vector, self._last_start
        )
        return np.asarray(self._first_channel(filters) - starts * self.vector)

    @property
    def _last_start(self) -> int:
        return ceil_div(self.channels, self.vector) - self.span

    def _first_channel(self, filters: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(filters // (self.filters // self.groups) * (self.channels // self.groups))


def pack_filters(weight: Weight, kept: range, grouping: Grouping, taps: int, taps_before: int = 1) -> Block:
    """[filter][tap][span]. A filter comes as (taps before, channels, other taps)."""
    own_channels, lanes = grouping.channels // grouping.groups, grouping.span * grouping.vector

    def content() -> Iterator[NDArray[Any]]:
        step = max(1, SLAB_ELEMENTS // (taps * lanes))
        for start in range(kept.start, kept.stop, step):
            filters = np.arange(start, min(start + step, kept.stop))
            slab = _in_precision(weight.rows(start, start + len(filters)), grouping.vector)
            slab = slab.reshape(len(filters), taps_before, own_channels, -1).swapaxes(2, 3)
            slab = slab.reshape(len(filters), taps, own_channels)
            if own_channels == lanes:
                yield slab
                continue
            packed = np.zeros((len(filters), taps, lanes), slab.dtype)
            positions = grouping.positions(filters)
            for position in np.unique(positions):
                alike = positions == position
                packed[alike, :, position : position + own_channels] = slab[alike]
            yield packed

    nbytes = len(kept) * taps * grouping.span * VECTOR_BYTES
    return Block(Region.WEIGHTS, nbytes, content, (weight.key, kept, grouping, taps, taps_before))


def pack_columns(weight: Weight, vector: int) -> Block:
    """The transpose of the weight as a matrix: a depthwise convolution's [tap][channel]."""
    lanes, rows = weight.shape[0], math.prod(weight.shape[1:])

    def content() -> Iterator[NDArray[Any]]:
        matrix = _in_precision(weight.load(), vector).reshape(lanes, rows).T
        yield np.pad(matrix, ((0, 0), (0, -lanes % vector)))

    nbytes = rows * ceil_div(lanes, vector) * VECTOR_BYTES
    return Block(Region.WEIGHTS, nbytes, content, (weight.key, "columns", vector))


def pack_flat(weight: Weight, vector: int) -> Block:
    """All its values as one row."""

    def content() -> Iterator[NDArray[Any]]:
        for _, slab in weight.slabs():
            yield _in_precision(slab.astype(np.float32, copy=False), vector)
        yield _in_precision(np.zeros(-weight.size % vector, np.float32), vector)

    nbytes = ceil_div(weight.size, vector) * VECTOR_BYTES
    return Block(Region.WEIGHTS, nbytes, content, (weight.key, "flat", vector))


def pack_per_lane(weight: Weight | None, lanes: int) -> Block:
    """A bias or scale, in fp32 whatever the precision. Zeros if there is none."""
    padded = round_up(lanes, 16)

    def content() -> Iterator[NDArray[Any]]:
        values = np.zeros(padded, np.float32)
        if weight is not None:
            values[:lanes] = weight.load()
        yield values

    return Block(Region.WEIGHTS, 4 * padded, content, (weight and weight.key, "per lane", lanes))


def pack_rescaling(weight: Quantized, bias: Weight | None, grid: Grid) -> Block:
    """The three rows of an integer product's bias; shaders/epilogue.glsl explains."""
    filters = weight.shape[0]

    def content() -> Iterator[NDArray[Any]]:
        rows = np.zeros((3, round_up(filters, 16)), np.float32)
        rows[0, :filters] = bias.load() if bias else 0
        rows[1, :filters] = weight.steps.load().astype(np.float64) / grid.scale
        for start, slab in weight.codes.slabs() if grid.zero else ():
            sums = slab.reshape(len(slab), -1).sum(1, dtype=np.float64).astype(np.int64)
            rows.view(np.int32)[2, start : start + len(slab)] = (-grid.zero * sums).astype(np.int32)
        yield rows

    return Block(Region.WEIGHTS, 12 * round_up(filters, 16), content, (weight.key, bias and bias.key, grid))


def _in_precision(values: Array, vector: int) -> NDArray[Any]:
    if vector == VECTOR_BYTES:
        return values.astype(np.int8)
    if vector == VECTOR_BYTES // 4:
        return values
    if max(values.max(initial=0), -values.min(initial=0)) > LARGEST_HALF:
        too_large = np.isfinite(values) & (np.abs(values) > LARGEST_HALF)
        if too_large.any():
            message = f"some constants are beyond fp16's range, and are stored as ±{LARGEST_HALF:.0f}"
            warnings.warn(message, NetlapWarning, stacklevel=1)
            values = np.where(too_large, np.sign(values) * LARGEST_HALF, values)
    return values.astype(np.float16)
