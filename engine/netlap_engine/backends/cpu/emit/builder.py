"""llvmlite's builder, with the commonest instructions written straight as text.

Its own instruction objects take four times as long to make and to print. LLVM's verifier still checks all.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

vector_of = functools.cache(ir.VectorType)  # so that each is printed once


class Register(ir.Value):  # type: ignore[misc]
    def __init__(self, kind: Any, name: str) -> None:
        self.type, self._name = kind, name

    def get_reference(self) -> str:
        return self._name


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


def _binary(operation: str) -> Callable[["Builder", Any, Any], Register]:
    return lambda self, a, b: self.write(a.type, f"{operation} {_typed(a)}, {b.get_reference()}")


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """It only ever appends to its block."""

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self._numbers: Iterator[int] = itertools.count()

    def write(self, kind: Any, text: str) -> Register:
        register = Register(kind, f"%r{next(self._numbers)}")
        self._append(f"{register.get_reference()} = {text}")
        return register

    add, sub, mul, fadd, fsub, fmul = map(_binary, ("add", "sub", "mul", "fadd", "fsub", "fmul"))

    def gep(self, pointer: Any, indices: Sequence[Any], source_etype: Any) -> Register:
        (index,) = indices
        return self.write(pointer.type, f"getelementptr {source_etype}, {_typed(pointer)}, {_typed(index)}")

    def load(self, pointer: Any, align: int | None = None, typ: Any = None) -> Register:
        kind = typ or pointer.type.pointee
        return self.write(kind, f"load {kind}, {_typed(pointer)}" + f", align {align}" * bool(align))

    def store(self, value: Any, pointer: Any, align: int) -> None:
        self._append(f"store {_typed(value)}, {_typed(pointer)}, align {align}")

    def call_giving(self, function: Any, operands: Sequence[Any], result: Any) -> Register | None:
        text = f"call {result} {function.get_reference()}({', '.join(map(_typed, operands))})"
        if isinstance(result, ir.VoidType):
            self._append(text)
            return None
        return self.write(result, text)

    def shuffle_vector(self, first: Any, second: Any, lanes: Any) -> Register:
        kind = vector_of(first.type.element, lanes.type.count)
        return self.write(kind, f"shufflevector {_typed(first)}, {_typed(second)}, {_typed(lanes)}")

    def insert_element(self, vector: Any, value: Any, index: Any) -> Register:
        return self.write(vector.type, f"insertelement {_typed(vector)}, {_typed(value)}, {_typed(index)}")

    def select(self, condition: Any, yes: Any, no: Any) -> Register:
        return self.write(yes.type, f"select {_typed(condition)}, {_typed(yes)}, {_typed(no)}")

    def concealable(self, value: Any) -> tuple[Register, Callable[[], None]]:
        """A copy of an integer, and a function after which LLVM's analysis of loops cannot see through it."""
        copy, lines = self.add(value, value.type(0)), self.block.instructions
        place = len(lines) - 1

        def hide() -> None:
            lines[place] = lines[place].replace("= add", "= xor")

        return copy, hide

    def _append(self, line: str) -> None:
        self.block.instructions.append(line)
        self.position_at_end(self.block)
