"""Element-wise work and copies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netlap_engine import ops
from netlap_engine.backends.cpu.emit import lanes
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import CHEAP, activation_of, transposed
from netlap_engine.backends.cpu.emit.lanes import Lanes
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Int, Vec
from netlap_engine.backends.cpu.kernels.strided import Axis, Strided
from netlap_engine.graph import Op


@dataclass(frozen=True)
class Term:
    """An Activation, Binary, Cast or Where. Its operands are numbered: the tensors, then earlier terms."""

    op: Op
    operands: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.op.kind if isinstance(self.op, ops.Activation | ops.Binary) else self.op.type.lower()

    def emit(self, first: Lanes, *others: Lanes) -> Lanes:
        match self.op:
            case ops.Activation():
                assert isinstance(first, Vec)
                return activation_of(self.op, first)
            case ops.Binary():
                return lanes.combine(self.op.kind, first, *others)
            case ops.Cast():
                return lanes.cast(first, self.op.dtype)
        return lanes.is_true(first).choose(*others)


def last_of(terms: Sequence[Term], tensors: int, read: Callable[[int], Lanes]) -> Lanes:
    """Each tensor is read only when it is needed, which spares registers."""
    values: dict[int, Lanes] = {}

    def value(number: int) -> Lanes:
        if number not in values:
            values[number] = read(number)
        return values[number]

    for number, term in enumerate(terms, tensors):
        values[number] = term.emit(*map(value, term.operands))
    return value(tensors + len(terms) - 1)


def in_a_row(steps: Sequence[Op | str], tensors: int) -> tuple[Term, ...]:
    """Start from the first tensor. Each step is of one operand, or a kind of Binary with the next tensor."""
    others = iter(range(1, tensors))
    return tuple(
        Term(ops.Binary(step), (last, next(others))) if isinstance(step, str) else Term(step, (last,))
        for last, step in zip([0, *range(tensors, tensors + len(steps))], steps, strict=False)
    )


@dataclass(frozen=True)
class Map(Strided):
    """Stores the last term or, without any, its one operand. A piece is a multiple of four vectors."""

    terms: tuple[Term, ...]

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("output", *(f"operand{index}" for index in range(len(self.line.strides) - 1)))

    @property
    def name(self) -> str:
        return "+".join(term.name for term in self.terms) or "copy"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        (output, *operands), (output_stride, *strides) = lines, self.line.strides
        if not self.terms and output.element == operands[0].element:
            self._copy(code, output, operands[0], start)
            return
        costly = any(isinstance(term.op, ops.Activation) and term.name not in CHEAP for term in self.terms)
        at_once = 4 if costly or len(self.terms) > 3 or output.element.size == 1 else 1
        for index, width in code.chunks(self.line.size, code.lanes * at_once, start, start + self.piece):
            for offset, used, vectors in code.runs(width):
                places = [
                    line + (index + offset) * step for line, step in zip(operands, strides, strict=True)
                ]
                with code.widened(vectors):
                    result = self._evaluate(places, used)
                lanes.write(output + (index + offset) * output_stride, result, used, output_stride)

    def _evaluate(self, places: list[Pointer], width: int) -> Lanes:
        strides = self.line.strides[1:]
        return last_of(
            self.terms, len(places), lambda index: lanes.read(places[index], width, strides[index])
        )

    def _copy(self, code: Code, target: Pointer, source: Pointer, start: Int) -> None:
        target_stride, stride = self.line.strides
        count = code.lanes * (max(1, 4 // target.element.size) if target_stride == stride == 1 else 1)
        for index, width in code.chunks(self.line.size, count, start, start + self.piece):
            bits = (source + index * stride).load_bits(width, stride)
            (target + index * target_stride).store_bits(bits, width, target_stride)


@dataclass(frozen=True)
class Interleave(Strided):
    """A copy that takes one value from each of a few lines in turn."""

    ARGUMENTS = ("output", "source")

    ways: Axis

    @property
    def name(self) -> str:
        return "interleave"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        (output, source), ways = lines, self.ways.size
        count = code.lanes * 2 // output.element.size
        for index, width in code.chunks(self.line.size, count, start, start + self.piece):
            origins = (source + index + way * self.ways.strides[1] for way in range(ways))
            parts = [origin.load_bits(width).resized(count) for origin in origins]
            (output + index * ways).store_bits(Bits.interleaved(parts), width * ways)


@dataclass(frozen=True)
class Transposing(Strided):
    """A copy whose source is adjacent along `line`, and its output `across`. Squares turn in registers."""

    ARGUMENTS = ("output", "source")

    across: Axis

    @property
    def name(self) -> str:
        return "copy"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        for row, height in code.chunks(self.across.size, code.lanes):
            for column, width in code.chunks(self.line.size, code.lanes, start, start + self.piece):
                output, source = self.line.moved(self.across.moved(lines, row), column)
                rows = [(source + index * self.across.strides[1]).load(width) for index in range(height)]
                columns = transposed(rows + rows[:1] * (code.lanes - height))[:width]
                output.store_each(columns, [(index * self.line.strides[0], height) for index in range(width)])
