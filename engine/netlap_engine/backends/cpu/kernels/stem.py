"""Direct convolution of an image with few channels, such as a network's planar input.

A task copies a band of input rows into scratch with their padding. Every tap of every pixel is then at a
known distance, which a table gives: no gather, and no test for the border.
An arithmetic that packs several products into a step takes them from pixels side by side.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int, Vec
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import Image, Kernel
from netlap_engine.backends.cpu.kernels.finish import Finish, biases, label
from netlap_engine.backends.cpu.kernels.tile import Tile, accumulate, broadcast
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div

MOST_CHANNELS = 4  # with no more, a gather would copy a few values at a time


def steps_across(window: Window, pack: int) -> int:
    """For one row of the window. A step covers `pack` pixels, with weights of zero for those between taps."""
    return ceil_div(window.span[1], pack) if pack > 1 else window.kernel[1]


@dataclass(frozen=True)
class Stem(Kernel):
    """If `pooled`, `output` is the 2x2 max pool of the convolution; the tile's rows and `band` are even."""

    arithmetic: Arithmetic
    source: Image
    window: Window
    output: Image
    tile: Tile
    band: int  # rows of the convolution in a task
    finish: Finish
    pooled: bool

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("source", "offsets", "weights", *self.finish.arguments)

    @property
    def name(self) -> str:
        return label(f"stem_{self.tile}", self.arithmetic, self.finish) + "+pool" * self.pooled

    @property
    def _shrink(self) -> int:
        return 2 if self.pooled else 1

    @property
    def tasks(self) -> int:
        return ceil_div(self.output.height * self._shrink, self.band)

    @property
    def _band(self) -> Image:
        """The copy in scratch. A row has one channel after another, unless it can stay as it is."""
        source, pack = self.source, self.arithmetic.pack
        rows = (self.band - 1) * self.window.stride[0] + self.window.span[0]
        width = self.window.pads[1] + source.width + self.window.pads[3] + pack - 1
        by_pixel = pack == 1 and (source.pixel, source.channel) == (source.channels, 1)
        pixel, channel = (source.channels, 1) if by_pixel else (1, width)
        return Image(source.channels, rows, width, source.channels * width, pixel, channel)

    @property
    def scratch(self) -> int:
        return self.arithmetic.inputs.words(self._band.height * self._band.row)

    def offsets(self) -> NDArray[np.int32]:
        """For each step, in the order (ky, kx, channel), its distance in scratch from the window's corner."""
        band, (dy, dx), pack = self._band, self.window.dilation, self.arithmetic.pack
        y, x, channel = np.indices((self.window.kernel[0], steps_across(self.window, pack), band.channels))
        distances = y * dy * band.row + x * (pack if pack > 1 else dx) * band.pixel + channel * band.channel
        return np.asarray(distances, np.int32).ravel()

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        top, (step_y, step_x) = task * self.band, self.window.stride
        copy = at["scratch"].to(self.arithmetic.operand(at["source"].element))
        self._copy_band(code, at["source"], copy, top)
        with code.loop(top, (top + self.band).at_most(self.output.height * self._shrink)) as y:
            for column, width in code.chunks(self.output.channels, self.tile.columns):
                for x, pixels in code.chunks(self.output.width * self._shrink, self.tile.rows):
                    corner = copy + self._band.offset((y - top) * step_y, x * step_x)
                    values = self._tile(code, at, corner, pixels, column, width)
                    pixel = y // self._shrink * self.output.width + x // self._shrink
                    if self.pooled:
                        self._store_pooled(code, at, values, (y, pixel, column), width)
                    else:
                        self.finish.store(at, values, pixel, column, width)

    def _copy_band(self, code: Code, image: Pointer, copy: Pointer, top: Int) -> None:
        source, band, (above, left, _, _) = self.source, self._band, self.window.pads
        before, run, length = (pixels * band.pixel for pixels in (left, source.width, band.width))
        with code.loop(0, band.height) as row, code.loop(0, band.channels // band.pixel) as channel:
            y = top * self.window.stride[0] - above + row
            line = copy + (row * band.row + channel * band.channel)
            with code.when(y.within(source.height)):
                line.copy_from(None, before)
                origin = image + (channel * source.channel + source.offset(y, 0))
                (line + before).copy_from(origin, run, source.pixel // band.pixel)
                (line + (before + run)).copy_from(None, length - before - run)
            with code.when(~y.within(source.height)):
                line.copy_from(None, length)

    def _tile(
        self, code: Code, at: dict[str, Pointer], corner: Pointer, pixels: int, column: Int, width: int
    ) -> list[Vec]:
        arithmetic, depth = self.arithmetic, len(self.offsets())
        spacing = self.window.stride[1] * self._band.pixel
        panel, row = at["weights"] + column * (depth * arithmetic.pack), self.tile.columns * arithmetic.pack
        with arithmetic.summing(code, pixels, width, lambda: biases(at, pixels, column, width)) as sums:
            for first, count in code.chunks(depth, 3, carry=sums):
                for step in range(count):
                    tap = corner + (at["offsets"] + first + step).load_int32()
                    lefts = (broadcast(arithmetic, tap + x * spacing) for x in range(pixels))
                    accumulate(arithmetic, sums, pixels, lefts, panel + (first + step) * row)
        return arithmetic.values(sums, width, at, column)

    def _store_pooled(
        self,
        code: Code,
        at: dict[str, Pointer],
        values: list[Vec],
        position: tuple[Int, Int, Int],
        width: int,
    ) -> None:
        """An even row leaves the larger of each pair of pixels in the output, for the odd row to complete."""
        (y, pixel, column), count = position, len(code.vectors(width))
        larger = [values[i].max(values[i + count]) for i in range(len(values)) if i // count % 2 == 0]
        results = list(self.finish.results(at, larger, pixel, column, width))
        target = self.finish.output_at(at, pixel, column)
        places = code.places(len(larger) // count, width, self.finish.pitch)
        with code.when((y % 2).equals(1), results):
            above = [(target + place).load(used) for place, used in places]
            results[:] = map(Vec.max, results, above)
        target.store_each(results, places)
