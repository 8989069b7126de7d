"""Sums, products and extremes over any axes, and running sums along one."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit import lanes
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.lanes import Lanes
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Index, Int, Vec, dot
from netlap_engine.backends.cpu.kernels.strided import Axis, Strided

SUM_BLOCK = 512  # values that are added one after another; beyond that, rounding would grow with the count
IN_FLIGHT = 8  # vectors of partial results, so that none waits for the one before

_COMBINED_BY = {"sum": "add", "mean": "add", "prod": "mul"}


@dataclass(frozen=True)
class Reduction(Strided):
    """Combines the product of its sources over the `reduced` axes, and over the line if it is `along_line`.

    Otherwise a piece is at most IN_FLIGHT vectors.
    """

    kind: str
    reduced: tuple[Axis, ...]
    along_line: bool

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("output", "source", "factor")[: len(self.line.strides)]

    @property
    def name(self) -> str:
        return f"reduce_{self.kind}"

    @property
    def _binary(self) -> str:
        return _COMBINED_BY.get(self.kind, self.kind)

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        output, stride = lines[0], self.line.strides[0]
        if self.along_line:
            totals = self._nothing(lines, min(IN_FLIGHT, len(code.vectors(self.line.size))))
            for moved, width, partial in self._walk(lines, self.reduced, self.line, code.lanes, totals):
                for i, (offset, used) in enumerate(code.vectors(width)):
                    partial[i] = self._including(partial[i], self.line.moved(moved, offset), used)
            total = lanes.across_lanes(self._binary, lanes.combine_all(self._binary, totals))
            lanes.write(output, self._finished(total, output), 1)
            return
        for index, width in code.chunks(self.line.size, self.piece, start, start + self.piece):
            totals = self._across(self.line.moved(lines, index), code.vectors(width))
            for total, (offset, used) in zip(totals, code.vectors(width), strict=True):
                lanes.write(output + (index + offset) * stride, self._finished(total, output), used, stride)

    def _across(self, lines: list[Pointer], vectors: list[tuple[int, int]]) -> list[Lanes]:
        """In a piece of few vectors, several positions of the innermost axis have results of their own."""
        *outer, inner = self.reduced or (Axis(1, self.line.strides),)
        totals = self._nothing(lines, min(inner.size, IN_FLIGHT // len(vectors)) * len(vectors))
        for moved, count, partial in self._walk(lines, tuple(outer), inner, 1, totals, len(vectors)):
            for index in range(count * len(vectors)):
                way, (offset, used) = index // len(vectors), vectors[index % len(vectors)]
                places = self.line.moved(inner.moved(moved, way), offset)
                partial[index] = self._including(partial[index], places, used)
        return [lanes.combine_all(self._binary, totals[i :: len(vectors)]) for i in range(len(vectors))]

    def _walk(
        self,
        lines: list[Pointer],
        outer: tuple[Axis, ...],
        inner: Axis,
        unit: int,
        totals: list[Lanes],
        each: int = 1,
    ) -> Iterator[tuple[list[Pointer], int, list[Lanes]]]:
        """Loops that give the tensors at a chunk of `inner`, its length, and the results to add it to.

        In a whole chunk, every `unit` positions have `each` of the results.
        """
        code, sizes, chunk = lines[0].code, [axis.size for axis in outer], len(totals) // each * unit
        with (
            self._in_blocks(lines, math.prod(sizes), SUM_BLOCK, totals) as (first, stop, of_rows),
            code.loop(first, stop, 1, of_rows) as flat,
            self._in_blocks(lines, inner.size, SUM_BLOCK * chunk, of_rows) as (begin, end, partial),
        ):
            position = flat.digits(sizes)
            row = [line + dot(position, [axis.strides[i] for axis in outer]) for i, line in enumerate(lines)]
            for index, length in code.chunks(inner.size, chunk, begin, end, partial):
                yield inner.moved(row, index), length, partial

    @contextmanager
    def _in_blocks(
        self, lines: list[Pointer], count: int, block: int, totals: list[Lanes]
    ) -> Iterator[tuple[Index, Index, list[Lanes]]]:
        """Gives each block's bounds, and partial results of its own."""
        if count == 1 or self._binary != "add":
            yield 0, count, totals
            return
        with lines[0].code.loop(0, count, block, totals) as first:
            partial = self._nothing(lines, len(totals))
            yield first, (first + block).at_most(count), partial
            totals[:] = [lanes.combine("add", *pair) for pair in zip(partial, totals, strict=True)]

    def _nothing(self, lines: list[Pointer], count: int) -> list[Lanes]:
        return [lanes.constant(lines[1], lanes.neutral(self._binary, lines[1].element))] * count

    def _including(self, total: Lanes, places: list[Pointer], width: int) -> Lanes:
        fill = lanes.neutral(self._binary, places[1].element)
        sources = zip(places[1:], self.line.strides[1:], strict=True)
        values = (lanes.read(source, width, stride, fill) for source, stride in sources)
        return lanes.combine(
            self._binary, total, functools.reduce(functools.partial(lanes.combine, "mul"), values)
        )

    def _finished(self, total: Lanes, output: Pointer) -> Lanes:
        if self.kind != "mean":
            return total
        count = math.prod(axis.size for axis in self.reduced) * (self.line.size if self.along_line else 1)
        if isinstance(total, Vec):
            return total * (1 / count)
        return lanes.combine("div", total, lanes.constant(output, count))


@dataclass(frozen=True)
class RunningSum(Strided):
    """Sums along an axis that is not the line. A piece is one vector."""

    ARGUMENTS = ("output", "source")

    along: Axis
    exclusive: bool

    @property
    def name(self) -> str:
        return "running_sum"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        for index, width in code.chunks(self.line.size, self.piece, start, start + self.piece):
            total = [lanes.constant(lines[1], 0)]
            with code.loop(0, self.along.size, 1, total) as step:
                output, source = self.along.moved(self.line.moved(lines, index), step)
                before = total[0]
                total[0] = lanes.combine("add", before, lanes.read(source, width, self.line.strides[1]))
                lanes.write(output, before if self.exclusive else total[0], width, self.line.strides[0])
