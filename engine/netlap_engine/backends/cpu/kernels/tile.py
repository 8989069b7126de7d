"""The register tile at the heart of every matrix product: sums[row][vector] += a[row][k] * b[k][vector].

Rows are pixels and columns are output channels. `b` is a panel: for each k, one row of the tile's width.
With two vectors of four lanes, the weights of filters 0-7 lie as
    w0[0] w1[0] .. w7[0] | w0[1] w1[1] .. w7[1] | ...
and the panel of filters 8-15 follows, so that the inner loop reads memory straight through.
A step of k is one value, or as many as the arithmetic packs into one instruction.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Index, Int
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.rounding import ceil_div

UNROLL = 4  # steps of k in one turn of the inner loop; also NEON's lanes


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int  # a whole number of vectors

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def fits(arithmetic: Arithmetic, rows: int, vectors: int) -> bool:
    """Whether the sums, one row of the panel and the values from `a` all stay in registers."""
    isa, products = arithmetic.isa, arithmetic.instructions - 1  # unfused products need registers too
    if isa.registers >= 32:  # with this many, LLVM loads the panel's next row a step early
        others = 2 * vectors + (rows if isa.multiplies_by_lane else 0) + 3 * products
        others = max(others, 8) if arithmetic.pack > 1 else others  # and the constants of requantising
    elif isa.multiplies_by_lane:
        others = vectors + rows + 2 + 2 * products
    else:
        others = max(vectors + 1 + products, 4) if isa.has_fma else 8
    return rows * vectors + others <= isa.registers


@dataclass(frozen=True)
class Prefetch:
    """A stream of memory that the inner loop asks for as it goes, `step` elements for each step of k."""

    start: Pointer
    step: int

    @classmethod
    def share(cls, next_panel: Pointer, row: int, tiles: int, index: Int, depth: Index) -> "Prefetch":
        """Each of the tiles that use one panel fetches its share of the next, whose rows are `row` long."""
        step = ceil_div(row, tiles)
        return cls(next_panel + index * depth * step, step)

    def emit(self, ahead: Pointer, steps: int = UNROLL) -> None:
        for offset in range(0, self.step * steps, ahead.element.per_line):
            (ahead + offset).prefetch(level=2)


def accumulate(
    arithmetic: Arithmetic, sums: list[Bits], rows: int, lefts: Iterable[Bits], panel_row: Pointer
) -> None:
    """One step of k. `lefts` makes each row's operand only when it is needed, which spares registers."""
    vectors = len(sums) // rows
    rights = [arithmetic.right(panel_row + i * arithmetic.lanes * arithmetic.pack) for i in range(vectors)]
    for row, left in enumerate(lefts):
        for index, right in enumerate(rights, row * vectors):
            sums[index] = arithmetic.add_product(left, right, sums[index])


def broadcast(arithmetic: Arithmetic, values: Pointer) -> Bits:
    if arithmetic.isa.architecture == "riscv64":  # its multiply-adds take a scalar register
        return values.load_bits(arithmetic.lanes, stride=0)
    return arithmetic.spread(_steps(arithmetic, values, 1), 0)


def _steps(arithmetic: Arithmetic, values: Pointer, count: int) -> Bits:
    """The left operands of adjacent steps. For NEON, LLVM must see each as one scalar from the start."""
    if arithmetic.isa.is_x86 or arithmetic.pack == 1:
        return values.load_bits(count * arithmetic.pack)
    return values.load_units(count, arithmetic.unit)


def multiply(
    code: Code,
    arithmetic: Arithmetic,
    sums: list[Bits],
    *,
    rows: int,
    a: Pointer,
    a_pitch: int,
    b: Pointer,
    b_pitch: int,
    depth: Index,
    ragged: bool,
    prefetches: Sequence[Prefetch] = (),
    a_step: int = 1,
) -> None:
    """Add `depth` steps to `sums`. Unless it is `ragged`, the depth is a multiple of UNROLL."""
    whole, pack = depth - depth % UNROLL if ragged else depth, arithmetic.pack * a_step
    streams = [(a, pack), (b, b_pitch), *((each.start, each.step) for each in prefetches)]
    with code.walk(whole, UNROLL, streams, sums) as (left, right, *fetched):
        for prefetch, place in zip(prefetches, fetched, strict=True):
            prefetch.emit(place)
        by_lane = range(rows if code.isa.multiplies_by_lane and a_step == 1 else 0)
        quads = [_steps(arithmetic, left + row * a_pitch, UNROLL) for row in by_lane]
        for step in range(UNROLL):
            if quads:
                lefts = (arithmetic.spread(quad, step) for quad in quads)
            else:
                lefts = (broadcast(arithmetic, left + (row * a_pitch + step * pack)) for row in range(rows))
            accumulate(arithmetic, sums, rows, lefts, right + step * b_pitch)
    if ragged:
        with code.loop(whole, depth, 1, sums) as k:
            lefts = (broadcast(arithmetic, a + k * pack + row * a_pitch) for row in range(rows))
            accumulate(arithmetic, sums, rows, lefts, b + k * b_pitch)
