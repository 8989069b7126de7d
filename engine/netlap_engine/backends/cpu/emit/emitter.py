"""The LLVM function that values add their instructions to, and how its vectors are cut."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from netlap_engine.backends.cpu.emit.builder import Builder
from netlap_engine.backends.cpu.isa import InstructionSet


@functools.cache
def _lane_numbers(numbers: tuple[int, ...]) -> Any:
    """Cached, since llvmlite is slow to make and print vector constants."""
    return ir.Constant(ir.VectorType(ir.IntType(32), len(numbers)), numbers)


class Emitter:
    def __init__(
        self, module: Any, name: str, parameters: Sequence[Any], isa: InstructionSet, bits: int | None = None
    ) -> None:
        self.isa = isa
        self.word = ir.IntType(bits or isa.pointer_bits)  # the type of an Int
        self.lanes = isa.lanes
        self.may_estimate = False  # whether 14 bits of a function are enough, and faster to get
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), name)
        self.function.attributes.add("nounwind")
        if isa.in_order:  # LLVM's schedule for the A53 is no better there. llvmlite's `add` refuses strings
            set.add(self.function.attributes, '"tune-cpu"="cortex-a55"')
        self._entry = ir.IRBuilder(self.function.append_basic_block("entry"))
        self._start = self.function.append_basic_block("start")
        self.builder = Builder(self._start)

    def finish(self) -> None:
        self._entry.branch(self._start)
        self.builder.ret_void()

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        module = self.function.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        return self.builder.call_giving(module.globals[name], operands, result)

    def call_c(self, name: str, result: Any, *operands: Any) -> Any:
        """Through a pointer of our own: llvmlite's memory manager has no room for a linker's table."""
        module = self.function.module
        if name not in module.globals:
            function = ir.Function(module, ir.FunctionType(result, [each.type for each in operands]), name)
            pointer = ir.GlobalVariable(module, function.type, f"address_of_{name}")
            pointer.linkage, pointer.initializer = "internal", function
        return self.builder.call_giving(
            self.builder.load(module.globals[f"address_of_{name}"]), operands, result
        )

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        return self.builder.shuffle_vector(first, second, _lane_numbers(tuple(lanes)))

    def stack(self, size: int) -> Any:
        """The address of a few kilobytes at most, aligned to a cache line."""
        slot = self._entry.alloca(ir.IntType(8), size)
        slot.align = 64
        slot.type = ir.PointerType()
        return slot

    @contextmanager
    def widened(self, vectors: int) -> Iterator[None]:
        """In the block a value is as long as several vectors, which interleaves their dependency chains."""
        self.lanes *= vectors
        yield
        self.lanes //= vectors

    def vectors(self, width: int, lanes: int = 0) -> list[tuple[int, int]]:
        """(offset, lanes in use) of the vectors that cover `width` elements."""
        lanes = lanes or self.lanes
        return [(offset, min(lanes, width - offset)) for offset in range(0, width, lanes)]

    def runs(self, width: int) -> Iterator[tuple[int, int, int]]:
        """(offset, lanes in use, vectors) of the runs of 4, 2 or 1 vectors that cover `width` elements."""
        offset = 0
        while left := len(self.vectors(width - offset)):
            count = 4 if left >= 4 else min(left, 2)
            yield offset, min(count * self.lanes, width - offset), count
            offset += count * self.lanes

    def places(self, rows: int, width: int, pitch: int) -> list[tuple[int, int]]:
        """The same for a tile, row by row."""
        return [(row * pitch + offset, used) for row in range(rows) for offset, used in self.vectors(width)]
