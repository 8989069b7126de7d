"""Gathers and scatters: copies between a tensor of values and the places in a table that indices name."""

from collections.abc import Iterator
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit import lanes
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int
from netlap_engine.backends.cpu.kernels.strided import Axis, Strided


@dataclass(frozen=True)
class Indexed(Strided):
    """Visits the values. At each, the indices hold a position on each `chosen` axis, `apart` from the next.

    An index that is out of range counts as 0, and is left in that axis's word of "faults".
    A piece is a multiple of four vectors.
    """

    ARGUMENTS = ("values", "table", "indices", "faults")

    chosen: tuple[Axis, ...]  # of the table alone
    apart: int

    def pairs(
        self, at: dict[str, Pointer], lines: list[Pointer], start: Int
    ) -> Iterator[tuple[Pointer, Pointer, int]]:
        """Loops that give some of the values, their place in the table, and how many they are."""
        (values, table, indices), code = lines, at["table"].code
        if self.line.strides[2]:
            with code.loop(start, (start + self.piece).at_most(self.line.size)) as index:
                values, table, indices = self.line.moved(lines, index)
                yield values, self._chosen_in(table, indices, at["faults"]), 1
            return
        lines = [values, self._chosen_in(table, indices, at["faults"]), indices]
        for index, width in code.chunks(self.line.size, 4 * code.lanes, start, start + self.piece):
            for offset, used in code.vectors(width):
                values, table, _ = self.line.moved(lines, index + offset)
                yield values, table, used

    def _chosen_in(self, table: Pointer, indices: Pointer, faults: Pointer) -> Pointer:
        for number, axis in enumerate(self.chosen):
            index = (indices + number * self.apart).load_int()
            position = (index < 0).pick_int(index + axis.size, index)
            inside = position.within(axis.size)
            with table.code.when(~inside):
                (faults + number).store_int(index)
            table += inside.pick_int(position, 0) * axis.strides[0]
        return table


@dataclass(frozen=True)
class Gather(Indexed):
    @property
    def name(self) -> str:
        return "gather"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        for values, table, width in self.pairs(at, lines, start):
            lanes.write(values, lanes.read(table, width, self.line.strides[1]), width, self.line.strides[0])


@dataclass(frozen=True)
class Scatter(Indexed):
    """One task, since two indices may name one place."""

    reduction: str | None  # a kind of Binary

    @property
    def name(self) -> str:
        return f"scatter_{self.reduction}" if self.reduction else "scatter"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        stride = self.line.strides[1]
        for values, table, width in self.pairs(at, lines, start):
            value = lanes.read(values, width, self.line.strides[0])
            if self.reduction:
                value = lanes.combine(self.reduction, lanes.read(table, width, stride), value)
            lanes.write(table, value, width, stride)
