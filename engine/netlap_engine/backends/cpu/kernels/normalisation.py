"""Kernels whose every result depends on its whole line."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.emit import lanes
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import exp_of_negative, in_lockstep
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int, Vec
from netlap_engine.backends.cpu.kernels.strided import Strided

AT_ONCE = 4  # vectors, each with a partial result of its own

Places = list[tuple[Int, int]]  # for each of a few vectors, its position in the line and its lanes in use


@dataclass(frozen=True)
class WholeLines(Strided):
    """They make several passes, so a line that is scattered, or not float32, is first copied to scratch."""

    @property
    def scratch(self) -> int:
        return self.line.size

    def adjacent(self, at: dict[str, Pointer], source: Pointer) -> Pointer:
        if self.line.strides[1] == 1 and source.element == FLOAT32:
            return source
        at["scratch"].copy_from(source, self.line.size, self.line.strides[1])
        return at["scratch"]

    def places(self, code: Code, carry: list[Vec] | None = None) -> Iterator[Places]:
        for index, width in code.chunks(self.line.size, AT_ONCE * code.lanes, carry=carry):
            yield [(index + offset, used) for offset, used in code.vectors(width)]

    def fold(self, code: Code, kind: str, step: Callable[[Places, list[Vec]], list[Vec]]) -> Vec:
        """`step` gives the partial results that include those places; `kind` combines them in the end."""
        totals = [code.vec(lanes.neutral(kind, FLOAT32))] * min(AT_ONCE, len(code.vectors(self.line.size)))
        for places in self.places(code, totals):
            totals[: len(places)] = step(places, totals[: len(places)])
        total = lanes.across_lanes(kind, lanes.combine_all(kind, totals))
        assert isinstance(total, Vec)
        return total

    def write(self, output: Pointer, result: Callable[[Int, int], Vec]) -> None:
        stride = self.line.strides[0]
        for places in self.places(output.code):
            for index, used in places:
                (output + index * stride).store(result(index, used), used, stride)


@dataclass(frozen=True)
class Softmax(WholeLines):
    ARGUMENTS = ("output", "source")

    @property
    def name(self) -> str:
        return "softmax"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        source, powers = self.adjacent(at, lines[1]), at["scratch"]

        def values(places: Places) -> list[Vec]:
            return [(source + index).load(used, fill=-math.inf) for index, used in places]

        def larger(places: Places, totals: list[Vec]) -> list[Vec]:
            """It may pass over a NaN, which the sum then meets."""
            return list(map(Vec.at_least, totals, values(places)))

        largest = self.fold(code, "max", larger)

        def add_powers(places: Places, totals: list[Vec]) -> list[Vec]:
            results = list(in_lockstep(exp_of_negative, [value - largest for value in values(places)]))
            for result, (index, used) in zip(results, places, strict=True):
                (powers + index).store(result, used)
            return list(map(Vec.__add__, totals, results))

        share = 1 / self.fold(code, "add", add_powers)
        self.write(lines[0], lambda index, used: (powers + index).load(used) * share)


@dataclass(frozen=True)
class LayerNorm(WholeLines):
    ARGUMENTS = ("output", "source", "scale", "bias")

    epsilon: float
    centred: bool

    @property
    def name(self) -> str:
        return "layer_norm" if self.centred else "rms_norm"

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        source, share = self.adjacent(at, lines[1]), 1 / self.line.size

        def add_values(places: Places, totals: list[Vec]) -> list[Vec]:
            return [total + (source + i).load(used) for total, (i, used) in zip(totals, places, strict=True)]

        mean = self.fold(code, "add", add_values) * share if self.centred else None

        def centred(index: Int, used: int) -> Vec:
            value = (source + index).load(used)
            return value if mean is None else (value - mean).keeping(used, 0)

        def add_squares(places: Places, totals: list[Vec]) -> list[Vec]:
            values = (centred(*place) for place in places)
            return [value.fma(value, total) for value, total in zip(values, totals, strict=True)]

        factor = 1 / self.fold(code, "add", add_squares).fma(share, self.epsilon).sqrt()

        def result(index: Int, used: int) -> Vec:
            scale, bias = ((at[name] + index).load(used) for name in ("scale", "bias"))
            return (centred(index, used) * factor).fma(scale, bias)

        self.write(lines[0], result)
