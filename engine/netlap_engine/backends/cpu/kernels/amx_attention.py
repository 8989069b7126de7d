"""Attention with both products in bf16 on AMX.

The results too are held with queries in the lanes, and turned at the end. Keys and values are bf16 copies,
with zeros up to whole runs; the values have a row for each of their columns.
"""

from dataclasses import dataclass

from llvmlite import ir

from netlap_engine.backends.cpu.elements import BFLOAT16
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.conversions import encode
from netlap_engine.backends.cpu.emit.functions import transposed
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I8, I32, Bits, Index, Int, Vec
from netlap_engine.backends.cpu.kernels.amx import SIDE, configure, transfer
from netlap_engine.backends.cpu.kernels.attention import QUERIES, Attend
from netlap_engine.rounding import round_up

RUN = 2 * SIDE  # values of k in one instruction
_ACROSS = QUERIES // SIDE  # registers of sums, which come first
_LEFT, _RIGHT = _ACROSS, _ACROSS + 1


@dataclass(frozen=True)
class AmxAttend(Attend):
    """`key_block` is a whole number of runs."""

    @property
    def name(self) -> str:
        return "attention_amx_bf16"

    @property
    def _areas(self) -> dict[str, int]:
        return super()._areas | {"shares": self.key_block // 2, "columns": self._pitch}

    def _begin(self, code: Code, at: dict[str, Pointer], top: Int, count: Int) -> None:
        code.may_estimate = True
        configure(code, [(SIDE, 64)] * (_RIGHT + _ACROSS))
        super()._begin(code, at, top, count)
        at["columns"].copy_from(None, QUERIES * self._pitch)

    def _turn(self, code: Code, rows: list[Pointer], panel: Pointer) -> None:
        """A lane holds two adjacent values of its query."""
        for k, used in code.chunks(self.depth, RUN):
            square = []
            for row in rows:
                halves = [
                    (row + (k + offset)).load(width) * self.scale for offset, width in code.vectors(used)
                ]
                square.append(Bits.joined(encode([*halves, code.vec(0)][:2], BFLOAT16)).to_vec())
            for index, column in enumerate(transposed(square)):
                (panel + (k // 2 + index) * QUERIES).store(column)

    def _score(self, code: Code, at: dict[str, Pointer], top: Int, first: Int) -> None:
        pitch, stop = self._strides("keys").row, (first + self.key_block).at_most(self.keys)
        with code.loop(first, stop, SIDE) as key:
            scores = at["scores"] + (key - first) * QUERIES
            _multiply(scores, at["keys"] + key * pitch, pitch, at["panel"], self.depth, adds=False)
        with code.loop(top, (top + QUERIES).at_most(self.queries), code.lanes) as query:
            highest = [(at["highest"] + (query - top)).load()] * 4  # to hide the latency
            for key, height in code.chunks(self.keys, len(highest), first, first + self.key_block, highest):
                places = [
                    at["scores"] + ((key - first + row) * QUERIES + query - top) for row in range(height)
                ]
                for row, score in enumerate(
                    self._masked(at, [each.load() for each in places], key, query, SIDE)
                ):
                    if len(self.operands) > 4:
                        places[row].store(score)
                    highest[row] = highest[row].at_least(score)
            (at["highest"] + (query - top)).store(highest[0].max(highest[1]).max(highest[2].max(highest[3])))

    def _exponentiate(self, code: Code, at: dict[str, Pointer], count: Int, keys: Index) -> None:
        with code.loop(code.int(keys) // 2, (code.int(keys) + (RUN - 1)) // RUN * SIDE) as pair:
            (at["shares"] + pair * QUERIES).copy_from(None, QUERIES)
        super()._exponentiate(code, at, count, keys)

    def _keep(self, at: dict[str, Pointer], powers: list[Vec], key: Int, query: Int) -> None:
        """A lane holds the shares of two adjacent keys."""
        place = at["shares"] + (key // 2 * QUERIES + query)
        rounded = [power.to_bits().viewed(I32).apply("add", 0x8000) for power in powers]
        if len(rounded) == 1:
            (only,) = rounded
            with_odd = place.load().to_bits().viewed(I32).apply("or_", only.apply("and_", -0x10000))
            place.store((key % 2).equals(0).choose(only.apply("lshr", 16), with_odd).to_vec())
        for index, (even, odd) in enumerate(zip(rounded[::2], rounded[1::2], strict=False)):
            (place + index * QUERIES).store(
                even.apply("lshr", 16).apply("or_", odd.apply("and_", -0x10000)).to_vec()
            )

    def _mix(self, code: Code, at: dict[str, Pointer], top: Int, first: Int, keys: Index) -> None:
        pitch = self._strides("values").row
        with code.when(first > 0), code.loop(0, self.width) as column:
            for offset, _ in code.vectors(QUERIES):
                place = at["columns"] + (column * QUERIES + offset)
                place.store(place.load() * (at["shrink"] + offset).load())
        with code.loop(0, self.width, SIDE) as column:
            values = at["values"] + (column * pitch + first)
            _multiply(at["columns"] + column * QUERIES, values, pitch, at["shares"], keys, adds=True)

    def _end(self, code: Code, at: dict[str, Pointer], top: Int, count: Int) -> None:
        code.call("llvm.x86.tilerelease", ir.VoidType())
        with code.loop(0, count, SIDE) as query, code.loop(0, round_up(self.width, SIDE), SIDE) as column:
            square = [(at["columns"] + ((column + row) * QUERIES + query)).load() for row in range(SIDE)]
            for row, values in enumerate(transposed(square)):
                (at["mixed"] + ((query + row) * self._pitch + column)).store(values)
        super()._end(code, at, top, count)


def _multiply(sums: Pointer, left: Pointer, pitch: int, panel: Pointer, depth: Index, adds: bool) -> None:
    """Sixteen rows of `left` with all queries."""
    code = sums.code
    for x in range(_ACROSS):
        if adds:
            transfer("tileloadd64", x, sums + x * SIDE, QUERIES)
        else:
            code.call("llvm.x86.tilezero", ir.VoidType(), I8(x))
    with code.loop(0, depth, RUN) as k:
        transfer("tileloadd64", _LEFT, left + k, pitch)
        for x in range(_ACROSS):
            transfer("tileloadd64", _RIGHT + x, panel + (k // 2 * QUERIES + x * SIDE), QUERIES)
            code.call("llvm.x86.tdpbf16ps", ir.VoidType(), I8(x), I8(_LEFT), I8(_RIGHT + x))
    for x in range(_ACROSS):
        transfer("tilestored64", x, sums + x * SIDE, QUERIES)
