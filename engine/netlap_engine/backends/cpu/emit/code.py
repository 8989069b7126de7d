"""One function being emitted. A `with` block is a run-time loop or branch; a Python `for` unrolls."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from netlap_engine.backends.cpu.emit.emitter import Emitter
from netlap_engine.backends.cpu.emit.values import (
    Flag,
    Index,
    Int,
    Number,
    Value,
    Vec,
)

if TYPE_CHECKING:
    from netlap_engine.backends.cpu.emit.pointers import Pointer

Carried = TypeVar("Carried", bound=Value)
Count = builtins.int  # `int` is a method below


class Code(Emitter):
    """Values are immutable. Those that a loop or branch changes go in its `carry` list: assign to the
    list's items inside the block, and read them after it.
    """

    _loops = 0  # counted ones, so far

    def int(self, value: Index) -> Int:
        return Int.of(self, value)

    def vec(self, value: Number) -> Vec:
        return Vec.of(self, value)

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

    @contextmanager
    def walk(
        self, count: Index, step: Count, streams: Sequence[tuple[Pointer, Count]], carry: list[Carried]
    ) -> Iterator[list[Pointer]]:
        """for i in range(0, count, step): [start + i * stride for start, stride in streams]

        On x86 each has its own register, since Intel's cores split instructions with indexed addresses.
        """
        if not self.isa.is_x86:
            with self.loop(0, count, step, carry) as index:
                yield [start + index * stride for start, stride in streams]
            return
        state: list[Any] = [*carry, *(start for start, _ in streams)]
        with self.loop(0, count, step, state):
            carry[:], places = state[: len(carry)], state[len(carry) :]
            yield places
            moves = (self._concealed(step * stride) for _, stride in streams)
            state[:] = [*carry, *(place + move for place, move in zip(places, moves, strict=True))]
        carry[:] = state[: len(carry)]

    def _concealed(self, number: Count) -> Int:
        copy, hide = self.builder.concealable(self.int(number).ir)
        hide()
        return Int(self, copy)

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

    @contextmanager
    def _counted(self, start: Index, stop: Index, step: Count, carry: list[Carried]) -> Iterator[Int]:
        state: list[Any] = [self.int(start), *carry]
        with self.repeat(state) as again:
            carry[:] = state[1:]
            counter, hide = self.builder.concealable(state[0].ir)
            self._loops = number = self._loops + 1
            yield Int(self, counter)
            # LLVM's strength reduction can take most of its time. It pays only in innermost loops, and
            # on x86 `walk` does as well.
            if self._loops > number or self.isa.is_x86:
                hide()
            state[:] = [state[0] + step, *carry]
            again.append(state[0] < stop)

    def _blocks(self, *names: str) -> list[Any]:
        return [self.function.append_basic_block(name) for name in names]

    def _phi(self, *incoming: tuple[Carried, Any]) -> Carried:
        first = incoming[0][0]
        phi = self.builder.phi(first.ir.type)
        for value, block in incoming:
            phi.add_incoming(value.ir, block)
        return first.holding(phi)
