"""Kernels over tensors of any rank and strides: element-wise work and copies, reductions, normalisations."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import BINARY, CHEAP, across_lanes, activate, exp
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Int, Vec, dot
from netlap_engine.backends.cpu.kernels.base import Kernel
from netlap_engine.ops import Activation
from netlap_engine.rounding import ceil_div

SUM_BLOCK = 512


@dataclass(frozen=True)
class Axis:
    size: int
    strides: tuple[int, ...]  # one for each tensor, in the order of the kernel's arguments


@dataclass(frozen=True)
class Strided(Kernel):
    """Visits every position of the `outer` axes, and there works along `line` in vectors.

    A long line may be cut into pieces; they count as an axis that comes before outer axis `pieces_at`.
    """

    outer: tuple[Axis, ...]
    line: Axis
    piece: int
    pieces_at: int
    per_task: int

    @property
    def _sizes(self) -> list[int]:
        sizes = [axis.size for axis in self.outer]
        sizes.insert(self.pieces_at, ceil_div(self.line.size, self.piece))
        return sizes

    @property
    def tasks(self) -> int:
        return ceil_div(math.prod(self._sizes), self.per_task)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        first = task * self.per_task
        with code.loop(first, (first + self.per_task).at_most(math.prod(self._sizes))) as unit:
            position = unit.digits(self._sizes)
            start = position.pop(self.pieces_at) * self.piece
            tensors = [
                at[name] + dot(position, [axis.strides[index] for axis in self.outer])
                for index, name in enumerate(self.arguments[: len(self.line.strides)])
            ]
            self.visit(code, at, tensors, start)

    @abstractmethod
    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        """Work on the piece that begins at `start` of each tensor's line."""


