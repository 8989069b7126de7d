"""One function being emitted. A `with` block is a run-time loop or branch; a Python `for` unrolls."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir

from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import (
    F32,
    I32,
    I64,
    Flag,
    Index,
    Int,
    Number,
    Value,
    Vec,
    as_float32,
)
from netlap_engine.backends.cpu.isa import InstructionSet

Carried = TypeVar("Carried", bound=Value)
Count = builtins.int  # `int` is a method below


@functools.cache
def _lane_numbers(numbers: tuple[Count, ...]) -> Any:
    """Cached, as is the next: llvmlite is slow to make and print vector constants."""
    return ir.Constant(ir.VectorType(I32, len(numbers)), numbers)


@functools.lru_cache(maxsize=1024)
def _filled(lanes: Count, value: float) -> Any:
    return ir.Constant(ir.VectorType(F32, lanes), [value] * lanes)


class Code:
    """Values are immutable. Those that a loop or branch changes go in its `carry` list: assign to the
    list's items inside the block, and read them after it.
    """

    def __init__(self, module: Any, name: str, parameters: Sequence[Any], isa: InstructionSet) -> None:
        self.isa = isa
        self.lanes = isa.lanes
        self.may_estimate = False  # whether 14 bits of a function are enough, and faster to get
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
        self.function.attributes.add("nounwind")
        if isa.in_order:  # LLVM's schedule for the A53 is no better there. llvmlite's `add` refuses strings
            set.add(self.function.attributes, '"tune-cpu"="cortex-a55"')
        self._entry = ir.IRBuilder(self.function.append_basic_block("entry"))
        self._start = self.function.append_basic_block("start")
        self.builder = ir.IRBuilder(self._start)
        self._vector = ir.VectorType(F32, isa.lanes)

    def finish(self) -> None:
        self._entry.branch(self._start)
        self.builder.ret_void()

    def int(self, value: Index) -> Int:
        return value if isinstance(value, Int) else Int(self, ir.Constant(I64, value))

    def vec(self, value: Number) -> Vec:
        if isinstance(value, Vec):
            return value
        return Vec(self, _filled(self.lanes, as_float32(value)))

    def splat(self, scalar: Any) -> Vec:
        first = self.builder.insert_element(ir.Constant(self._vector, ir.Undefined), scalar, I32(0))
        return Vec(self, first).lane(0)

    def shuffle(self, first: Any, second: Any, lanes: Iterable[Count]) -> Any:
        return self.builder.shuffle_vector(first, second, _lane_numbers(tuple(lanes)))

    def in_lockstep(self, function: Callable[[Vec], Vec], values: Sequence[Vec]) -> list[Vec]:
        """`function` of 1, 2 or 4 vectors as if they were one, which interleaves their dependency chains."""
        lanes, parts = self.lanes, [value.ir for value in values]
        while len(parts) > 1:
            self.lanes *= 2
            parts = [
                self.shuffle(a, b, range(self.lanes)) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        result = function(Vec(self, parts[0])).ir
        self.lanes = lanes
        return [
            Vec(self, self.shuffle(result, result, range(i * lanes, (i + 1) * lanes)))
            for i in range(len(values))
        ]

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        module = self.function.module
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)

    def stack(self, elements: Count) -> Pointer:
        """Room for a few kilobytes at most, aligned to a cache line."""
        slot = self._entry.alloca(F32, elements)
        slot.align = 64
        slot.type = ir.PointerType()
        return Pointer(self, slot)

    @contextmanager
    def when(self, condition: Flag, carry: list[Carried] | None = None) -> Iterator[None]:
        carry = [] if carry is None else carry
        before, skipped = self.builder.block, list(carry)
        body, after = self._blocks("then", "endif")
        self.builder.cbranch(condition.ir, body, after)
        self.builder.position_at_end(body)
        yield
        end = self.builder.block
        self.builder.branch(after)
        self.builder.position_at_end(after)
        carry[:] = [self._phi((old, before), (new, end)) for old, new in zip(skipped, carry, strict=True)]

    @contextmanager
    def repeat(self, carry: list[Carried] | None = None) -> Iterator[list[Flag]]:
        """Run the block, and again for as long as the one condition that it appends holds."""
        carry = [] if carry is None else carry
        before = self.builder.block
        body, after = self._blocks("loop", "endloop")
        self.builder.branch(body)
        self.builder.position_at_end(body)
        carry[:] = phis = [self._phi((value, before)) for value in carry]
        again: list[Flag] = []
        yield again
        for phi, value in zip(phis, carry, strict=True):
            phi.ir.add_incoming(value.ir, self.builder.block)
        self.builder.cbranch(again[0].ir, body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: Count = 1, carry: list[Carried] | None = None
    ) -> Iterator[Int]:
        """for i in range(start, stop, step)"""
        carry = [] if carry is None else carry
        if isinstance(start, Int) or isinstance(stop, Int) or start >= stop:
            with self.when(self.int(start) < stop, carry), self._counted(start, stop, step, carry) as index:
                yield index
        elif start + step >= stop:
            yield self.int(start)
        else:
            with self._counted(start, stop, step, carry) as index:
                yield index

    def chunks(
        self,
        total: Count,
        size: Count,
        start: Index = 0,
        stop: Index | None = None,
        carry: list[Carried] | None = None,
    ) -> Iterator[tuple[Int, Count]]:
        """Cut 0..total into chunks of `size` and visit (position, length) of those in start..stop.

        The body is emitted at most twice: in a loop for the whole chunks, and once for the shorter last one.
        `start` is a multiple of `size` below `total`; so is `stop`, unless it is `total` or more.
        """
        whole = total - total % size
        if whole:
            end = whole if stop is None else self.int(stop).at_most(whole)
            with self.loop(start, end, size, carry) as position:
                yield position, size
        if whole < total and (stop is None or not whole):
            yield self.int(whole), total - whole
        elif whole < total and stop is not None:
            with self.when(self.int(stop) > whole, carry):
                yield self.int(whole), total - whole

    def vectors(self, width: Count, lanes: Count = 0) -> list[tuple[Count, Count]]:
        """(offset, lanes in use) of the vectors that cover `width` elements."""
        lanes = lanes or self.lanes
        return [(offset, min(lanes, width - offset)) for offset in range(0, width, lanes)]

    def places(self, rows: Count, width: Count, pitch: Count) -> list[tuple[Count, Count]]:
        """The same for a tile, row by row."""
        return [(row * pitch + offset, used) for row in range(rows) for offset, used in self.vectors(width)]

    @contextmanager
    def _counted(self, start: Index, stop: Index, step: Count, carry: list[Carried]) -> Iterator[Int]:
        state: list[Any] = [self.int(start), *carry]
        with self.repeat(state) as again:
            carry[:] = state[1:]
            yield state[0]
            state[:] = [state[0] + step, *carry]
            again.append(state[0] < stop)

    def _blocks(self, *names: str) -> list[Any]:
        return [self.function.append_basic_block(name) for name in names]

    def _phi(self, *incoming: tuple[Carried, Any]) -> Carried:
        first = incoming[0][0]
        phi = self.builder.phi(first.ir.type)
        for value, block in incoming:
            phi.add_incoming(value.ir, block)
        return type(first)(self, phi)
