"""Greedy suppression of overlapping boxes, without comparing every box with every other.

Two boxes can have an intersection over union above t only if their areas are within a factor t, and they
still meet after losing t / (1 + t) of their size on each side. That makes three intervals for a box, its
*core*. Bit sets give the few pairs whose cores meet, 64 boxes at a time, and only those pairs are measured.
"""

import numpy as np
from numpy.typing import NDArray

from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Array

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_BLOCK = 512  # boxes settled at once, in whole words; empirical
_LEVELS = 128  # to which the ends of a core are rounded
_AREA_RANGE = 12  # in the natural logarithm: from the whole picture down to a pixel of 400 x 400
_SLACK = 0.999  # keeps the cores large enough for any rounding in `_hides`


def survivors(corners: Array, groups: Array, overlap: float, distance_power: float | None) -> Flags:
    """Which boxes no surviving, earlier box of their group hides.

    `corners` has rows of left, top, right and bottom, with a column for each box. `groups` is sorted.
    """
    count = len(groups)
    alive = np.ones(count, bool)
    if overlap >= 1 or count < 2:
        return alive
    overlap, group_ends = max(overlap, 0), np.searchsorted(groups, groups, "right")

    def hiding(boxes: Indices, start: int, stop: int) -> tuple[Indices, Indices]:
        better, worse = cores.meeting(boxes, start, alive[start:stop])
        rivals = np.flatnonzero((better < worse) & (worse < group_ends[better]))
        better, worse = better[rivals], worse[rivals]
        found = np.flatnonzero(
            _hides(corners.take(better, 1), corners.take(worse, 1), overlap, distance_power)
        )
        return better[found], worse[found]

    with np.errstate(all="ignore"):  # empty and infinite boxes give NaN, which exceeds no limit
        cores = _Cores(corners, overlap)
        for start in range(0, count, _BLOCK):
            stop = min(start + _BLOCK, count)
            block = alive[start:stop]
            better, worse = hiding(start + np.flatnonzero(block), start, stop)
            block &= _unhidden(better - start, worse - start, len(block))
            if stop < (end := group_ends[stop - 1]):
                alive[hiding(start + np.flatnonzero(block), stop, end)[1]] = False
    return alive


class _Cores:
    """For each end of each interval, and each level, the set of boxes that reach to that level."""

    def __init__(self, corners: Array, overlap: float) -> None:
        starts, ends = _core_levels(corners, overlap)
        # Counting ends from the top makes all six conditions "the other's level is at most this".
        own = np.concatenate([starts, _LEVELS - 1 - ends])
        self._limits = np.concatenate([ends, _LEVELS - 1 - starts])
        boxes = np.arange(corners.shape[1])
        words = ceil_div(len(boxes), 64)
        # No two boxes share a bit, so adding is joining.
        places = (np.arange(len(own))[:, None] * _LEVELS + own) * words + boxes // 64
        bits = np.uint64(1) << (boxes % 64).astype(np.uint64)
        sets = np.zeros(len(own) * _LEVELS * words, np.uint64)
        np.add.at(sets, places.ravel(), np.tile(bits, len(own)))
        self._sets = sets.reshape(len(own), _LEVELS, words).cumsum(1)

    def meeting(self, boxes: Indices, start: int, wanted: Flags) -> tuple[Indices, Indices]:
        """Pairs of one of `boxes` and a wanted box. `wanted` begins at `start`, a multiple of 64."""
        first, words = start // 64, ceil_div(len(wanted), 64)
        mask = np.zeros(64 * words, bool)
        mask[: len(wanted)] = wanted
        near = np.packbits(mask, bitorder="little").view("<u8")
        for sets, limits in zip(self._sets, self._limits.take(boxes, 1), strict=True):
            near = near & sets[:, first : first + words].take(limits, 0)
        row, column = np.divmod(_set_bits(near), 64 * words)
        return boxes[row], start + column


def _core_levels(corners: Array, overlap: float) -> tuple[Indices, Indices]:
    """Starts and ends along x, y and area. Rounding and clipping keep order, so cores that meet still do."""
    starts, ends = corners.reshape(2, 2, -1).astype(np.float64)
    sizes, limit = ends - starts, np.float64(_SLACK * overlap)
    margins, areas = sizes * (limit / (1 + limit)), sizes[0] * sizes[1]
    scales, reach = 1 + np.log(areas) / _AREA_RANGE, -np.log(limit) / (2 * _AREA_RANGE)
    cores = np.concatenate([starts + margins, [scales - reach], ends - margins, [scales + reach]])
    cores[:, areas < 0] = [[0], [0], [0], [1], [1], [1]]  # a box turned inside out can hide any other
    levels = np.fmin(np.fmax(cores * _LEVELS, 0), _LEVELS - 1).astype(np.intp)
    return levels[:3], levels[3:]


def _set_bits(words: NDArray[np.uint64]) -> Indices:
    """Their positions, where most are not set."""
    octets = words.astype("<u8", copy=False).view(np.uint8).ravel()
    used = np.flatnonzero(octets != 0)
    bits = np.flatnonzero(np.unpackbits(octets[used], bitorder="little").view(bool))
    return np.asarray(used[bits >> 3] * 8 + (bits & 7))


def _unhidden(better: Indices, worse: Indices, count: int) -> Flags:
    """A hidden box hides nothing. Each pass settles at least one more link of every chain of such pairs."""
    alive = np.ones(count, bool)
    while True:
        before, alive = alive, np.ones(count, bool)
        alive[worse.compress(before[better])] = False
        if np.array_equal(alive, before):
            return alive


def _hides(a: Array, b: Array, overlap: float, distance_power: float | None) -> Flags:
    """For each column of (left, top, right, bottom) in `a` and the same in `b`, whether they overlap more."""
    width, height = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = width * np.maximum(height, 0)  # negative, or 0, if they do not meet
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    if distance_power is None:  # shared / (a + b - shared) > overlap, without dividing
        share = np.float32(overlap / (1 + overlap))
        return np.asarray(shared - share * areas[0] > share * areas[1])
    distance = sum(((a[i] + a[i + 2] - b[i] - b[i + 2]) / 2) ** 2 for i in (0, 1))
    diagonal = sum((np.maximum(a[i + 2], b[i + 2]) - np.minimum(a[i], b[i])) ** 2 for i in (0, 1))
    return np.asarray(shared / (sum(areas) - shared) - (distance / diagonal) ** distance_power > overlap)
