"""Grid sampling. The lanes are points: their taps are worked out once, and then read for every channel."""

import math
from dataclasses import dataclass

from netlap_engine import ops
from netlap_engine.backends.cpu.elements import INT32
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import polynomial
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I32, Int, Vec
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.strided import Axis, Strided
from netlap_engine.ops.sampling import TAPS

_SLOT = 2 * LINE  # a tap's offsets in the source, then its shares
_KEYS = -0.75
_CUBIC_NEAR, _CUBIC_FAR = (1, 0, -(_KEYS + 3), _KEYS + 2), (-4 * _KEYS, 8 * _KEYS, -5 * _KEYS, _KEYS)


@dataclass(frozen=True)
class GridSample(Strided):
    """Visits the points. A point's coordinates lie `apart`, one for each `spatial` axis of the source."""

    ARGUMENTS = ("output", "source", "grid")

    op: ops.GridSample
    channels: Axis  # of the output and the source
    spatial: tuple[Axis, ...]
    apart: int

    @property
    def name(self) -> str:
        return f"grid_sample_{self.op.mode}"

    @property
    def _taps(self) -> int:
        return math.prod([TAPS[self.op.mode]] * len(self.spatial))

    @property
    def scratch(self) -> int:
        return self._taps * _SLOT

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        for index, width in code.chunks(self.line.size, code.lanes, start, start + self.piece):
            *tensors, grid = self.line.moved(lines, index)
            self._find_taps(at["scratch"], grid, width)
            with code.loop(0, self.channels.size) as channel:
                output, source = self.channels.moved(tensors, channel)
                total = [code.vec(0)]
                with code.loop(0, self._taps * _SLOT, _SLOT, total) as slot:
                    share = (at["scratch"] + (slot + LINE)).load()
                    pixels = source.load_from(at["scratch"].to(INT32) + slot)
                    total[0] = share.equals(0).pick(0, pixels).fma(share, total[0])
                output.store(total[0], width, self.line.strides[0])

    def _find_taps(self, slots: Pointer, grid: Pointer, width: int) -> None:
        """Each axis multiplies those that the earlier axes have left."""
        code, count = grid.code, 1
        slots.store(code.vec(0))
        (slots + LINE).store(code.vec(1))
        for number, axis in enumerate(self.spatial):
            taps = self._along((grid + number * self.apart).load(width, self.line.strides[2]), axis.size)
            with code.loop(0, count * _SLOT, _SLOT) as slot:
                offsets, shares = (
                    (slots.to(INT32) + slot).load_bits(code.lanes),
                    (slots + (slot + LINE)).load(),
                )
                for turn, (place, share) in enumerate(taps):
                    moved = place.to_bits().converted("fptosi", I32).apply("mul", axis.strides[0])
                    (slots + (slot + turn * count * _SLOT)).store_bits(offsets + moved)
                    (slots + (slot + turn * count * _SLOT + LINE)).store(shares * share)
            count *= len(taps)

    def _along(self, position: Vec, size: int) -> list[tuple[Vec, Vec]]:
        """Each tap's pixel, which is always inside, and its share."""
        x = (position + 1) * 0.5 * (size - 1) if self.op.align_corners else ((position + 1) * size - 1) * 0.5
        is_finite = abs(x) < math.inf
        x = is_finite.pick(x, 0)
        x = x if self.op.mode == "cubic" else self._padded(x, size)
        low = x.floor()
        if self.op.mode == "nearest":
            taps = [(x.rounded(), Vec.of(x.code, 1))]
        elif self.op.mode == "linear":
            taps = [(low, 1 - (x - low)), (low + 1, x - low)]
        else:
            curves = enumerate((_CUBIC_FAR, _CUBIC_NEAR, _CUBIC_NEAR, _CUBIC_FAR), -1)
            taps = [(self._padded(low + i, size), polynomial(abs(x - low - i), curve)) for i, curve in curves]
        return [
            (place.clamp(0, size - 1), (is_finite & (place >= 0) & (place < size)).pick(share, 0))
            for place, share in taps
        ]

    def _padded(self, x: Vec, size: int) -> Vec:
        if self.op.padding == "reflection":
            low, span = (0, max(size - 1, 1)) if self.op.align_corners else (-0.5, size)
            distance = abs(x - low)
            x = (low + span) - abs((distance / (2 * span)).floor().fma(-2 * span, distance) - span)
        return x if self.op.padding == "zeros" else x.clamp(0, size - 1)
