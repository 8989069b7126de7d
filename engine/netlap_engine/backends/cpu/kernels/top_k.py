"""The positions of a line's best values, found with a heap whose root is the worst of those kept so far."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import INT64
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int
from netlap_engine.backends.cpu.kernels.heap import Entry, Heap, rank_of
from netlap_engine.backends.cpu.kernels.strided import Strided


@dataclass(frozen=True)
class TopK(Strided):
    """The line is the source's; the output's has `count` positions, the best first."""

    ARGUMENTS = ("output", "source")

    count: int
    largest: bool

    @property
    def name(self) -> str:
        return "top_k"

    @property
    def scratch(self) -> int:
        return INT64.words(2 * self.count)

    def visit(self, code: Code, at: dict[str, Pointer], lines: list[Pointer], start: Int) -> None:
        (output, source), (output_stride, stride) = lines, self.line.strides
        heap, last = Heap(at["scratch"].to(INT64)), self.count - 1
        highest = (1 << code.word.width - 1) - 1
        with code.loop(0, self.count) as slot:
            heap[slot] = Entry(code.int(-highest - 1), code.int(-self.line.size))
        with code.loop(0, self.line.size) as position:
            rank = rank_of(source + position * stride)
            entry = Entry(rank if self.largest else rank ^ -1, 0 - position)  # the earlier is the better
            with code.when(heap[0].is_below(entry)):
                heap.sink(entry, 0, last)
        with code.loop(0, self.count) as taken:
            (output + (last - taken) * output_stride).store_int(0 - heap[0].tie)
            heap.sink(Entry(code.int(highest), code.int(1)), 0, last)
