"""The positions of a line's best values, found with a heap whose root is the worst of those kept so far."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import INT64
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I32, Flag, Int
from netlap_engine.backends.cpu.kernels.strided import Strided

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class _Entry:
    """Of two with the same rank, the one at the lower position is better."""

    rank: Int
    position: Int

    @classmethod
    def at(cls, heap: Pointer, slot: Int) -> "_Entry":
        return cls((heap + slot * 2).load_int(), (heap + (slot * 2 + 1)).load_int())

    def put(self, heap: Pointer, slot: Int) -> None:
        (heap + slot * 2).store_int(self.rank)
        (heap + (slot * 2 + 1)).store_int(self.position)

    def is_worse_than(self, other: "_Entry") -> Flag:
        return (self.rank < other.rank) | (self.rank.equals(other.rank) & (self.position > other.position))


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
        heap, root = at["scratch"].to(INT64), code.int(0)
        with code.loop(0, self.count) as slot:
            _Entry(code.int(_LOWEST), code.int(self.line.size)).put(heap, slot)
        with code.loop(0, self.line.size) as position:
            entry = _Entry(self._rank(source + position * stride), position)
            with code.when(_Entry.at(heap, root).is_worse_than(entry)):
                self._replace_root(heap, entry)
        with code.loop(0, self.count) as taken:
            (output + (self.count - 1 - taken) * output_stride).store_int(_Entry.at(heap, root).position)
            self._replace_root(heap, _Entry(code.int(_HIGHEST), code.int(-1)))

    def _rank(self, place: Pointer) -> Int:
        """A number that is higher for a better value."""
        if place.element.is_exact:
            rank = place.load_int() ^ (_LOWEST if place.element.name == "uint64" else 0)
        else:
            bits, infinity = place.load(1).to_bits().viewed(I32).first(), 0x7F800000
            magnitude = bits & 0x7FFFFFFF
            rank = (magnitude > infinity).pick_int(
                infinity + 1, (bits < 0).pick_int(0 - magnitude, magnitude)
            )
        return rank if self.largest else rank ^ -1

    def _replace_root(self, heap: Pointer, entry: _Entry) -> None:
        """The entry sinks for as long as a child is worse."""
        code, last = heap.code, self.count - 1
        hole = [code.int(0)]
        with code.repeat(hole) as again:
            left, right = ((hole[0] * 2 + side).at_most(last) for side in (1, 2))
            worse = _Entry.at(heap, right).is_worse_than(_Entry.at(heap, left)).pick_int(right, left)
            child = _Entry.at(heap, worse)
            again.append((hole[0] * 2 < last) & child.is_worse_than(entry))
            child.put(heap, hole[0])  # if the entry stays here after all, it overwrites this
            hole[0] = again[0].pick_int(worse, hole[0])
        entry.put(heap, hole[0])
