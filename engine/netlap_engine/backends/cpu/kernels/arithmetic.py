"""The ways of multiplying and summing. Every product kernel is written once, in terms of these.

One step adds `pack` products to each lane of a sum. The left operand is `pack` adjacent values, the same in
every lane; the right one has each filter's `pack` weights side by side.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from llvmlite import ir

from netlap_engine.backends.cpu.elements import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT32, Element
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.conversions import decode
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import BF16, F16, F32, I8, I16, I32, Bits, Index, Vec
from netlap_engine.backends.cpu.isa import InstructionSet
from netlap_engine.rounding import ceil_div


@dataclass(frozen=True)
class Arithmetic:
    """Float32 multiply-adds. Weights of 16 bits are widened as they are loaded."""

    isa: InstructionSet
    weights: Element = FLOAT32

    pack: ClassVar[int] = 1
    inputs: ClassVar[Element] = FLOAT32  # of the left operand, in memory
    totals: ClassVar[Element] = FLOAT32
    instructions: ClassVar[int] = 1  # in one step of one sum
    longest_sum: ClassVar[int] = 1 << 62  # steps, before its rounding errors grow too large

    @property
    def name(self) -> str:
        return "fp32" if self.weights == FLOAT32 else f"{self.precision}-weights"

    @property
    def lanes(self) -> int:
        """Filters in one sum."""
        return self.isa.lanes

    @property
    def has_amx(self) -> bool:
        """Whether the CPU's tile registers can do these steps too."""
        return self.isa.has("amx-tile") and self.pack > 1

    @property
    def precision(self) -> str:
        return {FLOAT32: "fp32", FLOAT16: "fp16", BFLOAT16: "bf16", INT8: "int8"}[self.weights]

    @property
    def unit(self) -> Any:
        """The integer type that holds the left operand of one step."""
        return ir.IntType(8 * self.inputs.size * self.pack)

    def operand(self, source: Element) -> Element:
        """What a tensor must be turned into to be the left operand."""
        return replace(self.inputs, grid=source.grid) if self.inputs.is_integer else self.inputs

    def spread(self, values: Bits, step: int) -> Bits:
        """The left operand of one step, out of adjacent `values`."""
        units = values if self.pack == 1 else values.viewed(self.unit)
        return units.shuffle([step] * self.lanes)

    def across(self, pointers: Sequence[Pointer], width: int) -> Bits:
        """A left operand whose lanes are channels: for each, one value from each of up to `pack` pixels."""
        return pointers[0].load(width).to_bits()

    def right(self, weights: Pointer) -> Bits:
        return weights.load().to_bits()

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        return left.intrinsic("fmuladd", right, total)

    @contextmanager
    def summing(
        self, code: Code, rows: int, width: int, start: Callable[[], list[Bits]]
    ) -> Iterator[list[Bits]]:
        """A tile's sums, row by row, to add products to. They end as `totals` that include `start`."""
        yield start()

    def values(self, totals: list[Bits], width: int, at: dict[str, Pointer], channel: Index) -> list[Vec]:
        """What a tile's totals stand for."""
        return [total.to_vec() for total in totals]


@dataclass(frozen=True)
class Half(Arithmetic):
    """ARMv8.2's fp16 multiply-adds, eight to a vector. Blocks of depth are summed in float32."""

    weights: Element = FLOAT16
    inputs = FLOAT16
    longest_sum = 256

    @property
    def name(self) -> str:
        return "fp16"

    @property
    def lanes(self) -> int:
        return 2 * self.isa.lanes

    def spread(self, values: Bits, step: int) -> Bits:
        return super().spread(values.viewed(F16), step)

    def across(self, pointers: Sequence[Pointer], width: int) -> Bits:
        return pointers[0].load_bits(width).resized(self.lanes).viewed(F16)

    def right(self, weights: Pointer) -> Bits:
        return weights.load_bits(self.lanes).viewed(F16)

    @contextmanager
    def summing(
        self, code: Code, rows: int, width: int, start: Callable[[], list[Bits]]
    ) -> Iterator[list[Bits]]:
        vectors = ceil_div(width, self.lanes)
        sums = [Bits.of(code, F16, self.lanes, 0)] * (rows * vectors)
        yield sums
        halves = (
            sums[row * vectors + vector].shuffle(range(first, first + code.lanes))
            for row in range(rows)
            for vector, first in (divmod(offset, self.lanes) for offset, _ in code.vectors(width))
        )
        sums[:] = [decode(half, FLOAT16).to_bits() + base for half, base in zip(halves, start(), strict=True)]


@dataclass(frozen=True)
class BFloatDot(Arithmetic):
    """Pairs of bf16 products, summed in float32."""

    weights: Element = BFLOAT16
    pack = 2
    inputs = BFLOAT16

    @property
    def name(self) -> str:
        return "bf16-dot"

    def right(self, weights: Pointer) -> Bits:
        return weights.load_bits(self.lanes * self.pack)

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        name = "x86.avx512bf16.dpbf16ps.512" if self.isa.is_x86 else "aarch64.neon.bfdot.v4f32.v8bf16"
        return total.instruction(name, total, left.viewed(BF16), right.viewed(BF16))


