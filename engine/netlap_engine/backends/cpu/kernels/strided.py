"""The loops of kernels over tensors of any rank and strides."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Index, Int, dot
from netlap_engine.backends.cpu.kernels.base import Kernel
from netlap_engine.rounding import ceil_div


@dataclass(frozen=True)
class Axis:
    size: int
    strides: tuple[int, ...]  # one for each tensor, in the order of the kernel's arguments

    def moved(self, tensors: Sequence[Pointer], steps: Index) -> list[Pointer]:
        return [tensor + steps * stride for tensor, stride in zip(tensors, self.strides, strict=True)]


@dataclass(frozen=True)
class Strided(Kernel):
    """Visits every position of the `outer` axes, and there works along `line` in vectors.

    A long line may be cut into pieces; they count as an axis that comes before outer axis `pieces_at`.
    """

    outer: tuple[Axis, ...]
    line: Axis
    piece: int
    pieces_at: int
    per_task: int

    @property
    def _sizes(self) -> list[int]:
        sizes = [axis.size for axis in self.outer]
        sizes.insert(self.pieces_at, ceil_div(self.line.size, self.piece))
        return sizes

    @property
    def tasks(self) -> int:
        return ceil_div(math.prod(self._sizes), self.per_task)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        first = task * self.per_task
        with code.loop(first, (first + self.per_task).at_most(math.prod(self._sizes))) as unit:
            position = unit.digits(self._sizes)
            start = position.pop(self.pieces_at) * self.piece
            tensors = [
                at[name] + dot(position, [axis.strides[index] for axis in self.outer])
                for index, name in enumerate(self.arguments[: len(self.line.strides)])
            ]
            self.visit(code, at, tensors, start)

    @abstractmethod
    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        """Work on the piece that begins at `start` of each tensor's line."""
