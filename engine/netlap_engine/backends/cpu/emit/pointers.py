"""Addresses that know their element type, so that one kernel reads and writes any of them as float32."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from netlap_engine.backends.cpu.elements import FLOAT32, INT32, Element
from netlap_engine.backends.cpu.emit.builder import vector_of
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.conversions import AT_ONCE, decode, encode, type_of
from netlap_engine.backends.cpu.emit.values import I8, I32, Bits, Flag, Index, Int, Value, Vec, constant


class Pointer(Value):
    """An address, which counts in elements. Nothing is assumed of its alignment.

    A load or store of `width` lanes touches exactly those elements, so tails need no padding.
    """

    code: Code

    def __init__(self, code: Code, value: Any, element: Element = FLOAT32) -> None:
        super().__init__(code, value)
        self.element = element

    @classmethod
    def on_stack(cls, code: Code, elements: int) -> Pointer:
        return cls(code, code.stack(FLOAT32.size * elements))

    def to(self, element: Element) -> Pointer:
        return Pointer(self.code, self.ir, element)

    def __add__(self, elements: Index) -> Pointer:
        if elements == 0:
            return self
        moved = self.code.builder.gep(
            self.ir, [self.code.int(elements).ir], source_etype=type_of(self.element)
        )
        return Pointer(self.code, moved, self.element)

    def if_else(self, condition: Flag, otherwise: Pointer) -> Pointer:
        return condition.choose(self, otherwise)

    def load_bits(self, count: int, stride: int = 1) -> Bits:
        if stride == 1:
            return self.load_units(count, type_of(self.element))
        if stride == 0:
            is_riscv = self.code.isa.architecture == "riscv64"  # where LLVM sees no splat in a shorter vector
            return self._lane_by_lane([self], count if is_riscv else 1).shuffle([0] * count)
        return self._lane_by_lane([self + lane * stride for lane in range(count)])

    def _lane_by_lane(self, places: list[Pointer], count: int = 0) -> Bits:
        builder, scalar = self.code.builder, type_of(self.element)
        vector = constant(vector_of(scalar, count or len(places)), ir.Undefined)
        for lane, place in enumerate(places):
            value = builder.load(place.ir, align=self.element.size, typ=scalar)
            vector = builder.insert_element(vector, value, constant(I32, lane))
        return Bits(self.code, vector)

    def load_units(self, count: int, unit: Any) -> Bits:
        """Scalars that each hold several elements."""
        vector = vector_of(unit, count)
        return Bits(self.code, self.code.builder.load(self.ir, align=self.element.size, typ=vector))

    def store_bits(self, bits: Bits, count: int | None = None, stride: int = 1) -> None:
        builder, count = self.code.builder, count or bits.count
        if (stride, count, bits.scalar) == (1, 4, I8) and self.code.isa.is_arm:  # see `encode`
            word = builder.extract_element(bits.resized(count).viewed(I32).ir, I32(0))
            builder.store(word, self.ir, align=1)
            return
        if stride == 1:
            builder.store(bits.resized(count).ir, self.ir, align=self.element.size)
            return
        for lane in range(count):
            value = builder.extract_element(bits.ir, I32(lane))
            builder.store(value, (self + lane * stride).ir, align=self.element.size)

    def load(self, width: int | None = None, stride: int = 1, fill: float = 0.0) -> Vec:
        code = self.code
        width = code.lanes if width is None else min(width, code.lanes)
        value = decode(self.load_bits(width, stride).resized(code.lanes), self.element)
        return value.keeping(width, fill) if fill or self.element.zero else value

    def load_from(self, offsets: Pointer) -> Vec:
        """Each lane from its own offset."""
        places = [self + (offsets + lane).load_int() for lane in range(self.code.lanes)]
        return decode(self._lane_by_lane(places), self.element)

    def broadcast(self) -> Vec:
        return self.load(stride=0)

    def store(self, value: Vec, width: int | None = None, stride: int = 1) -> None:
        self.store_each([value], [(0, min(width or self.code.lanes, self.code.lanes))], stride)

    def store_each(self, values: Iterable[Vec], places: Iterable[tuple[int, int]], stride: int = 1) -> None:
        """A place is (offset, lanes in use). `values` is asked for no more at a time than is needed."""
        pending = zip(values, places, strict=True)
        while batch := list(itertools.islice(pending, AT_ONCE if self.element.grid else 1)):
            encoded = encode([value for value, _ in batch], self.element)
            for bits, (_, (offset, used)) in zip(encoded, batch, strict=True):
                (self + offset).store_bits(bits, used, stride)

    def zeros(self, count: int) -> Bits:
        """The bits of `count` values that are 0."""
        return Bits.of(self.code, type_of(self.element), count, self.element.zero)

    def copy_from(self, source: Pointer | None, count: int, stride: int = 1) -> None:
        """Write `count` values that are `stride` apart in the source; without a source, zeros."""
        code, element = self.code, self.element
        same_codes = source is not None and element.grid and source.element.grid == element.grid
        unchanged = source is None or source.element == element or same_codes
        lanes = code.lanes * 4 // element.size if unchanged and stride == 1 else code.lanes
        for position, width in code.chunks(count, 4 * lanes if stride == 1 else lanes):
            target = self + position
            origin = None if source is None else source + position * stride
            for offset, used in code.vectors(width, lanes):
                if origin is None:
                    (target + offset).store_bits(self.zeros(used))
                elif unchanged:
                    bits = (origin + offset).load_bits(used, stride)
                    wider = element.size > origin.element.size
                    (target + offset).store_bits(bits.converted("zext", type_of(element)) if wider else bits)
                else:
                    (target + offset).store((origin + offset).load(used, stride), used)

    def load_int(self) -> Int:
        value = self.code.builder.load(self.ir, align=self.element.size, typ=type_of(self.element))
        return Int.from_integer(self.code, value, signed=self.element.dtype.kind == "i")

    def store_int(self, value: Int) -> None:
        builder, stored = self.code.builder, type_of(self.element)
        resize = builder.trunc if stored.width < self.code.word.width else builder.sext
        builder.store(resize(value.ir, stored), self.ir, align=self.element.size)

    def load_int32(self) -> Int:
        return self.to(INT32).load_int()

    def prefetch(self, *, write: bool = False, level: int = 1) -> None:
        """Ask for this address's cache line; any address is harmless."""
        hints = (constant(I32, hint) for hint in (int(write), 4 - level, 1))
        self.code.call("llvm.prefetch.p0", ir.VoidType(), self.ir, *hints)
