"""Run-time values with Python's operators. Plain Python numbers mix in as constants."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from llvmlite import ir

from netlap_engine.backends.cpu.emit.builder import vector_of
from netlap_engine.backends.cpu.emit.emitter import Emitter

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F16, F32, POINTER = ir.HalfType(), ir.FloatType(), ir.PointerType()
BF16 = type("BFloatType", (ir.Type,), {"_to_string": lambda self: "bfloat"})()  # llvmlite has none

Index: TypeAlias = "Int | int"
Number: TypeAlias = "Vec | float"
SomeValue = TypeVar("SomeValue", bound="Value")


@functools.lru_cache(maxsize=1024)
def _filled(lanes: int, value: float) -> Any:
    return ir.Constant(ir.VectorType(F32, lanes), [value] * lanes)


@functools.lru_cache(maxsize=1 << 14)
def constant(kind: Any, value: Any) -> Any:
    """Cached, with its text."""
    return ir.Constant(kind, value)


class Value:
    def __init__(self, code: Emitter, value: Any) -> None:
        self.code = code
        self.ir = value

    def __bool__(self) -> bool:
        raise TypeError("this value is not known until the code runs; use Code.when")

    def holding(self: SomeValue, value: Any) -> SomeValue:
        """Another of the same kind."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, ir=value)
        return other


class Flag(Value):
    """A truth value, or one for each lane."""

    def __and__(self, other: Flag) -> Flag:
        return Flag(self.code, self.code.builder.and_(self.ir, other.ir))

    def __or__(self, other: Flag) -> Flag:
        return Flag(self.code, self.code.builder.or_(self.ir, other.ir))

    def __invert__(self) -> Flag:
        return Flag(self.code, self.code.builder.not_(self.ir))

    def choose(self, yes: SomeValue, no: SomeValue) -> SomeValue:
        return yes.holding(self.code.builder.select(self.ir, yes.ir, no.ir))

    def pick_int(self, yes: Index, no: Index) -> Int:
        return self.choose(Int.of(self.code, yes), Int.of(self.code, no))

    def pick(self, yes: Number, no: Number) -> Vec:
        return self.choose(Vec.of(self.code, yes), Vec.of(self.code, no))


class Int(Value):
    """A signed integer as wide as a pointer. Division and remainder are for values that are not negative."""

    @classmethod
    def of(cls, code: Emitter, value: Index) -> Int:
        return value if isinstance(value, Int) else cls(code, constant(code.word, value))

    @classmethod
    def from_integer(cls, code: Emitter, value: Any, signed: bool = True) -> Int:
        """Of any width. One that does not fit saturates, so that an index out of range stays so."""
        builder, bits = code.builder, code.word.width
        if value.type.width <= bits:
            return cls(code, (builder.sext if signed else builder.zext)(value, code.word))
        for function, limit in (("smax", -(1 << bits - 1)), ("smin", (1 << bits - 1) - 1)):
            value = code.call(f"llvm.{function}.{value.type}", value.type, value, value.type(limit))
        return cls(code, builder.trunc(value, code.word))

    def _apply(self, operation: str, other: Index) -> Int:
        return Int(self.code, getattr(self.code.builder, operation)(self.ir, Int.of(self.code, other).ir))

    def _compare(self, relation: str, other: Index) -> Flag:
        return Flag(self.code, self.code.builder.icmp_signed(relation, self.ir, Int.of(self.code, other).ir))

    def __add__(self, other: Index) -> Int:
        return self if other == 0 else self._apply("add", other)

    def __sub__(self, other: Index) -> Int:
        return self if other == 0 else self._apply("sub", other)

    def __rsub__(self, other: int) -> Int:
        return Int.of(self.code, other) - self

    def __mul__(self, other: Index) -> Int:
        return self if other == 1 else self._apply("mul", other)

    def __floordiv__(self, other: int) -> Int:
        return self if other == 1 else self._apply("udiv", other)

    def __mod__(self, other: Index) -> Int:
        return self._apply("urem", other)

    def __or__(self, other: Index) -> Int:
        return self._apply("or_", other)

    def __and__(self, other: Index) -> Int:
        return self._apply("and_", other)

    def __xor__(self, other: Index) -> Int:
        return self._apply("xor", other)

    def __lt__(self, other: Index) -> Flag:
        return self._compare("<", other)

    def __gt__(self, other: Index) -> Flag:
        return self._compare(">", other)

    def __ge__(self, other: Index) -> Flag:
        return self._compare(">=", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Index) -> Flag:
        return self._compare("==", other)

    def within(self, size: int) -> Flag:
        """0 <= self < size"""
        return Flag(self.code, self.code.builder.icmp_unsigned("<", self.ir, Int.of(self.code, size).ir))

    def at_most(self, limit: Index) -> Int:
        return (self < limit).pick_int(self, limit)

    def at_least(self, limit: Index) -> Int:
        return (self > limit).pick_int(self, limit)

    def digits(self, sizes: Sequence[int]) -> list[Int]:
        """The position in an array of shape `sizes` that has this flat index."""
        rest, digits = self, []
        for size in reversed(sizes[1:]):
            digits.append(rest % size)
            rest //= size
        return [rest, *reversed(digits)] if sizes else []

    def to_vec(self) -> Vec:
        builder, zeros = self.code.builder, Vec.of(self.code, 0)
        return zeros.holding(builder.insert_element(zeros.ir, builder.sitofp(self.ir, F32), I32(0))).lane(0)