@dataclass(frozen=True)
class Map(Strided):
    """Starts from operand 0. Each step is an activation, or a BINARY operation with the next operand.

    A piece is a multiple of four vectors.
    """

    steps: tuple[Activation | str, ...]

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("output", *(f"operand{index}" for index in range(len(self.line.strides) - 1)))

    @property
    def name(self) -> str:
        return "+".join(step if isinstance(step, str) else step.kind for step in self.steps) or "copy"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        strides = self.line.strides
        if not self.steps and lines[0].element == lines[1].element:
            self._copy(code, lines[0], lines[1], start)
            return
        costly = any(isinstance(step, Activation) and step.kind not in CHEAP for step in self.steps)
        at_once = 4 if costly or lines[0].element.grid else 1
        for index, width in code.chunks(self.line.size, code.lanes * at_once, start, start + self.piece):
            vectors = code.vectors(width)
            operands = (
                [(line + (index + offset) * stride).load(used, stride) for offset, used in vectors]
                for line, stride in zip(lines[1:], strides[1:], strict=True)
            )
            values = next(operands)
            for step in self.steps:
                results = (
                    map(BINARY[step], values, next(operands))
                    if isinstance(step, str)
                    else activate(step, values)
                )
                values = list(results)
            places = [(offset * strides[0], used) for offset, used in vectors]
            (lines[0] + index * strides[0]).store_each(values, places, strides[0])

    def _copy(self, code: Code, target: Pointer, source: Pointer, start: Int) -> None:
        target_stride, stride = self.line.strides
        lanes = code.lanes * (4 // target.element.size if target_stride == stride == 1 else 1)
        for index, width in code.chunks(self.line.size, lanes, start, start + self.piece):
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
        lanes = code.lanes * 2 // output.element.size
        for index, width in code.chunks(self.line.size, lanes, start, start + self.piece):
            origins = (source + index + way * self.ways.strides[1] for way in range(ways))
            parts = [origin.load_bits(width).resized(lanes) for origin in origins]
            (output + index * ways).store_bits(Bits.interleaved(parts), width * ways)


@dataclass(frozen=True)
class Reduction(Strided):
    """Combines the source over the `reduced` axes, and over the line too if it is `along_line`."""

    ARGUMENTS = ("output", "source")

    kind: str
    reduced: tuple[Axis, ...]
    along_line: bool

    @property
    def name(self) -> str:
        return f"reduce_{self.kind}"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        (output, source), (output_stride, stride) = lines, self.line.strides
        combine, nothing = (BINARY["max"], -math.inf) if self.kind == "max" else (BINARY["add"], 0.0)
        sizes, strides = [axis.size for axis in self.reduced], [axis.strides[1] for axis in self.reduced]
        count = math.prod(sizes) * (self.line.size if self.along_line else 1)
        scale = 1 / count if self.kind == "mean" else 1.0

        @contextmanager
        def in_blocks(stop: int, step: int, totals: list[Vec]) -> Iterator[tuple[Int, list[Vec]]]:
            """Each block has partial results of its own, so that rounding does not grow with the count."""
            with code.loop(0, stop, step, totals) as first:
                partial = [code.vec(nothing)] * len(totals)
                yield first, partial
                totals[:] = map(combine, partial, totals)

        if self.along_line:
            total, step = [code.vec(nothing)], SUM_BLOCK * code.lanes
            with code.loop(0, math.prod(sizes), 1, total) as flat:
                line = source + dot(flat.digits(sizes), strides)
                with in_blocks(self.line.size, step, total) as (first, partial):
                    for index, width in code.chunks(self.line.size, code.lanes, first, first + step, partial):
                        partial[0] = combine((line + index * stride).load(width, stride, nothing), partial[0])
            output.store(across_lanes(total[0], combine) * scale, 1)
            return
        for index, width in code.chunks(self.line.size, self.piece, start, start + self.piece):
            vectors = code.vectors(width)
            totals = [code.vec(nothing)] * len(vectors)
            with (
                in_blocks(count, SUM_BLOCK, totals) as (first, partial),
                code.loop(first, (first + SUM_BLOCK).at_most(count), 1, partial) as flat,
            ):
                line = source + (dot(flat.digits(sizes), strides) + index * stride)
                for i, (offset, used) in enumerate(vectors):
                    partial[i] = combine((line + offset * stride).load(used, stride), partial[i])
            for value, (offset, used) in zip(totals, vectors, strict=True):
                (output + (index + offset) * output_stride).store(value * scale, used, output_stride)


@dataclass(frozen=True)
class WholeLines(Strided):
    """Kernels whose every result depends on its whole line. They work on a copy of it in scratch."""

    @property
    def scratch(self) -> int:
        return self.line.size

    def gather(self, at: dict[str, Pointer], source: Pointer, kind: str, fill: float) -> Vec:
        """Copy the line to scratch, and combine its values."""
        stride = self.line.strides[1]

        def fetch(index: Int, width: int) -> Vec:
            value = (source + index * stride).load(width, stride, fill)
            (at["scratch"] + index).store(value, width)
            return value

        return self.fold(source.code, kind, fill, fetch)

    def fold(self, code: Code, kind: str, nothing: float, term: Callable[[Int, int], Vec]) -> Vec:
        total = [code.vec(nothing)]
        for index, width in code.chunks(self.line.size, code.lanes, carry=total):
            total[0] = BINARY[kind](term(index, width), total[0])
        return across_lanes(total[0], BINARY[kind])

    def write(self, output: Pointer, result: Callable[[Int, int], Vec]) -> None:
        stride = self.line.strides[0]
        for index, width in output.code.chunks(self.line.size, output.code.lanes):
            (output + index * stride).store(result(index, width), width, stride)


@dataclass(frozen=True)
class Softmax(WholeLines):
    ARGUMENTS = ("output", "source")

    @property
    def name(self) -> str:
        return "softmax"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        largest = self.gather(at, lines[1], "max", -math.inf)

        def power(index: Int, width: int) -> Vec:
            value = exp((at["scratch"] + index).load(width, fill=-math.inf) - largest)
            (at["scratch"] + index).store(value, width)
            return value

        share = 1 / self.fold(code, "add", 0, power)
        self.write(lines[0], lambda index, width: (at["scratch"] + index).load(width) * share)


@dataclass(frozen=True)
class LayerNorm(WholeLines):
    ARGUMENTS = ("output", "source", "scale", "bias")

    epsilon: float

    @property
    def name(self) -> str:
        return "layer_norm"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        mean = self.gather(at, lines[1], "add", 0) * (1 / self.line.size)

        def square(index: Int, width: int) -> Vec:
            place = at["scratch"] + index
            place.store(place.load(width) - mean, width)
            centred = place.load(width)  # with zeros in the unused lanes
            return centred * centred

        factor = 1 / self.fold(code, "add", 0, square).fma(1 / self.line.size, self.epsilon).sqrt()

        def result(index: Int, width: int) -> Vec:
            centred, scale, bias = ((at[name] + index).load(width) for name in ("scratch", "scale", "bias"))
            return (centred * factor).fma(scale, bias)

        self.write(lines[0], result)
