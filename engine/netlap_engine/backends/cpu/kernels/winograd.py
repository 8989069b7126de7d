"""Winograd convolution: fewer multiplications, for more weights and two transforms.

The output is cut into patches. Each patch's input is transformed to as many positions as it has pixels; each
position is an independent matrix product over channels; and the products are transformed back. F(4x4, 3x3)
multiplies a quarter as often as direct convolution and has four times the weights, so it stops paying on
small maps, where reading the weights takes longer than using them. A filter that is one row or
one column has patches of that form, and is transformed along them alone.

A task takes a block of patches and a range of filters, so that the products never leave its cache. The
transformed input is either made by the same task or, when few blocks must feed many threads, shared.
"""

import math
from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import FLOAT32, Element
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.conversions import type_of
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Int, Vec
from netlap_engine.backends.cpu.kernels import cook_toom
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import LINE, Image, Kernel, pitch_for
from netlap_engine.backends.cpu.kernels.finish import Finish, label
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Prefetch, Tile, multiply
from netlap_engine.rounding import ceil_div, round_up


def _odd_lines(elements: int, element: Element = FLOAT32) -> int:
    """At least `elements`, in an odd number of cache lines: the positions then fall in different sets."""
    return (ceil_div(elements, element.per_line) | 1) * element.per_line


@dataclass(frozen=True)
class Patches:
    """The patches of one convolution, and their transformed input: [block][position][patch][channel]."""

    source: Image
    scheme: cook_toom.Scheme
    pads: tuple[int, int]  # above and to the left
    output_size: tuple[int, int]
    block: int
    fetches: bool  # ask for the next patch's pixels early; worth it when the image is not in cache
    element: Element  # of the transformed input

    @property
    def size(self) -> int:
        return self.scheme.size

    @property
    def side(self) -> int:
        return self.scheme.side

    @property
    def across(self) -> int:
        return self.scheme.patches(*self.output_size)[1]

    @property
    def count(self) -> int:
        return math.prod(self.scheme.patches(*self.output_size))

    @property
    def blocks(self) -> int:
        return ceil_div(self.count, self.block)

    @property
    def pitch(self) -> int:
        return pitch_for(self.source.channels, self.element)

    @property
    def position_pitch(self) -> int:
        return _odd_lines(self.block * self.pitch, self.element)

    @property
    def block_pitch(self) -> int:
        return self.scheme.positions * self.position_pitch

    def corner(self, patch: Int) -> tuple[Int, Int]:
        down, across = self.scheme.pair(self.side)
        return patch // self.across * down, patch % self.across * across

    def transform(self, code: Code, at: dict[str, Pointer], patch: Int, target: Pointer) -> None:
        strides = self.scheme.pair(self.scheme.stride)
        top, left = (self.corner(patch)[axis] * strides[axis] - self.pads[axis] for axis in (0, 1))
        (self._square if self.scheme.is_square else self._line)(code, at, top, left, target)

    def _line(self, code: Code, at: dict[str, Pointer], top: Int, left: Int, target: Pointer) -> None:
        source, (dy, dx) = self.source, self.scheme.pair(1, 0)
        pixels = [
            (at["source"] + source.offset(y, x)).if_else(
                y.within(source.height) & x.within(source.width), at["zeros"]
            )
            for y, x in ((top + i * dy, left + i * dx) for i in range(self.size))
        ]
        for channel, width in code.chunks(source.channels, code.lanes):
            self._along([(pixel + channel).load(width) for pixel in pixels], target + channel, width)

    def _along(self, values: list[Vec], target: Pointer, width: int) -> None:
        for i, value in enumerate(cook_toom.apply(self.scheme.transforms.input, values)):
            (target + i * self.position_pitch).store(value, width)

    def _square(self, code: Code, at: dict[str, Pointer], top: Int, left: Int, target: Pointer) -> None:
        """Down its columns into a small buffer, then along that buffer's rows."""
        source, size, lanes = self.source, self.size, code.lanes
        matrix = self.scheme.transforms.input
        ys = [top + row for row in range(size)]
        rows = [(at["source"] + y * source.row).if_else(y.within(source.height), at["zeros"]) for y in ys]
        half_done = Pointer.on_stack(code, size * size * LINE)
        for channel, width in code.chunks(source.channels, LINE):
            with code.loop(0, size) as column:
                x = left + column
                into = half_done + column * LINE
                with code.when(x.within(source.width)):
                    pixels = [row + (x * source.pixel + channel) for row in rows]
                    if self.fetches:
                        for pixel in pixels:  # the same place in the next patch
                            (pixel + self.side * self.scheme.stride * source.pixel).prefetch(level=2)
                    for offset, used in code.vectors(width):
                        values = cook_toom.apply(matrix, [(pixel + offset).load(used) for pixel in pixels])
                        for row, value in enumerate(values):
                            (into + (row * size * LINE + offset)).store(value)
                with code.when(~x.within(source.width)):
                    for row in range(size):
                        (into + row * size * LINE).copy_from(None, round_up(width, lanes))
            with code.loop(0, size) as line:
                origin = half_done + line * (size * LINE)
                into = target + (line * (size * self.position_pitch) + channel)
                for offset, used in code.vectors(width):
                    values = [(origin + (i * LINE + offset)).load() for i in range(size)]
                    self._along(values, into + offset, used)


