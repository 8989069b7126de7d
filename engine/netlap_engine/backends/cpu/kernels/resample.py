"""Kernels that make each output pixel from a few input pixels, channel by channel: pooling and resizing."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Carried, Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int, Vec
from netlap_engine.backends.cpu.kernels.base import Image, Kernel
from netlap_engine.backends.cpu.kernels.depthwise import valid_taps
from netlap_engine.ops import Pool
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.rounding import ceil_div

VECTORS_AT_ONCE = 8


@dataclass(frozen=True)
class PerPixel(Kernel):
    source: Image
    output: Image
    per_task: int  # pixels

    @property
    def tasks(self) -> int:
        return ceil_div(self.output.height * self.output.width, self.per_task)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        first, output = task * self.per_task, self.output
        with code.loop(first, (first + self.per_task).at_most(output.height * output.width)) as pixel:
            y, x = pixel.digits((output.height, output.width))
            self.emit_pixel(code, at, y, x, at["output"] + output.offset(y, x))

    def emit_pixel(self, code: Code, at: dict[str, Pointer], y: Int, x: Int, target: Pointer) -> None:
        for channel, width in code.chunks(self.output.channels, VECTORS_AT_ONCE * code.lanes):
            values = self.compute(code, at, at["source"] + channel, y, x, width)
            (target + channel).store_each(values, code.vectors(width))

    @abstractmethod
    def compute(
        self, code: Code, at: dict[str, Pointer], image: Pointer, y: Int, x: Int, width: int
    ) -> list[Vec]:
        """The vectors of `width` channels of output pixel (y, x)."""

    def read(self, image: Pointer, y: Int, x: Int, width: int) -> list[Vec]:
        pixel = image + self.source.offset(y, x)
        return [(pixel + offset).load(used) for offset, used in image.code.vectors(width)]


@dataclass(frozen=True)
class Pooling(PerPixel):
    ARGUMENTS = ("source", "output")

    op: Pool

    @property
    def name(self) -> str:
        return f"{self.op.kind}_pool"

    def emit_pixel(self, code: Code, at: dict[str, Pointer], y: Int, x: Int, target: Pointer) -> None:
        """The largest of some codes is one of them, so they are compared as they are, four times as many."""
        element = target.element
        if not (self.op.kind == "max" and element.grid and at["source"].element == element):
            super().emit_pixel(code, at, y, x, target)
            return
        larger, lanes = "umax" if code.isa.is_x86 else "smax", 4 * code.lanes
        for channel, width in code.chunks(self.output.channels, VECTORS_AT_ONCE * lanes):
            vectors = code.vectors(width, lanes)
            largest = [target.zeros(lanes).filled(element.stored(element.grid.low))] * len(vectors)
            with self._taps(code, at["source"] + channel, y, x, largest) as (tap, _):
                codes = [(tap + offset).load_bits(used).resized(lanes) for offset, used in vectors]
                largest[:] = [new.intrinsic(larger, old) for new, old in zip(codes, largest, strict=True)]
            for bits, (offset, used) in zip(largest, vectors, strict=True):
                (target + (channel + offset)).store_bits(bits, used)

    def compute(
        self, code: Code, at: dict[str, Pointer], image: Pointer, y: Int, x: Int, width: int
    ) -> list[Vec]:
        is_max = self.op.kind == "max"
        totals = [code.vec(-math.inf if is_max else 0)] * len(code.vectors(width))
        with self._taps(code, image, y, x, totals) as (tap, inside):
            values = [(tap + offset).load(used) for offset, used in code.vectors(width)]
            totals[:] = [
                old.max(new) if is_max else new + old for new, old in zip(values, totals, strict=True)
            ]
        if is_max:
            padding = (inside < self.op.window.taps).pick(LOWEST, -math.inf)
            return [total.at_least(padding) for total in totals] if any(self.op.window.pads) else totals
        share = (
            code.vec(1 / self.op.window.taps) if self.op.count_padding else 1 / inside.at_least(1).to_vec()
        )
        return [total * share for total in totals]

    @contextmanager
    def _taps(
        self, code: Code, image: Pointer, y: Int, x: Int, carry: list[Carried]
    ) -> Iterator[tuple[Pointer, Int]]:
        """A loop over the taps inside the image. It gives each one's pixel, and how many there are."""
        window = self.op.window
        top, left = y * window.stride[0] - window.pads[0], x * window.stride[1] - window.pads[1]
        rows = valid_taps(top, self.source.height, window.kernel[0], window.dilation[0])
        columns = valid_taps(left, self.source.width, window.kernel[1], window.dilation[1])
        inside = (rows[1] - rows[0]) * (columns[1] - columns[0])
        with code.loop(*rows, 1, carry) as ky, code.loop(*columns, 1, carry) as kx:
            yield (
                image + self.source.offset(top + ky * window.dilation[0], left + kx * window.dilation[1]),
                inside,
            )


@dataclass(frozen=True)
class Resizing(PerPixel):
    """The tables "rows" and "columns" hold three 32-bit words for each output position: `Resize.taps`."""

    ARGUMENTS = ("source", "rows", "columns", "output")

    linear: bool

    @property
    def name(self) -> str:
        return "resize_linear" if self.linear else "resize_nearest"

    def compute(
        self, code: Code, at: dict[str, Pointer], image: Pointer, y: Int, x: Int, width: int
    ) -> list[Vec]:
        rows, columns = at["rows"] + y * 3, at["columns"] + x * 3
        if not self.linear:
            return self.read(image, rows.load_int32(), columns.load_int32(), width)

        def blend(low: list[Vec], high: list[Vec], taps: Pointer) -> list[Vec]:
            share = (taps + 2).broadcast()
            return [(b - a).fma(share, a) for a, b in zip(low, high, strict=True)]

        def along_row(row: Int) -> list[Vec]:
            low, high = (self.read(image, row, (columns + side).load_int32(), width) for side in (0, 1))
            return blend(low, high, columns)

        return blend(along_row(rows.load_int32()), along_row((rows + 1).load_int32()), rows)
