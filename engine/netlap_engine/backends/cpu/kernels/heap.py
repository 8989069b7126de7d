"""A binary heap of pairs of integers, for the kernels that want values in order."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import I32, Flag, Index, Int


def rank_of(place: Pointer) -> Int:
    """A number that is higher for a higher value, and highest for a NaN."""
    if place.element.is_exact:
        return place.load_int() ^ (-(2**63) if place.element.name == "uint64" else 0)
    bits, infinity = place.load(1).to_bits().viewed(I32).first(), 0x7F800000
    magnitude = bits & 0x7FFFFFFF
    return (magnitude > infinity).pick_int(infinity + 1, (bits < 0).pick_int(0 - magnitude, magnitude))


@dataclass(frozen=True)
class Entry:
    rank: Int
    tie: Int  # decides between equal ranks

    def is_below(self, other: "Entry") -> Flag:
        return (self.rank < other.rank) | (self.rank.equals(other.rank) & (self.tie < other.tie))


@dataclass(frozen=True)
class Heap:
    """The lowest entry is in slot 0."""

    slots: Pointer

    def __getitem__(self, slot: Index) -> Entry:
        return Entry((self.slots + slot * 2).load_int(), (self.slots + (slot * 2 + 1)).load_int())

    def __setitem__(self, slot: Index, entry: Entry) -> None:
        (self.slots + slot * 2).store_int(entry.rank)
        (self.slots + (slot * 2 + 1)).store_int(entry.tie)

    def sink(self, entry: Entry, slot: Index, last: Index) -> None:
        """The entry takes the place of that slot's, and sinks for as long as a child is lower."""
        code = self.slots.code
        hole = [code.int(slot)]
        with code.repeat(hole) as again:
            left, right = ((hole[0] * 2 + side).at_most(last) for side in (1, 2))
            lower = self[right].is_below(self[left]).pick_int(right, left)
            child = self[lower]
            again.append((hole[0] * 2 < last) & child.is_below(entry))
            self[hole[0]] = child  # if the entry stays here after all, it overwrites this
            hole[0] = again[0].pick_int(lower, hole[0])
        self[hole[0]] = entry

    def arrange(self, count: Int) -> None:
        """Make a heap of entries in any order."""
        parents = count // 2
        with self.slots.code.loop(0, parents) as done:
            slot = parents - 1 - done
            self.sink(self[slot], slot, count - 1)
