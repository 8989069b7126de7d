"""Depthwise convolution, and grouped convolution whose groups are narrower than a vector.

Lanes are channels. In a group of g channels, input channel c feeds every output channel of its group. For
each turn t below g, one sum collects what c gives to channel (c + t) mod g; at the end, each sum is
rotated by t within its groups and they are added. The inner loop thus has no shuffle and no idle lane.
Depthwise convolution is g = 1.

Weights are [vector of channels][step of ky][kx][turn][lane][ky of the step]: an arithmetic that packs
several products into a step takes them from the pixels above one another.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Int
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import Image, Kernel
from netlap_engine.backends.cpu.kernels.finish import Finish, biases, label
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div


def valid_taps(corner: Int, extent: int, taps: int, dilation: int) -> tuple[Int, Int]:
    """The range of taps that fall inside 0..extent, for a window that starts at `corner`."""
    first = ((0 - corner).at_least(0) + (dilation - 1)) // dilation
    stop = ((extent - corner).at_least(0) + (dilation - 1)) // dilation
    return first.at_most(taps), stop.at_most(taps)


@dataclass(frozen=True)
class Depthwise(Kernel):
    """`zeros` is a row of the source's zeros. Only integer sums, which count the padding too, read it."""

    arithmetic: Arithmetic
    source: Image
    window: Window
    output: Image
    group: int  # channels in a group; divides the lanes
    pixels: int  # in a tile, side by side
    channels: int  # in a task; few enough that their weights stay in L1
    band: int  # output rows in a task
    finish: Finish
    multiplier: int = 1  # filters for each channel; it divides the lanes

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("source", "zeros", "weights", *self.finish.arguments)

    @property
    def name(self) -> str:
        kind = "depthwise" if self.group == 1 else f"groups_of_{self.group}"
        return label(f"{kind}_{self.pixels}", self.arithmetic, self.finish)

    @property
    def _grid(self) -> tuple[int, int]:
        return ceil_div(self.output.height, self.band), ceil_div(self.output.channels, self.channels)

    @property
    def tasks(self) -> int:
        return self._grid[0] * self._grid[1]

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        band, part = task.digits(self._grid)
        top, block, channels = band * self.band, part * self.channels, self.output.channels
        with code.loop(top, (top + self.band).at_most(self.output.height)) as y:
            if sums := self.finish.sums:
                at = sums.begin(at, y, channels, block, self.channels)
            for first, stop, pixels, reach in self._runs():
                with code.loop(first, stop, pixels) as x:
                    for channel, width in code.chunks(
                        channels, self.arithmetic.lanes, block, block + self.channels
                    ):
                        self._tile(code, at, (y, x, channel), pixels, reach, width)

    def _runs(self) -> list[tuple[int, int, int, range]]:
        """A row's tiles as (first x, stop, pixels, the input columns that exist, from the tile's corner).

        Neighbours that differ only in position form one run, so the middle of a row is a single loop.
        """
        window, runs = self.window, list[tuple[int, int, int, range]]()
        for x in range(0, self.output.width, self.pixels):
            pixels = min(self.pixels, self.output.width - x)
            corner = x * window.stride[1] - window.pads[1]
            span = (pixels - 1) * window.stride[1] + window.span[1]
            reach = range(max(0, -corner), min(span, self.source.width - corner))
            first = runs.pop()[0] if runs and runs[-1][2:] == (pixels, reach) else x
            runs.append((first, x + pixels, pixels, reach))
        return runs

    def _tile(
        self,
        code: Code,
        at: dict[str, Pointer],
        position: tuple[Int, Int, Int],
        pixels: int,
        reach: range,
        width: int,
    ) -> None:
        (y, x, channel), window, group, arithmetic = position, self.window, self.group, self.arithmetic
        top, left = y * window.stride[0] - window.pads[0], x * window.stride[1] - window.pads[1]
        vector = arithmetic.lanes * arithmetic.pack
        steps = ceil_div(window.kernel[0], arithmetic.pack)
        weights = at["weights"] + channel * (steps * window.kernel[1] * group * arithmetic.pack)
        with arithmetic.summing(code, pixels, width, lambda: biases(at, pixels, channel, width)) as totals:
            sums = [each for total in totals for each in (total, *[total.filled(0)] * (group - 1))]
            for step, rows in self._rows(code, at, top, sums):
                lines = [row + (left * self.source.pixel + channel // self.multiplier) for row in rows]
                self._row(sums, lines, weights + step * (window.kernel[1] * group * vector), reach, width)
            totals[:] = [self._gathered(sums[pixel * group : (pixel + 1) * group]) for pixel in range(pixels)]
        values = arithmetic.values(totals, width, at, channel)
        self.finish.store(at, values, y * self.output.width + x, channel, width)

    def _row(
        self, sums: list[Bits], lines: list[Pointer], weights: Pointer, reach: range, width: int
    ) -> None:
        """One row of taps. If its weights fit the registers beside the sums, each input is loaded once."""
        window, group, arithmetic = self.window, self.group, self.arithmetic
        taps, vector = window.kernel[1], arithmetic.lanes * arithmetic.pack
        products = [
            (pixel * window.stride[1] + kx * window.dilation[1], kx * group + turn, pixel * group + turn)
            for kx in range(taps)
            for turn in range(group)
            for pixel in range(len(sums) // group)
        ]
        if len(sums) + taps * group < arithmetic.isa.registers:
            products.sort()
        value_in = functools.cache(lambda column: self._column(lines, column, column in reach, width))
        weight_of = functools.cache(lambda tap: arithmetic.right(weights + tap * vector))
        for column, tap, index in products:
            if (value := value_in(column)) is not None:
                sums[index] = arithmetic.add_product(value, weight_of(tap), sums[index])

    def _rows(
        self, code: Code, at: dict[str, Pointer], top: Int, sums: list[Bits]
    ) -> Iterator[tuple[Int, list[Pointer]]]:
        """Visit each step down the window, with the input rows that it multiplies."""
        source, taps, dilation = self.source, self.window.kernel[0], self.window.dilation[0]
        if not self.arithmetic.totals.is_integer:
            with code.loop(*valid_taps(top, source.height, taps, dilation), 1, sums) as ky:
                yield ky, [at["source"] + source.offset(top + ky * dilation, 0)]
            return
        for ky, count in code.chunks(taps, self.arithmetic.pack, carry=sums):
            ys = [top + (ky + row) * dilation for row in range(count)]
            rows = [
                (at["source"] + source.offset(y, 0)).if_else(y.within(source.height), at["zeros"]) for y in ys
            ]
            yield ky // self.arithmetic.pack, rows

    def _column(self, lines: list[Pointer], column: int, exists: bool, width: int) -> Bits | None:
        arithmetic = self.arithmetic
        if exists and self.multiplier > 1:
            values = (lines[0] + column * self.source.pixel).load(width // self.multiplier)
            return values.shuffle([lane // self.multiplier for lane in range(arithmetic.lanes)]).to_bits()
        if exists:
            return arithmetic.across([line + column * self.source.pixel for line in lines], width)
        if not (arithmetic.totals.is_integer and lines[0].element.zero):
            return None
        return lines[0].to(arithmetic.operand(lines[0].element)).zeros(arithmetic.lanes * arithmetic.pack)

    def _gathered(self, turns: list[Bits]) -> Bits:
        total, group = turns[0], self.group
        for turn in range(1, group):
            lanes = range(total.count)
            total += turns[turn].shuffle([lane - lane % group + (lane - turn) % group for lane in lanes])
        return total
