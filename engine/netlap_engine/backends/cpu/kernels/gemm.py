"""Matrix product, which is also convolution, dense layers and attention.

A 1x1 convolution reads its pixels where they lie. Any other first gathers the windows of a block of pixels
into scratch, which costs one vector copy for as many multiply-adds as there are filters.
"""

import math
from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Index, Int, dot
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import Kernel, pitch_for
from netlap_engine.backends.cpu.kernels.finish import Finish, biases, label
from netlap_engine.backends.cpu.kernels.left_rows import Gather, Prologue
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Prefetch, Tile, multiply
from netlap_engine.rounding import ceil_div


@dataclass(frozen=True)
class Batch:
    """An axis of independent products (groups, or heads), and how far each operand moves along it."""

    count: int
    a: int
    b: int
    output: int
    channel: int = 0  # for the other ENDS


@dataclass(frozen=True)
class Blocking:
    """A task takes `rows` x `columns` of the result, `depth` steps of k at a time. All are whole tiles."""

    tile: Tile
    rows: int
    columns: int
    depth: int
    fetches_rows: bool = False  # worth it when the left matrix is too large to be in cache already
    waits_in_output: bool = False  # where a float32 output holds the totals between passes; else in scratch


@dataclass(frozen=True)
class Block:
    """One task's part of the result, and where the left matrix's row `top` is."""

    top: Int
    bottom: Int
    left: Int
    right: Int
    a: Pointer


