"""The end of every product kernel: what happens to a tile of results on its way to memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from netlap_engine.backends.cpu.emit.functions import activate
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Bits, Index, Vec, dot
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.maps import Term, last_of
from netlap_engine.ops import Activation, Quantize

# The arguments that all of them share. Each but the output moves with the output's channel.
ENDS = ("bias", "scale", "shift", "residual", "twin", "output")


def biases(at: dict[str, Pointer], rows: int, channel: Index, width: int) -> list[Bits]:
    """Where a tile's sums start. "bias" is padded to whole vectors."""
    bias, code = at["bias"] + channel, at["bias"].code
    return [(bias + offset).load_bits(code.lanes) for offset, _ in code.vectors(width)] * rows


def label(kind: str, arithmetic: Arithmetic, finish: "Finish") -> str:
    """A kernel's name."""
    return f"{kind}{'' if arithmetic.name == 'fp32' else '_' + arithmetic.name}{finish.suffix}"


@dataclass(frozen=True)
class Ending:
    """Terms whose tensor 0 is the result so far. The others have a stride for pixels and one for channels."""

    terms: tuple[Term, ...]
    strides: tuple[tuple[int, int], ...]

    @property
    def kind(self) -> str:
        return "+".join(term.name for term in self.terms)

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(f"operand{index}" for index in range(len(self.strides)))

    def emit(self, at: dict[str, Pointer], value: Vec, pixel: Index, channel: Index, width: int) -> Vec:
        def read(number: int) -> Vec:
            if number == 0:
                return value
            strides = self.strides[number - 1]
            return (at[self.arguments[number - 1]] + dot((pixel, channel), strides)).load(width, strides[1])

        result = last_of(self.terms, 1 + len(self.strides), read)
        assert isinstance(result, Vec)
        return result


@dataclass(frozen=True)
class Sums:
    """Each result, times `share`, is added to its channel in a row of "sums" that only its task uses."""

    pitch: int
    share: float

    def begin(
        self, at: dict[str, Pointer], row: Index, channels: int, first: Index, count: int
    ) -> dict[str, Pointer]:
        """Clears the task's `count` channels from `first`, and returns the pointers for this row."""
        sums = at["sums"] + row * self.pitch
        for channel, width in sums.code.chunks(channels, count, first, first + count):
            (sums + channel).copy_from(None, width)
        return {**at, "sums": sums}

    def adding(self, sums: Pointer, results: Iterable[Vec], rows: int, width: int) -> Iterator[Vec]:
        """Passes a tile's results on, one by one."""
        totals: dict[int, Vec] = {}
        for (row, (offset, used)), value in zip(
            product(range(rows), sums.code.vectors(width)), results, strict=True
        ):
            totals[offset] = totals[offset] + value if row else value
            if row == rows - 1:
                (sums + offset).store(totals[offset].fma(self.share, (sums + offset).load(used)), used)
            yield value


@dataclass(frozen=True)
class Finish:
    """output = final(activation(x) + residual). Pitches are between pixels, and None for what is absent.

    The twin is a second copy of the output in another element type.
    """

    pitch: int
    activation: Activation | Quantize | None = None
    residual_pitch: int | None = None
    final: Activation | Ending | None = None
    twin_pitch: int | None = None
    sums: Sums | None = None

    @property
    def arguments(self) -> tuple[str, ...]:
        operands = self.final.arguments if isinstance(self.final, Ending) else ()
        return (*operands, *(["sums"] if self.sums else []), *ENDS)

    @property
    def suffix(self) -> str:
        first = (
            self.activation.kind if isinstance(self.activation, Activation) else self.activation and "round"
        )
        residual = None if self.residual_pitch is None else "add"
        twin = None if self.twin_pitch is None else "quantize"
        parts = first, residual, self.final and self.final.kind, twin, self.sums and "sum"
        return "".join(f"+{part}" for part in parts if part)

    def output_at(self, at: dict[str, Pointer], pixel: Index, channel: Index) -> Pointer:
        return at["output"] + (pixel * self.pitch + channel)

    def prefetch(
        self, at: dict[str, Pointer], pixel: Index, channel: Index, rows: int, width: int, level: int = 1
    ) -> None:
        """Ask for the memory that storing a tile will touch."""
        for name, pitch in (("output", self.pitch), ("residual", self.residual_pitch)):
            if pitch is not None:
                corner = at[name] + (pixel * pitch + channel)
                for row in range(rows):
                    for offset in range(0, width, corner.element.per_line):
                        (corner + (row * pitch + offset)).prefetch(level=level)

    def results(
        self,
        at: dict[str, Pointer],
        values: Sequence[Vec],
        pixel: Index,
        channel: Index,
        width: int,
        step: int = 1,
    ) -> Iterable[Vec]:
        """`values` are the vectors of pixels that are `step` apart, `width` channels each."""
        code = values[0].code
        results = activate(self.activation, values)
        if self.residual_pitch is not None:
            residual = at["residual"] + (pixel * self.residual_pitch + channel)
            places = code.places(len(values) // len(code.vectors(width)), width, step * self.residual_pitch)
            results = (
                value + (residual + offset).load(used)
                for value, (offset, used) in zip(results, places, strict=True)
            )
        if isinstance(ending := self.final, Ending):
            rows = range(len(values) // len(code.vectors(width)))
            spots = (
                (pixel + row * step, channel + i, used) for row in rows for i, used in code.vectors(width)
            )
            return (ending.emit(at, value, *spot) for value, spot in zip(results, spots, strict=True))
        return results if ending is None else activate(ending, list(results))

    def store(
        self,
        at: dict[str, Pointer],
        values: Sequence[Vec],
        pixel: Index,
        channel: Index,
        width: int,
        step: int = 1,
    ) -> None:
        code = values[0].code
        rows = len(values) // len(code.vectors(width))
        results = self.results(at, values, pixel, channel, width, step)
        if self.sums:
            results = self.sums.adding(at["sums"] + channel, results, rows, width)
        if self.twin_pitch is not None:
            results = list(results)
            twin = at["twin"] + (pixel * self.twin_pitch + channel)
            twin.store_each(results, code.places(rows, width, step * self.twin_pitch))
        self.output_at(at, pixel, channel).store_each(results, code.places(rows, width, step * self.pitch))
