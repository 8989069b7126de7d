"""Exact arithmetic on the values of integer and bool tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from netlap_engine.backends.cpu.emit.emitter import Emitter
from netlap_engine.backends.cpu.emit.values import F32, I32, Bits, Flag, Value, Vec

_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}


class Ints(Value):
    """As many lanes as a Vec has, each as wide as its type. A truth value is a byte that is 0 or 1."""

    def __init__(self, code: Emitter, value: Any, dtype: np.dtype[Any]) -> None:
        super().__init__(code, value)
        self.dtype = dtype

    @classmethod
    def of(cls, code: Emitter, dtype: np.dtype[Any], value: int) -> Ints:
        return cls(code, Bits.of(code, _scalar(dtype), code.lanes, value).ir, dtype)

    @classmethod
    def from_flag(cls, flag: Flag) -> Ints:
        dtype = np.dtype(bool)
        return cls(flag.code, Bits(flag.code, flag.ir).converted("zext", _scalar(dtype)).ir, dtype)

    @classmethod
    def from_floats(cls, x: Vec, dtype: np.dtype[Any]) -> Ints:
        """Truncated and saturated. NaN becomes 0."""
        code, scalar = x.code, _scalar(dtype)
        if dtype.itemsize < 4:  # x86 would saturate lane by lane
            inside = x.is_nan().pick(0, x).clamp(np.iinfo(dtype).min, np.iinfo(dtype).max)
            return cls(code, inside.to_bits().converted("fptosi", I32).converted("trunc", scalar).ir, dtype)
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.v{code.lanes}{scalar}.v{code.lanes}f32"
        return cls(code, code.call(name, ir.VectorType(scalar, code.lanes), x.ir), dtype)

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def to_bits(self) -> Bits:
        return Bits(self.code, self.ir)

    def to_floats(self) -> Vec:
        wide = self.converted(np.dtype("int32")) if self.dtype.itemsize < 4 else self
        return wide.to_bits().converted("sitofp" if wide.is_signed else "uitofp", F32).to_vec()

    def converted(self, dtype: np.dtype[Any]) -> Ints:
        """It wraps around."""
        operation = "trunc" if dtype.itemsize < self.dtype.itemsize else "sext" if self.is_signed else "zext"
        return Ints(self.code, self.to_bits().converted(operation, _scalar(dtype)).ir, dtype)

    def compare(self, relation: str, other: Ints | int) -> Flag:
        builder = self.code.builder
        compare = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        return Flag(self.code, compare(relation, self.ir, self._lanes(other).ir))

    def combined(self, kind: str, other: Ints) -> Ints:
        """By a kind of `ops.Binary` that is no comparison."""
        if kind in ("max", "min"):
            return self._pick(self.compare(">" if kind == "max" else "<", other), self, other)
        if kind in ("div", "mod", "fmod"):
            return self._divided(kind, other)
        if kind in ("shl", "shr"):
            return self._shifted(kind, other)
        return self._power(other) if kind == "pow" else self._apply(_INSTRUCTIONS[kind], other)

    def _lanes(self, value: Ints | int) -> Ints:
        return value if isinstance(value, Ints) else Ints.of(self.code, self.dtype, value)

    def _apply(self, instruction: str, other: Ints | int) -> Ints:
        return self.holding(self.to_bits().apply(instruction, self._lanes(other).to_bits()).ir)

    def _pick(self, condition: Flag, yes: Ints | int, no: Ints | int) -> Ints:
        return condition.choose(self._lanes(yes), self._lanes(no))

    def _divided(self, kind: str, divisor: Ints) -> Ints:
        """x86 traps on a divisor of 0, and of -1 under the lowest number, so neither gets that far."""
        sign, by_zero = "s" if self.is_signed else "u", divisor.compare("==", 0)
        negates = divisor.compare("==", -1) if self.is_signed else by_zero
        safe = self._pick(by_zero | negates, 1, divisor)
        if kind == "div":
            negated = self._lanes(0)._apply("sub", self)
            return self._pick(by_zero, 0, self._pick(negates, negated, self._apply(f"{sign}div", safe)))
        rest = self._apply(f"{sign}rem", safe)
        if kind == "fmod":
            return rest
        signs_differ = rest.compare("!=", 0) & rest._apply("xor", safe).compare("<", 0)
        return self._pick(signs_differ, rest._apply("add", safe), rest)

    def _shifted(self, kind: str, count: Ints) -> Ints:
        last = 8 * self.dtype.itemsize - 1
        too_far = count.compare("<", 0) | count.compare(">", last)
        count = self._pick(too_far, last, count)
        if kind == "shr" and self.is_signed:
            return self._apply("ashr", count)
        return self._pick(too_far, 0, self._apply("shl" if kind == "shl" else "lshr", count))

    def _power(self, exponent: Ints) -> Ints:
        """By squaring. A negative power is a fraction, and so 0, except of 1 and -1."""
        result, square = self._lanes(1), self
        for bit in range(8 * self.dtype.itemsize):
            is_set = exponent._apply("and_", 1 << bit).compare("!=", 0)
            result, square = (
                self._pick(is_set, result._apply("mul", square), result),
                square._apply("mul", square),
            )
        vanishes = exponent.compare("<", 0) & self.compare("!=", 1) & self.compare("!=", -1)
        return self._pick(vanishes, 0, result)


def _scalar(dtype: np.dtype[Any]) -> Any:
    return ir.IntType(8 * dtype.itemsize)