@dataclass(frozen=True)
class WinogradInput(Kernel):
    """The input transform alone, for all tasks of a `Winograd` to share. `zeros` is as long as a row."""

    ARGUMENTS = ("source", "zeros", "transformed")

    patches: Patches
    per_task: int

    @property
    def name(self) -> str:
        return "winograd_input"

    @property
    def tasks(self) -> int:
        return ceil_div(self.patches.count, self.per_task)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        patches, first = self.patches, task * self.per_task
        with code.loop(first, (first + self.per_task).at_most(patches.count)) as patch:
            place = patch // patches.block * patches.block_pitch + patch % patches.block * patches.pitch
            patches.transform(code, at, patch, at["transformed"] + place)


@dataclass(frozen=True)
class Winograd(Kernel):
    """Weights are [position][panel]. No panel straddles two groups, nor does a step of k.

    If `pooled`, `output` is the 2x2 max pool of the convolution, and the patches' side is even.
    """

    arithmetic: Arithmetic
    patches: Patches
    output: Image
    groups: int
    tile: Tile
    chunk: int  # filters whose products are held at once; whole tiles
    shared: bool  # a task has one chunk and reads "transformed"; otherwise all chunks, from "source"
    spills: bool  # a block's transformed input does not stay in L2
    finish: Finish
    pooled: bool

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("source", "zeros", "transformed", "weights", *self.finish.arguments)

    @property
    def name(self) -> str:
        kind = f"winograd_{self.patches.scheme}_{self.tile}"
        return label(kind, self.arithmetic, self.finish) + "+pool" * self.pooled

    @property
    def _chunks(self) -> int:
        return ceil_div(self.output.channels, self.chunk)

    @property
    def tasks(self) -> int:
        return self.patches.blocks * (self._chunks if self.shared else 1)

    @property
    def _product_pitch(self) -> int:
        """Products are [position][patch][filter of the chunk]."""
        return _odd_lines(self.patches.block * self.chunk)

    @property
    def scratch(self) -> int:
        transformed = 0 if self.shared else self.patches.element.words(self.patches.block_pitch)
        return self.patches.scheme.positions * self._product_pitch + transformed

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        patches = self.patches
        # Neighbouring shared tasks use the same weights, which are the larger operand.
        block = task % patches.blocks if self.shared else task
        first = block * patches.block
        stop = (first + patches.block).at_most(patches.count)
        if self.shared:
            transformed = at["transformed"] + block * patches.block_pitch
            self._chunk(code, at, transformed, first, stop, task // patches.blocks * self.chunk)
            return
        transformed = (at["scratch"] + patches.scheme.positions * self._product_pitch).to(patches.element)
        with code.loop(first, stop) as patch:
            patches.transform(code, at, patch, transformed + (patch - first) * patches.pitch)
        with code.loop(0, self.output.channels, self.chunk) as left:
            self._chunk(code, at, transformed, first, stop, left)

    def _chunk(
        self, code: Code, at: dict[str, Pointer], transformed: Pointer, first: Int, stop: Int, left: Int
    ) -> None:
        self._multiply(code, at, transformed, first, stop, left)
        back = self._square_back if self.patches.scheme.is_square else self._line_back
        with code.loop(first, stop) as patch:
            for channel, width in code.chunks(self.output.channels, code.lanes, left, left + self.chunk):
                products = at["scratch"] + ((patch - first) * self.chunk + channel - left)
                back(code, at, products, patch, channel, width)

    def _multiply(
        self, code: Code, at: dict[str, Pointer], transformed: Pointer, first: Int, stop: Int, left: Int
    ) -> None:
        patches, tile, filters = self.patches, self.tile, self.output.channels
        depth, pack = patches.source.channels // self.groups, self.arithmetic.pack
        position_weights = round_up(filters, tile.columns) * depth
        right = (left + self.chunk).at_most(filters)
        tiles = ceil_div(min(patches.block, patches.count), tile.rows)
        with code.loop(0, patches.scheme.positions) as position:
            weights = at["weights"] + position * position_weights
            is_last = position.equals(patches.scheme.positions - 1)
            next_position = weights + (position_weights + left * depth)
            afterwards = (at["weights"] + right * depth).if_else(is_last, next_position)
            for column, width in code.chunks(filters, tile.columns, left, right):
                panel = weights + column * depth
                upcoming = (panel + tile.columns * depth).if_else(column + tile.columns < right, afterwards)
                group = column // (filters // self.groups) if self.groups > 1 else 0
                inputs = transformed + (position * patches.position_pitch + group * depth)
                products = at["scratch"] + (position * self._product_pitch + column - left)
                for patch, height in code.chunks(patches.count, tile.rows, first, stop):
                    row = patch - first
                    turn = row // tile.rows
                    prefetches = [Prefetch.share(upcoming, tile.columns * pack, tiles, turn, depth // pack)]
                    if self.spills:  # all tiles of this position share the fetching of the next one's inputs
                        step = ceil_div(tile.rows * tile.columns, min(self.chunk, filters))
                        turn += (column - left) // tile.columns * tiles
                        ahead = inputs + (patches.position_pitch + turn * step * depth)
                        prefetches.append(Prefetch(ahead, step * pack))
                        for offset in range(height):
                            (products + (row + offset) * self.chunk).prefetch()
                    operands = inputs + row * patches.pitch, panel
                    self._tile(code, *operands, products + row * self.chunk, (height, width), prefetches)

    def _tile(
        self,
        code: Code,
        a: Pointer,
        panel: Pointer,
        products: Pointer,
        size: tuple[int, int],
        prefetches: list[Prefetch],
    ) -> None:
        (height, width), arithmetic = size, self.arithmetic
        places = code.places(height, round_up(width, code.lanes), self.chunk)
        steps = self.patches.source.channels // self.groups // arithmetic.pack
        zeros = [Bits.of(code, type_of(arithmetic.totals), code.lanes, 0)] * len(places)
        with arithmetic.summing(code, height, width, lambda: zeros) as sums:
            multiply(
                code,
                arithmetic,
                sums,
                rows=height,
                a=a,
                a_pitch=self.patches.pitch,
                b=panel,
                b_pitch=self.tile.columns * arithmetic.pack,
                depth=steps,
                ragged=steps % UNROLL > 0,
                prefetches=prefetches,
            )
        products.store_each(map(Bits.to_vec, sums), places)

    def _line_back(
        self, code: Code, at: dict[str, Pointer], products: Pointer, patch: Int, channel: Int, width: int
    ) -> None:
        (axis,), sums = self.patches.scheme.axes, self._back(products, self._product_pitch)
        self._store(at, self._values(at, sums, channel), self.patches.corner(patch), axis, channel, width)

    def _back(self, first: Pointer, pitch: int) -> list[Vec]:
        """The output's transform of a line of products."""
        scheme = self.patches.scheme
        values = [(first + i * pitch).load() for i in range(scheme.size)]
        if scheme.whole:
            values = [cook_toom.Wrapping(value.code, value.ir) for value in values]
        return cook_toom.apply(scheme.transforms.output, values)

    def _values(self, at: dict[str, Pointer], sums: list[Vec], channel: Int) -> list[Vec]:
        """What one vector of filters' sums stand for."""
        if not self.patches.scheme.whole:
            bias = (at["bias"] + channel).load()
            return [each + bias for each in sums]
        totals = [
            cook_toom.Wrapping(each.code, each.ir).quotient(self.patches.scheme.divisor) for each in sums
        ]
        return self.arithmetic.values(totals, channel.code.lanes, at, channel)

    def _square_back(
        self, code: Code, at: dict[str, Pointer], products: Pointer, patch: Int, channel: Int, width: int
    ) -> None:
        """One vector of filters of one patch: down the columns, then along each row that is in the output."""
        patches, output, lanes = self.patches, self.output, code.lanes
        size, side, shrink = patches.size, patches.side, 2 if self.pooled else 1
        half_done = Pointer.on_stack(code, side * size * lanes)
        with code.loop(0, size) as column:
            origin = products + column * self._product_pitch
            for row, value in enumerate(self._back(origin, size * self._product_pitch)):
                (half_done + column * lanes + row * size * lanes).store(value)

        def row_of_patch(row: Int) -> list[Vec]:
            return self._values(at, self._back(half_done + row * (size * lanes), lanes), channel)

        top, left = (corner // shrink for corner in patches.corner(patch))
        with code.loop(0, (output.height - top).at_most(side // shrink)) as line:
            values = row_of_patch(line * shrink)
            if self.pooled:
                values = [a.max(b) for a, b in zip(values, row_of_patch(line * 2 + 1), strict=True)]
                values = [a.max(b) for a, b in zip(values[::2], values[1::2], strict=True)]
            self._store(at, values, (top + line, left), 1, channel, width)

    def _store(
        self,
        at: dict[str, Pointer],
        values: list[Vec],
        first: tuple[Int, Int],
        axis: int,
        channel: Int,
        width: int,
    ) -> None:
        """A run of pixels along an axis, as far as it lies in the output."""
        output = self.output
        extent, step = ((output.height, output.width), (output.width, 1))[axis]
        pixel, always_inside = first[0] * output.width + first[1], extent % len(values) or len(values)
        if self.patches.fetches and axis:  # for the next patch
            self.finish.prefetch(at, pixel + len(values), channel, len(values), 1, level=2)
        self.finish.store(at, values[:always_inside], pixel, channel, width, step)
        if rest := values[always_inside:]:
            with at["output"].code.when(first[axis] + always_inside < extent):
                self.finish.store(at, rest, pixel + always_inside * step, channel, width, step)