class Vec(Value):
    """One register of float32 lanes."""

    @classmethod
    def of(cls, code: Emitter, value: Number) -> Vec:
        return value if isinstance(value, Vec) else cls(code, _filled(code.lanes, as_float32(value)))

    def _apply(self, operation: str, other: Number) -> Vec:
        return Vec(self.code, getattr(self.code.builder, operation)(self.ir, Vec.of(self.code, other).ir))

    def compare(self, relation: str, other: Number) -> Flag:
        return Flag(self.code, self.code.builder.fcmp_ordered(relation, self.ir, Vec.of(self.code, other).ir))

    def _intrinsic(self, name: str, *others: Number) -> Vec:
        operands = [self.ir, *(Vec.of(self.code, other).ir for other in others)]
        return Vec(self.code, self.code.call(f"llvm.{name}.v{self.code.lanes}f32", self.ir.type, *operands))

    def __add__(self, other: Number) -> Vec:
        return self._apply("fadd", other)

    def __sub__(self, other: Number) -> Vec:
        return self._apply("fsub", other)

    def __rsub__(self, other: float) -> Vec:
        return Vec.of(self.code, other) - self

    def __mul__(self, other: Number) -> Vec:
        return self._apply("fmul", other)

    def __truediv__(self, other: Number) -> Vec:
        return self._apply("fdiv", other)

    def __rtruediv__(self, other: float) -> Vec:
        return Vec.of(self.code, other) / self

    def __neg__(self) -> Vec:
        return Vec(self.code, self.code.builder.fneg(self.ir))

    def __abs__(self) -> Vec:
        return self._intrinsic("fabs")

    def __lt__(self, other: Number) -> Flag:
        return self.compare("<", other)

    def __gt__(self, other: Number) -> Flag:
        return self.compare(">", other)

    def __ge__(self, other: Number) -> Flag:
        return self.compare(">=", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def fma(self, factor: Number, addend: Number) -> Vec:
        return self._intrinsic("fmuladd", factor, addend)

    def sqrt(self) -> Vec:
        return self._intrinsic("sqrt")

    def with_sign_of(self, other: Vec) -> Vec:
        return self._intrinsic("copysign", other)

    def equals(self, other: Number) -> Flag:
        return self.compare("==", other)

    def is_nan(self) -> Flag:
        return ~self.compare("ord", self)

    def at_least(self, limit: Number) -> Vec:
        """One instruction on x86 and ARM. A NaN in `self` stays, so that no clamp hides one."""
        return self._intrinsic("maximum", limit) if self.code.isa.is_arm else (self < limit).pick(limit, self)

    def at_most(self, limit: Number) -> Vec:
        return self._intrinsic("minimum", limit) if self.code.isa.is_arm else (self > limit).pick(limit, self)

    def clamp(self, low: float, high: float) -> Vec:
        return self.at_least(low).at_most(high)

    def max(self, other: Vec) -> Vec:
        """NaN if either is."""
        return self.at_least(other)._with_nans_of(other)

    def min(self, other: Vec) -> Vec:
        return self.at_most(other)._with_nans_of(other)

    def _with_nans_of(self, other: Vec) -> Vec:
        """Only ARM's maximum and minimum pass on both operands'. A lane of all ones is a NaN."""
        if self.code.isa.is_arm:
            return self
        ones = Bits(self.code, other.is_nan().ir).converted("sext", I32)
        return self.to_bits().viewed(I32).apply("or_", ones).to_vec()

    def rounded(self) -> Vec:
        """Halves go to the even neighbour."""
        if self.code.isa.can_round:
            return self._intrinsic("roundeven")
        whole = 2.0**23  # from here on there are no fractions
        return (abs(self) < whole).pick((abs(self) + whole - whole).with_sign_of(self), self)

    def floor(self) -> Vec:
        if self.code.isa.can_round:
            return self._intrinsic("floor")
        nearest = self.rounded()
        return (nearest > self).pick(nearest - 1, nearest)

    def shuffle(self, lanes: Sequence[int]) -> Vec:
        """Lane i of the result is lane `lanes[i]` of this."""
        return Vec(self.code, self.code.shuffle(self.ir, self.ir, lanes))

    def keeping(self, width: int, fill: float) -> Vec:
        """With `fill` in the lanes from `width` on."""
        code = self.code
        lanes = [lane if lane < width else code.lanes for lane in range(code.lanes)]
        return self if width == code.lanes else Vec(code, code.shuffle(self.ir, Vec.of(code, fill).ir, lanes))

    def lane(self, index: int) -> Vec:
        return self.shuffle([index] * self.code.lanes)

    def to_bits(self) -> Bits:
        return Bits(self.code, self.ir)

    def on_bits(self, *steps: tuple[str, int], as_number: bool = False) -> Vec:
        """Integer operations on each lane's bits; the outcome is new bits or, `as_number`, an integer."""
        builder, integers = self.code.builder, vector_of(I32, self.code.lanes)
        bits = builder.bitcast(self.ir, integers)
        for operation, operand in steps:
            bits = getattr(builder, operation)(bits, constant(integers, (operand,) * self.code.lanes))
        return Vec(self.code, (builder.sitofp if as_number else builder.bitcast)(bits, self.ir.type))


class Bits(Value):
    """A vector of any type and length: what lies in memory, and what dot-product instructions take."""

    @classmethod
    def of(cls, code: Emitter, scalar: Any, count: int, value: int) -> Bits:
        return cls(code, constant(vector_of(scalar, count), (value,) * count if value else None))

    @classmethod
    def joined(cls, parts: Sequence[Bits]) -> Bits:
        """One after another; their number is a power of two."""
        if len(parts) == 1:
            return parts[0]
        a, b = cls.joined(parts[: len(parts) // 2]), cls.joined(parts[len(parts) // 2 :])
        return cls(a.code, a.code.shuffle(a.ir, b.ir, range(2 * a.count)))

    @classmethod
    def interleaved(cls, parts: Sequence[Bits | None]) -> Bits:
        """Lane 0 of each part, then lane 1 of each, and so on. A missing part, never the first, is zeros."""
        first = parts[0]
        assert first is not None
        padded = [*parts, *[None] * ((1 << (len(parts) - 1).bit_length()) - len(parts))]
        whole = cls.joined([first.filled(0) if part is None else part for part in padded])
        return whole.shuffle(
            [p * first.count + lane for lane in range(first.count) for p in range(len(parts))]
        )

    @property
    def count(self) -> int:
        return int(self.ir.type.count)

    @property
    def scalar(self) -> Any:
        return self.ir.type.element

    def first(self) -> Int:
        """Lane 0 of signed integers."""
        return Int.from_integer(self.code, self.code.builder.extract_element(self.ir, I32(0)))

    def filled(self, value: int) -> Bits:
        return Bits.of(self.code, self.scalar, self.count, value)

    def viewed(self, scalar: Any) -> Bits:
        """The same bits as lanes of another type."""
        vector = vector_of(scalar, self.count * _bits_in(self.scalar) // _bits_in(scalar))
        return Bits(self.code, self.code.builder.bitcast(self.ir, vector))

    def converted(self, operation: str, scalar: Any) -> Bits:
        vector = vector_of(scalar, self.count)
        return Bits(self.code, getattr(self.code.builder, operation)(self.ir, vector))

    def shuffle(self, lanes: Iterable[int]) -> Bits:
        """Lane `count` is a zero."""
        return Bits(self.code, self.code.shuffle(self.ir, self.filled(0).ir, lanes))

    def resized(self, count: int) -> Bits:
        """Cut short, or filled up with zeros."""
        return self if count == self.count else self.shuffle(min(lane, self.count) for lane in range(count))

    def apply(self, operation: str, other: Bits | int) -> Bits:
        other = other if isinstance(other, Bits) else self.filled(other)
        return Bits(self.code, getattr(self.code.builder, operation)(self.ir, other.ir))

    def __add__(self, other: Bits) -> Bits:
        return self.apply("add" if isinstance(self.scalar, ir.IntType) else "fadd", other)

    def instruction(self, name: str, *operands: Bits) -> Bits:
        """One of LLVM's intrinsics, whose result has the type of this."""
        return Bits(self.code, self.code.call(f"llvm.{name}", self.ir.type, *(each.ir for each in operands)))

    def intrinsic(self, name: str, *others: Bits) -> Bits:
        """One that LLVM has for every type."""
        return self.instruction(f"{name}.v{self.count}{self.scalar.intrinsic_name}", self, *others)

    def to_vec(self) -> Vec:
        return Vec(self.code, self.viewed(F32).ir)


def _bits_in(scalar: Any) -> int:
    return int(scalar.width) if isinstance(scalar, ir.IntType) else 32 if scalar == F32 else 16


def dot(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    offset: Index = 0
    for index, stride in zip(indices, strides, strict=True):
        if stride:
            offset = offset + index * stride
    return offset


def as_float32(value: float) -> float:
    """`value`, or an infinity where float32 cannot hold it."""
    return math.copysign(math.inf, value) if abs(value) > 3.4028235e38 else float(value)
