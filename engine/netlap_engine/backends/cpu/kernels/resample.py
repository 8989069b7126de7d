"""Kernels that make each output pixel from a few input pixels, channel by channel: pooling and resizing."""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Carried, Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Index, Int, Vec
from netlap_engine.backends.cpu.kernels.base import Image, Kernel
from netlap_engine.backends.cpu.kernels.depthwise import valid_taps
from netlap_engine.ops import Pool
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.rounding import ceil_div

VECTORS_AT_ONCE = 8
MOST_UNROLLED = 9  # taps

Span = tuple[Int, Int]


@dataclass(frozen=True)
class PerPixel(Kernel):
    source: Image
    output: Image
    per_task: int  # pixels

    @property
    def tasks(self) -> int:
        return ceil_div(self.output.height * self.output.width, self.per_task)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        first, width = task * self.per_task, self.output.width
        stop = (first + self.per_task).at_most(self.output.height * width)
        with code.loop(first // width, (stop + (width - 1)) // width) as y:
            self.emit_row(code, at, y, ((first - y * width).at_least(0), (stop - y * width).at_most(width)))

    @abstractmethod
    def emit_row(self, code: Code, at: dict[str, Pointer], y: Int, columns: Span) -> None: ...

    def store(self, target: Pointer, compute: Callable[[Int, int], list[Vec]]) -> None:
        """One pixel. `compute` is given a first channel and how many."""
        code = target.code
        for channel, width in code.chunks(self.output.channels, VECTORS_AT_ONCE * code.lanes):
            (target + channel).store_each(compute(channel, width), code.vectors(width))


def _read(pixel: Pointer, width: int) -> list[Vec]:
    return [(pixel + offset).load(used) for offset, used in pixel.code.vectors(width)]


@dataclass(frozen=True)
class _Window:
    """Where a window's first tap would be, and which of its rows and columns lie inside the image."""

    corner: Pointer
    rows: Span
    columns: Span

    @property
    def taps(self) -> Int:
        return (self.rows[1] - self.rows[0]) * (self.columns[1] - self.columns[0])


@dataclass(frozen=True)
class Pooling(PerPixel):
    ARGUMENTS = ("source", "output")

    op: Pool

    @property
    def name(self) -> str:
        return f"{self.op.kind}_pool"

    def emit_row(self, code: Code, at: dict[str, Pointer], y: Int, columns: Span) -> None:
        shape, element = self.op.window, at["output"].element
        top = y * shape.stride[0] - shape.pads[0]
        rows = valid_taps(top, self.source.height, shape.kernel[0], shape.dilation[0])
        with code.loop(*columns) as x:
            left, target = x * shape.stride[1] - shape.pads[1], at["output"] + self.output.offset(y, x)
            inside = valid_taps(left, self.source.width, shape.kernel[1], shape.dilation[1])
            window = _Window(at["source"] + self.source.offset(top, left), rows, inside)
            if self.op.kind == "max" and element.grid and at["source"].element == element:
                self._largest_codes(window, target)
            else:
                self.store(target, functools.partial(self._pooled, window))

    def _largest_codes(self, window: _Window, target: Pointer) -> None:
        """The largest of some codes is one of them, so they are compared as they are, four times as many."""
        code, element = target.code, target.element
        assert element.grid
        larger, lanes = "umax" if code.isa.is_x86 else "smax", 4 * code.lanes
        for channel, width in code.chunks(self.output.channels, VECTORS_AT_ONCE * lanes):
            vectors = code.vectors(width, lanes)
            largest = [target.zeros(lanes).filled(element.stored(element.grid.low))] * len(vectors)
            for tap in self._taps(window, channel, largest):
                codes = [(tap + offset).load_bits(used).resized(lanes) for offset, used in vectors]
                largest[:] = [new.intrinsic(larger, old) for new, old in zip(codes, largest, strict=True)]
            for bits, (offset, used) in zip(largest, vectors, strict=True):
                (target + (channel + offset)).store_bits(bits, used)

    def _pooled(self, window: _Window, channel: Int, width: int) -> list[Vec]:
        code, is_max, shape = window.corner.code, self.op.kind == "max", self.op.window
        totals = [code.vec(-math.inf if is_max else 0)] * len(code.vectors(width))
        for tap in self._taps(window, channel, totals):
            totals[:] = map(Vec.max if is_max else Vec.__add__, totals, _read(tap, width))
        if is_max:
            padding = (window.taps < shape.taps).pick(LOWEST, -math.inf)
            return [total.at_least(padding) for total in totals] if any(shape.pads) else totals
        is_whole = self.op.count_padding or not any(shape.pads)
        share = code.vec(1 / shape.taps) if is_whole else 1 / window.taps.at_least(1).to_vec()
        return [total * share for total in totals]

    def _taps(self, window: _Window, channel: Int, carry: list[Carried]) -> Iterator[Pointer]:
        """Visits the taps inside the image. Those of a small window that lies wholly inside are unrolled."""
        code, shape = window.corner.code, self.op.window

        def tap(ky: Index, kx: Index) -> Pointer:
            return window.corner + (
                channel + self.source.offset(ky * shape.dilation[0], kx * shape.dilation[1])
            )

        def in_loops() -> Iterator[Pointer]:
            with code.loop(*window.rows, 1, carry) as ky, code.loop(*window.columns, 1, carry) as kx:
                yield tap(ky, kx)

        unrolled = itertools.starmap(tap, itertools.product(*map(range, shape.kernel)))
        if shape.taps > MOST_UNROLLED or not any(shape.pads):
            yield from in_loops() if shape.taps > MOST_UNROLLED else unrolled
            return
        is_whole = window.taps.equals(shape.taps)
        with code.when(is_whole, carry):
            yield from unrolled
        with code.when(~is_whole, carry):
            yield from in_loops()


@dataclass(frozen=True)
class Resizing(PerPixel):
    """The tables "rows" and "columns" hold three 32-bit words for each output position: `Resize.taps`."""

    ARGUMENTS = ("source", "rows", "columns", "output")

    linear: bool

    @property
    def name(self) -> str:
        return "resize_linear" if self.linear else "resize_nearest"

    def emit_row(self, code: Code, at: dict[str, Pointer], y: Int, columns: Span) -> None:
        lines, down = self._taps(at["rows"] + y * 3, self.source.row)
        with code.loop(*columns) as x:
            pixels, across = self._taps(at["columns"] + x * 3, self.source.pixel)

            def blended(channel: Int, width: int) -> list[Vec]:
                rows = [at["source"] + (line + channel) for line in lines]
                return _blend(
                    [_blend([_read(row + pixel, width) for pixel in pixels], across) for row in rows], down
                )

            self.store(at["output"] + self.output.offset(y, x), blended)

    def _taps(self, entry: Pointer, stride: int) -> tuple[list[Int], Vec]:
        """The offsets of one or two neighbours, and the second's share."""
        return [(entry + side).load_int32() * stride for side in range(1 + self.linear)], (
            entry + 2
        ).broadcast()


def _blend(neighbours: list[list[Vec]], share: Vec) -> list[Vec]:
    if len(neighbours) == 1:
        return neighbours[0]
    return [(high - low).fma(share, low) for low, high in zip(*neighbours, strict=True)]
