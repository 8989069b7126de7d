"""What every kernel has in common. Sizes and strides count the elements of the tensor they describe."""

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from llvmlite import ir

from netlap_engine.backends.cpu.elements import BFLOAT16, FLOAT32, Element
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I64, POINTER, Index, Int
from netlap_engine.backends.cpu.isa import InstructionSet
from netlap_engine.rounding import round_up

LINE = FLOAT32.per_line


def pitch_for(width: int, element: Element = FLOAT32) -> int:
    """A distance between rows of `width` elements that starts each on a cache line, unless that would waste
    much, and is no multiple of 1 KiB, which would crowd the rows into a few cache sets.
    """
    line = element.per_line
    pitch = round_up(width, line) if width > 3 * line else width
    return pitch + line if pitch % (16 * line) == 0 else pitch


class Kernel(ABC):
    """A frozen dataclass of numbers, whose repr is its key in the code cache.

    It becomes `void name(int64 *addresses, intptr task, float *scratch)`. Its tasks are independent, and
    each thread has a scratch area of its own.
    """

    ARGUMENTS: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def tasks(self) -> int: ...

    @property
    def scratch(self) -> int:
        """In 4-byte words."""
        return 0

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.ARGUMENTS

    @abstractmethod
    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        """Emit one task. `at` has a pointer for each of `arguments`, and "scratch"."""


@dataclass(frozen=True)
class Typed:
    """A kernel with the element type of each of its arguments, which is all that its code depends on.

    Truth values may follow the arguments. Unless each is as `wanted`, the kernel does nothing.
    """

    kernel: Kernel
    elements: tuple[Element, ...]
    wanted: tuple[bool, ...] = ()

    def define(self, module: Any, symbol: str, isa: InstructionSet) -> None:
        code = Code(module, symbol, [POINTER, ir.IntType(isa.pointer_bits), POINTER], isa)
        table, task, scratch = code.function.args
        slots = (code.builder.gep(table, [I64(i)], source_etype=I64) for i in range(len(self.elements)))
        pointers = [
            Pointer(code, code.builder.load(slot, align=8, typ=POINTER), element)
            for slot, element in zip(slots, self.elements, strict=True)
        ]
        at = {"scratch": Pointer(code, scratch), **dict(zip(self.kernel.arguments, pointers, strict=False))}
        output = at["output"].element if "output" in at else FLOAT32
        code.may_estimate = isa.lanes == 16 and (bool(output.grid) or output == BFLOAT16)  # both hold 8 bits
        with contextlib.ExitStack() as guarded:
            for condition, wanted in zip(pointers[len(self.kernel.arguments) :], self.wanted, strict=True):
                is_false = condition.load_int().equals(0)
                guarded.enter_context(code.when(~is_false if wanted else is_false))
            self.kernel.emit(code, at, Int(code, task))
        code.finish()


@dataclass(frozen=True)
class Image:
    """How an image lies in memory. Most kernels need its channels adjacent."""

    channels: int
    height: int
    width: int
    row: int
    pixel: int
    channel: int = 1
    ring: int = 0  # if only this many rows are held, each takes the place of the oldest

    def offset(self, y: Index, x: Index) -> Index:
        return (y % self.ring if self.ring else y) * self.row + x * self.pixel