@dataclass(frozen=True)
class Gemm(Kernel):
    """output (rows x columns) = finish(bias + a (rows x depth) b (depth x columns)), with `depth` in steps.

    `b` is read in whole vectors, so it must be padded to them.
    """

    arithmetic: Arithmetic
    rows: int
    columns: int
    depth: int
    a: int | Gather | Prologue  # the pitch of its rows, or how to make them
    b_pitch: int  # from one k to the next
    b_panel: int  # from one panel to the next
    blocking: Blocking
    finish: Finish
    batches: tuple[Batch, ...] = ()

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("a", *(self.a.arguments if isinstance(self.a, Prologue) else ()), "b", *self.finish.arguments)

    @property
    def name(self) -> str:
        return label(f"{self._kind}_{self.blocking.tile}", self.arithmetic, self.finish)

    @property
    def _kind(self) -> str:
        return "gemm" if isinstance(self.a, int) else f"{self.a.name}_gemm"

    @property
    def _grid(self) -> list[int]:
        """Neighbouring tasks share rows of `a`."""
        blocks = ceil_div(self.rows, self.blocking.rows), ceil_div(self.columns, self.blocking.columns)
        return [blocks[0], *(batch.count for batch in self.batches), blocks[1]]

    @property
    def tasks(self) -> int:
        return math.prod(self._grid)

    @property
    def _row_length(self) -> int:
        """Of the left matrix as it lies in memory."""
        return self.depth * self.arithmetic.pack

    @property
    def _rows_below(self) -> int:
        """Rows of the left matrix that a block needs after its own."""
        return 0

    @property
    def _a_pitch(self) -> int:
        gathered = pitch_for(self._row_length, self.arithmetic.inputs)
        return self.a if isinstance(self.a, int) else gathered

    @property
    def _in_one_pass(self) -> bool:
        return self.blocking.depth >= self.depth

    @property
    def _waiting_words(self) -> int:
        waits = not self._in_one_pass and not self.blocking.waits_in_output
        return self.blocking.rows * pitch_for(self.blocking.columns) if waits else 0

    @property
    def scratch(self) -> int:
        gathered = 0 if isinstance(self.a, int) else (self.blocking.rows + self._rows_below) * self._a_pitch
        return self._waiting_words + self.arithmetic.inputs.words(gathered)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        blocking = self.blocking
        row_block, *batch, column_block = task.digits(self._grid)
        at = self._of_batch(at, batch)
        top, left = row_block * blocking.rows, column_block * blocking.columns
        bottom, right = (top + blocking.rows).at_most(self.rows), left + blocking.columns
        if sums := self.finish.sums:
            at = sums.begin(at, row_block, self.columns, left, blocking.columns)
        if not isinstance(self.a, int):
            a = (at["scratch"] + self._waiting_words).to(self.arithmetic.operand(at["a"].element))
            with code.loop(top, bottom + self._rows_below) as pixel:
                row = a + (pixel - top) * self._a_pitch
                self.a.emit(code, at, pixel, row, self._row_length)
        else:
            a = at["a"] + top * self.a
        self._multiply(code, at, Block(top, bottom, left, right, a))

    def _multiply(self, code: Code, at: dict[str, Pointer], block: Block) -> None:
        blocking, tile, pack = self.blocking, self.blocking.tile, self.arithmetic.pack
        tiles = ceil_div(min(blocking.rows, self.rows), tile.rows)
        with code.loop(0, self.depth, blocking.depth) as k:
            depth = self.depth if self._in_one_pass else (self.depth - k).at_most(blocking.depth)
            for column, width in code.chunks(self.columns, tile.columns, block.left, block.right):
                upcoming = self._next_panel(at["b"], column, k, block.left, block.right.at_most(self.columns))
                for row, height in code.chunks(self.rows, tile.rows, block.top, block.bottom):
                    rows = block.a + ((row - block.top) * self._a_pitch + k * pack)
                    turn = (row - block.top) // tile.rows
                    prefetches = [
                        Prefetch.share(upcoming, tile.columns * pack, tiles, turn, depth),
                        *self._next_rows(rows, k, (column - block.left) // tile.columns),
                    ]
                    self._tile(code, at, block, (row, column, k), (height, width, depth), rows, prefetches)

    def _of_batch(self, at: dict[str, Pointer], batch: list[Int]) -> dict[str, Pointer]:
        moved = dict(at)
        for name in self.arguments:
            moved[name] += dot(batch, [getattr(axis, name, axis.channel) for axis in self.batches])
        return moved

    def _panel(self, b: Pointer, column: Int, k: Index) -> Pointer:
        return b + (column // self.blocking.tile.columns * self.b_panel + k * self.b_pitch)

    def _next_panel(self, b: Pointer, column: Int, k: Int, left: Int, right: Int) -> Pointer:
        """The one to the right; after the last, the first at the next depth; after that, the next task's.

        Dense layers run at the speed of memory; no other way of prefetching was faster.
        """
        beside = column + self.blocking.tile.columns
        if self._in_one_pass:
            return self._panel(b, beside, 0)
        deeper = k + self.blocking.depth
        wrapped = self._panel(b, left, deeper).if_else(deeper < self.depth, self._panel(b, beside, 0))
        return self._panel(b, beside, k).if_else(beside < right, wrapped)

    def _next_rows(self, rows: Pointer, k: Int, panel: Int) -> list[Prefetch]:
        """While a tile meets each panel, it fetches a few of the rows in its place in the next block."""
        if not isinstance(self.a, int) or not self.blocking.fetches_rows:
            return []
        blocking, tile, pack = self.blocking, self.blocking.tile, self.arithmetic.pack
        count = ceil_div(tile.rows, ceil_div(min(blocking.columns, self.columns), tile.columns))
        goes_deeper = k + blocking.depth < self.depth
        jump = goes_deeper.pick_int(blocking.depth * pack, blocking.rows * self.a - k * pack)
        first = rows + (jump + (panel * count).at_most(tile.rows - count) * self.a)
        return [Prefetch(first + row * self.a, pack) for row in range(count)]

    def _tile(
        self,
        code: Code,
        at: dict[str, Pointer],
        block: Block,
        position: tuple[Int, Int, Int],
        size: tuple[int, int, Index],
        a: Pointer,
        prefetches: list[Prefetch],
    ) -> None:
        """One tile over one block of depth."""
        (row, column, k), (height, width, depth), arithmetic = position, size, self.arithmetic
        if self.blocking.waits_in_output:
            assert at["output"].element == arithmetic.totals == FLOAT32
            waiting, pitch = self.finish.output_at(at, row, column), self.finish.pitch
        else:
            pitch = pitch_for(self.blocking.columns)
            waiting = at["scratch"].to(arithmetic.totals) + ((row - block.top) * pitch + column - block.left)
        places = code.places(height, width, pitch)

        def start() -> list[Bits]:
            totals = biases(at, height, column, width)
            if not self._in_one_pass:
                with code.when(k > 0, totals):
                    totals[:] = [
                        (waiting + place).load_bits(used).resized(code.lanes) for place, used in places
                    ]
            return totals

        with arithmetic.summing(code, height, width, start) as sums:
            self.finish.prefetch(at, row, column, height, width)  # so that the tile's end does not wait
            multiply(
                code,
                arithmetic,
                sums,
                rows=height,
                a=a,
                a_pitch=self._a_pitch,
                b=self._panel(at["b"], column, k),
                b_pitch=self.b_pitch,
                depth=depth,
                ragged=self.depth % UNROLL > 0,
                prefetches=prefetches,
            )

        if self._in_one_pass:
            self.finish.store(at, arithmetic.values(sums, width, at, column), row, column, width)
            return
        unfinished = k + depth < self.depth
        with code.when(unfinished):
            for total, (place, used) in zip(sums, places, strict=True):
                (waiting + place).store_bits(total, used)
        with code.when(~unfinished):
            self.finish.store(at, arithmetic.values(sums, width, at, column), row, column, width)
