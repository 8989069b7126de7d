"""The matrix product on Intel's AMX, whose eight tile registers each hold 16 rows of 64 bytes.

One instruction does 16 steps of the dot-product arithmetic for 16 x 16 results, on panels laid out just as
for vectors. Four tiles hold a 32 x 32 block of sums, two the left operand and two the right.

Rows are read in sixteens and depth in whole runs, so the left matrix needs room after it; what lies there
reaches no result that is stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from netlap_engine.backends.cpu.elements import INT8
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I8, I64, Bits, Int
from netlap_engine.backends.cpu.kernels.gemm import Block, Gemm
from netlap_engine.backends.cpu.kernels.tile import Prefetch, Tile
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div

SIDE = 16
TILE = Tile(2 * SIDE, 2 * SIDE)
_LEFT, _RIGHT = 4, 6  # the first register of each; the sums are in 0 to 3
_LONG_ROW = 64  # steps


def run_length(depth: int) -> int:
    """Steps in one instruction: the depth cut into the fewest equal runs."""
    return ceil_div(depth, ceil_div(depth, SIDE))


def slabs_of(window: Window, channels: int, pack: int) -> int:
    """The rows of taps that can be gathered once for all windows, or 1. That gains 6 to 14% on ResNets."""
    steps, rest = divmod(window.kernel[1] * channels, pack)
    in_whole_runs = not rest and steps % run_length(steps) == 0 and run_length(steps) >= SIDE * 3 // 4
    return window.kernel[0] if window.stride[0] == 1 and in_whole_runs else 1


@dataclass(frozen=True)
class AmxGemm(Gemm):
    """The depth is done in one pass.

    AMX multiplies so fast that gathering whole windows would cost a third as much again. So where a window
    moves down one row at a time, `a` gathers only its top row of taps: the others are those of the pixels
    below, `slab_rows` further on in the left matrix. The depth of each such slab is a whole number of runs.
    """

    slabs: int = 1
    slab_rows: int = 0

    @property
    def _row_length(self) -> int:
        return self.depth // self.slabs * self.arithmetic.pack

    @property
    def _rows_below(self) -> int:
        return (self.slabs - 1) * self.slab_rows

    @property
    def name(self) -> str:
        return f"{self._kind}_amx_{self.arithmetic.precision}{self.finish.suffix}"

    def _multiply(self, code: Code, at: dict[str, Pointer], block: Block) -> None:
        """A block of sums is finished while the next is multiplied, since the two use different units."""
        run = run_length(self.depth // self.slabs)
        configure(code, [(SIDE, 64)] * 4 + [(SIDE, 4 * run)] * 2 + [(run, 64)] * 2)
        totals = Pointer.on_stack(code, TILE.rows * TILE.columns).to(self.arithmetic.totals)
        for column, width in code.chunks(self.columns, TILE.columns, block.left, block.right):
            with code.loop(block.top, block.bottom + TILE.rows, TILE.rows) as row:
                is_tall = row + SIDE < block.bottom
                cases = [(2, is_tall), (1, (row < block.bottom) & ~is_tall)]
                for high, applies in cases:
                    with code.when(applies):
                        self._sum(code, at, block, row, column, high, width)
                with code.when(row > block.top):
                    self._finish(code, at, totals, row - TILE.rows, column, width)
                for high, applies in cases:
                    with code.when(applies):
                        for y, x in _quarters(high, width):
                            place = totals + SIDE * (y * TILE.columns + x)
                            transfer("tilestored64", 2 * y + x, place, TILE.columns)
        code.call("llvm.x86.tilerelease", ir.VoidType())

    def _sum(
        self, code: Code, at: dict[str, Pointer], block: Block, row: Int, column: Int, high: int, width: int
    ) -> None:
        pack, slab_depth, pitch = self.arithmetic.pack, self.depth // self.slabs, self._a_pitch
        run = run_length(slab_depth)
        instruction = "llvm.x86.tdpbusd" if self.arithmetic.totals.is_integer else "llvm.x86.tdpbf16ps"
        a, panel = block.a + (row - block.top) * pitch, self._panel(at["b"], column, 0)
        tiles, turn = ceil_div(min(self.blocking.rows, self.rows), TILE.rows), (row - block.top) // TILE.rows
        prefetch = Prefetch.share(panel + self.b_panel, self.b_pitch, tiles, turn, self.depth)
        # Long rows pass through L1 with a hint that they will not be used again, so that the panel stays.
        load_left = "tileloaddt164" if self.depth >= _LONG_ROW else "tileloadd64"
        for y, x in _quarters(high, width):
            transfer("tileloadd64", 2 * y + x, at["bias"] + (column + SIDE * x), 0)
        with code.loop(0, self.slabs) as slab, code.loop(0, slab_depth, run) as within:
            k, left = slab * slab_depth + within, a + (slab * (self.slab_rows * pitch) + within * pack)
            for y, x in _quarters(high, width):
                if x == 0:
                    transfer(load_left, _LEFT + y, left + y * SIDE * pitch, pitch)
                if y == 0:
                    transfer(
                        "tileloadd64", _RIGHT + x, panel + (k * self.b_pitch + x * SIDE * pack), self.b_pitch
                    )
                code.call(instruction, ir.VoidType(), I8(2 * y + x), I8(_LEFT + y), I8(_RIGHT + x))
            prefetch.emit(prefetch.start + k * prefetch.step, run)

    def _finish(
        self, code: Code, at: dict[str, Pointer], totals: Pointer, top: Int, column: Int, width: int
    ) -> None:
        for row, height in code.chunks(self.rows, 4, top, top + TILE.rows):
            first = totals + (row - top) * TILE.columns
            sums = [(first + place).load_bits(SIDE) for place, _ in code.places(height, width, TILE.columns)]
            self.finish.prefetch(at, row + TILE.rows, column, height, width)
            self.finish.store(at, self.arithmetic.values(sums, width, at, column), row, column, width)


def _quarters(high: int, width: int) -> list[tuple[int, int]]:
    return [(y, x) for y in range(high) for x in range(ceil_div(width, SIDE))]


def transfer(instruction: str, register: int, memory: Pointer, pitch: int) -> Any:
    row_bytes = I64(pitch * memory.element.size)
    return memory.code.call(f"llvm.x86.{instruction}", ir.VoidType(), I8(register), memory.ir, row_bytes)


def configure(code: Code, shapes: Sequence[tuple[int, int]]) -> None:
    """For each register, its rows and the bytes in each."""
    settings = bytearray(64)
    settings[0] = 1  # the palette
    for register, (rows, length) in enumerate(shapes):
        settings[16 + 2 * register], settings[48 + register] = length, rows
    place = Pointer.on_stack(code, 16).to(INT8)
    place.store_bits(Bits(code, ir.Constant(ir.VectorType(I8, 64), list(settings))))
    code.call("llvm.x86.ldtilecfg", ir.VoidType(), place.ir)