@dataclass(frozen=True)
class Integer(Arithmetic):
    """Exact sums of codes as they are stored.

    "bias" starts each sum at minus what the stored zero adds to it; the value is total * "scale" + "shift".
    """

    weights: Element = INT8
    rescales: bool = True  # otherwise the totals' own bits are stored
    totals = INT32

    def across(self, pointers: Sequence[Pointer], width: int) -> Bits:
        pixels = [pointer.load_bits(width).resized(self.lanes) for pointer in pointers]
        return Bits.interleaved([*pixels, *[None] * (self.pack - len(pixels))])

    def right(self, weights: Pointer) -> Bits:
        return weights.load_bits(self.lanes * self.pack)

    def values(self, totals: list[Bits], width: int, at: dict[str, Pointer], channel: Index) -> list[Vec]:
        if not self.rescales:
            return super().values(totals, width, at, channel)
        scale, shift = at["scale"] + channel, at["shift"] + channel
        factors = [
            ((scale + offset).load(), (shift + offset).load()) for offset, _ in scale.code.vectors(width)
        ]
        return [
            total.converted("sitofp", F32).to_vec().fma(*factors[index % len(factors)])
            for index, total in enumerate(totals)
        ]


@dataclass(frozen=True)
class Vnni(Integer):
    """Four products of an unsigned and a signed byte."""

    pack = 4
    inputs = Element("uint8")

    @property
    def name(self) -> str:
        return "int8-vnni"

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        name = f"x86.avx512.vpdpbusd.{32 * self.lanes}"
        return total.instruction(name, total, left.viewed(I32), right.viewed(I32))


@dataclass(frozen=True)
class NeonInteger(Integer):
    inputs = INT8

    def across(self, pointers: Sequence[Pointer], width: int) -> Bits:
        """In whole registers, as zip instructions: LLVM would move a vector of four bytes lane by lane."""
        if width < self.lanes:
            return super().across(pointers, width)
        size = self.lanes * self.pack
        words = [pointer.load_units(1, I32).shuffle([0] * self.pack) for pointer in pointers]
        parts = [*words, *[words[-1]] * (self.pack - len(words))]  # a missing pixel has weights of zero
        for unit in (I8, I16)[: self.pack // 2]:
            count = 8 * size // unit.width
            lanes = [lane // 2 + lane % 2 * count for lane in range(count)]
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [Bits.joined([a.viewed(unit), b.viewed(unit)]).shuffle(lanes) for a, b in pairs]
        return parts[0].viewed(I8)


@dataclass(frozen=True)
class Sdot(NeonInteger):
    """Four products of signed bytes."""

    pack = 4

    @property
    def name(self) -> str:
        return "int8-sdot"

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        """Only the last operand can be a lane of a register."""
        return total.instruction("aarch64.neon.sdot.v4i32.v16i8", total, right, left.viewed(I8))


@dataclass(frozen=True)
class Pmaddwd(Integer):
    """Two products of bytes widened to 16 bits. x86's own instruction for bytes, pmaddubsw, saturates."""

    pack = 2
    inputs = Element("uint16")
    instructions = 2

    @property
    def name(self) -> str:
        return "int8-pmaddwd"

    def across(self, pointers: Sequence[Pointer], width: int) -> Bits:
        return super().across(pointers, width).converted("zext", I16)

    def right(self, weights: Pointer) -> Bits:
        return super().right(weights).converted("sext", I16)

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[self.lanes]
        total += total.instruction(f"x86.{name}", left.viewed(I16), right)
        return total.viewed(F32).intrinsic("arithmetic.fence").viewed(I32)  # LLVM would reorder, and spill


@dataclass(frozen=True)
class Pmaddubsw(Integer):
    """Four products of bytes, for weights so small that two of them cannot saturate 16 bits."""

    pack = 4
    inputs = Element("uint8")
    instructions = 3
    largest_weight: ClassVar[int] = 64

    @property
    def name(self) -> str:
        return "int8-pmaddubsw"

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[self.lanes]
        pairs = right.viewed(I16).instruction(f"x86.{name}", left.viewed(I8), right)
        return Pmaddwd(self.isa).add_product(pairs, pairs.filled(1), total)


@dataclass(frozen=True)
class Smull(NeonInteger):
    """Plain NEON: two products of bytes, each in 16 bits, added in pairs to the sum."""

    pack = 2
    instructions = 2

    @property
    def name(self) -> str:
        return "int8-smull"

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        products = left.viewed(right.scalar).converted("sext", I16).apply("mul", right.converted("sext", I16))
        if self.isa.architecture == "armv7":
            return total.instruction("arm.neon.vpadals.v4i32.v8i16", total, products)
        return total + total.instruction("aarch64.neon.saddlp.v4i32.v8i16", products)


@dataclass(frozen=True)
class Widening(Integer):
    """One product of bytes, widened to the sum's 32 bits, as RISC-V's multiply-adds do it."""

    inputs = INT8

    @property
    def name(self) -> str:
        return "int8-widening"

    def add_product(self, left: Bits, right: Bits, total: Bits) -> Bits:
        total += left.converted("sext", I32).apply("mul", right.converted("sext", I32))
        return total


@dataclass(frozen=True)
class ShortPairs(Pmaddwd):
    """For Winograd, whose transformed codes have 16 bits."""

    weights: Element = INT16
    inputs = INT16


@dataclass(frozen=True)
class Shorts(Widening):
    """Likewise, one at a time."""

    weights: Element = INT16
    inputs = INT16

    @property
    def name(self) -> str:
        return "int8-shorts"


def arithmetic_for(isa: InstructionSet, precision: str) -> Arithmetic:
    """The best that the instruction set has."""
    if precision == "int8" and isa.is_x86:
        return Vnni(isa) if isa.has("avx512vnni") or isa.has("avxvnni") else Pmaddwd(isa)
    if precision == "int8" and not isa.is_arm:
        return Widening(isa)
    if precision == "int8":
        return Sdot(isa) if isa.has("dotprod") else Smull(isa)
    if precision == "bf16":
        return BFloatDot(isa) if isa.has("avx512bf16") or isa.has("bf16") else Arithmetic(isa, BFLOAT16)
    if precision == "fp16":
        return Half(isa) if isa.has("fullfp16") else Arithmetic(isa, FLOAT16)
    return Arithmetic(isa)
